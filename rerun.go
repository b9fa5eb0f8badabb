package sqsflow

import (
	"context"
	"encoding/json"
	"errors"

	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/router"
	"github.com/sqsflow/sqsflow/pipeline"
)

// RerunOptions configure Client.Rerun.
type RerunOptions struct {
	// From is the first step to run again. It is required.
	From string
	// ConfigureStart is as in Options. A rerun has no message, so it gets a zero Message, and the job's stored
	// input as the payload. Search attributes that the previous run started with take precedence over its own.
	ConfigureStart func(bridge.Message, bridge.Payload, *client.StartWorkflowOptions) error
}

// Rerun starts a closed job's step again, and the steps that need it, keeping the
// others. It is the one way to replace a result; the old one is kept beside it.
// It refuses to repeat a committed step that has an undo.
func (c *Client) Rerun(ctx context.Context, workID string, options RerunOptions) (Job, error) {
	run, err := c.startRerun(ctx, workID, options)
	if err != nil {
		return Job{}, err
	}
	return Job{WorkID: workID, RunID: run.GetRunID()}, nil
}

func (c *Client) startRerun(ctx context.Context, workID string, options RerunOptions) (client.WorkflowRun, error) {
	if c.store == nil {
		return nil, errors.New("the config has no `results`, so there are no stored steps to rerun")
	}
	starter := router.Starter{Store: c.store, Temporal: c.jobs.Temporal, Decoder: c.jobs.Decoder}
	return starter.Rerun(ctx, c.cfg, workID, options.From, func(input json.RawMessage, start client.StartWorkflowOptions) (client.StartWorkflowOptions, error) {
		configured, err := Options{ConfigureStart: options.ConfigureStart}.configureStart(bridge.Message{}, bridge.Payload{JSON: input}, start)
		// A rerun must start a run of its own, and never join or replace an open one.
		configured.WorkflowIDReusePolicy, configured.WorkflowIDConflictPolicy = start.WorkflowIDReusePolicy, start.WorkflowIDConflictPolicy
		configured.WorkflowExecutionErrorWhenAlreadyStarted = start.WorkflowExecutionErrorWhenAlreadyStarted
		return configured, err
	})
}

// Rerun is Client.Rerun with no ConfigureStart. It returns the workflow's run.
func Rerun(ctx context.Context, cfg *pipeline.Config, conn Connection, temporal client.Client, workID, fromStep string) (client.WorkflowRun, error) {
	c, err := NewClient(cfg, conn, temporal)
	if err != nil {
		return nil, err
	}
	return c.startRerun(ctx, workID, RerunOptions{From: fromStep})
}
