package main

import (
	"context"

	enumspb "go.temporal.io/api/enums/v1"

	"github.com/sqsflow/sqsflow/internal/dev/must"
)

// countActions counts a job's billed Actions in its history: its start, activities, timers and signals,
// and one for all the local activities of a workflow task. A history does not show heartbeats.
func (f *fixture) countActions(ctx context.Context, id int) float64 {
	actionCount, localTasks := 0, map[int64]struct{}{}
	for events := f.Temporal.GetWorkflowHistory(ctx, formatWorkID(id), "", false, 0); events.HasNext(); {
		switch event := must.Get(events.Next()); event.GetEventType() {
		case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED, enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
			enumspb.EVENT_TYPE_TIMER_STARTED, enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED:
			actionCount++
		case enumspb.EVENT_TYPE_MARKER_RECORDED:
			localTasks[event.GetMarkerRecordedEventAttributes().GetWorkflowTaskCompletedEventId()] = struct{}{}
		default:
		}
	}
	return float64(actionCount + len(localTasks))
}
