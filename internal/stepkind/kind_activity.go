package stepkind

import (
	"context"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// parseActivity compiles a call to a user's own Temporal activity. The workflow
// schedules that activity and classifies its errors, so the kind only builds the request.
func parseActivity(f yamlfield.Field, access yamlfield.Access) Spec {
	s := f.Section("type", "task_queue", "with")
	access.IsStored, access.ForbidsEnv = true, true
	activityType := s.Get("type").Require("ChargeCard").TemporalName()
	taskQueue := s.Get("task_queue").ExternalTaskQueue()
	with := parseWith(s, access)
	return Spec{ExternalTaskQueue: taskQueue, execute: func(ctx context.Context, c *call) (action.Output, error) {
		argument, err := c.evalWith(ctx, with, "activity", map[string]any{"type": activityType, "task_queue": taskQueue})
		return action.Output{ExternalRequest: &protocol.ExternalActivityRequest{Type: activityType, TaskQueue: taskQueue, With: argument}}, err
	}}
}
