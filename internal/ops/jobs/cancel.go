package jobs

import (
	"context"
	"fmt"
)

// CheckOwnership returns an error for a run that matches no pipeline and that no bridge started.
func (c *Client) CheckOwnership(run Run) error {
	if c.FindPipeline(run) != nil || run.IsFromBridge() {
		return nil
	}
	return fmt.Errorf("%s is a workflow of type %s on task queue %s, which matches no pipeline of this config, and no bridge started it", run.WorkID, run.Type, run.TaskQueue)
}

// Cancel asks a running job to stop, and returns its run.
func (c *Client) Cancel(ctx context.Context, workID string) (Run, error) {
	run, err := c.DescribeOwnRun(ctx, workID)
	if err == nil {
		err = c.CheckOwnership(run)
	}
	if err != nil {
		return run, err
	}
	if run.State != Running {
		return run, fmt.Errorf("%s is not running: its state is %s", workID, run.State)
	}
	return run, c.CancelRun(ctx, run)
}

// CancelRun asks a listed run to stop, or the run that has continued it. It has no effect on a closed job.
func (c *Client) CancelRun(ctx context.Context, run Run) error {
	_, err := retryOverloaded(ctx, func() (struct{}, error) { return struct{}{}, c.Temporal.CancelWorkflow(ctx, run.WorkID, "") })
	if err != nil {
		return fmt.Errorf("cancel %s: %w", run.WorkID, err)
	}
	return nil
}
