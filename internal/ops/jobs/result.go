package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/retry"
	"github.com/sqsflow/sqsflow/results"
)

// startPolling is how WaitForResult waits for a job that is still queued.
var startPolling = retry.Policy{Initial: 50 * time.Millisecond, Max: time.Second}

// Result is what a completed job has left.
type Result struct {
	// Stored is nil for a workflow whose output is only in its history, which is then that of Run.
	Stored *results.Result
	Run    Run
	Output json.RawMessage
}

// FailedError reports a job that closed without completing.
type FailedError struct {
	WorkID string
	RunResult
}

func (e *FailedError) Error() string {
	detail := strings.Join(strings.Fields(e.Detail), " ") // one line, whatever a workflow has put into it
	if e.Reason == results.ReasonSuperseded {
		return fmt.Sprintf("%s has no result: %s", e.WorkID, detail)
	}
	return fmt.Sprintf("%s failed (%s): %s", e.WorkID, e.Reason, detail)
}

// unfinishedError reports a job that is running or has not started. It matches results.ErrNotFound.
type unfinishedError string

func (e unfinishedError) Error() string { return string(e) }
func (unfinishedError) Unwrap() error   { return results.ErrNotFound }

// FetchResult returns a completed job's result, or a *FailedError. It calls Temporal only if the bucket has no result.
func (c *Client) FetchResult(ctx context.Context, workID string) (Result, error) {
	if result, err := c.loadStoredResult(ctx, workID); err != nil || result.Stored != nil {
		return result, err
	}
	run, err := c.DescribeOwnRun(ctx, workID)
	switch {
	case errors.Is(err, ErrNotFound):
		return Result{}, c.describeMissingRun(ctx, workID)
	case err != nil:
		return Result{}, err
	case run.State == Running:
		return Result{}, unfinishedError(workID + " is still running")
	}
	return c.WaitForRunResult(ctx, run)
}

// WaitForResult waits for a job's open run or, if the job has never run, for its first. It then returns what FetchResult does.
func (c *Client) WaitForResult(ctx context.Context, workID string) (result Result, err error) {
	err = startPolling.Do(ctx, func() error {
		run, err := c.DescribeOwnRun(ctx, workID)
		if err == nil && run.State == Running {
			result, err = c.WaitForRunResult(ctx, run)
		} else if err == nil || errors.Is(err, ErrNotFound) {
			result, err = c.FetchResult(ctx, workID)
		}
		if errors.As(err, new(unfinishedError)) {
			return err
		}
		return retry.Stop(err)
	})
	if err != nil && ctx.Err() != nil {
		err = ctx.Err()
	}
	return result, err
}

// WaitForRunResult waits until run closes, and returns its job's result or a *FailedError.
func (c *Client) WaitForRunResult(ctx context.Context, run Run) (Result, error) {
	closed, err := c.WaitForJobResult(ctx, run)
	if err != nil {
		return Result{}, err
	}
	if closed.Reason != "" {
		return Result{}, &FailedError{run.WorkID, closed}
	}
	if result, err := c.loadStoredResult(ctx, run.WorkID); err != nil || result.Stored != nil {
		return result, err
	}
	if p := c.FindPipeline(run); p != nil && p.Workflow == nil {
		return Result{}, fmt.Errorf("%s completed, but its result could not be read: %s: %w", run.WorkID, c.store.ResultURL(run.WorkID), results.ErrNotFound)
	}
	return Result{Run: run, Output: closed.Output}, nil
}

func (c *Client) loadStoredResult(ctx context.Context, workID string) (result Result, err error) {
	if c.store == nil {
		return result, nil
	}
	if result.Stored, err = c.store.LoadOutput(ctx, workID); result.Stored != nil {
		result.Output = result.Stored.Output
	}
	return result, err
}

// describeMissingRun returns why a job has no run in Temporal. A superseded job leaves no dead-letter message, so its events are read.
func (c *Client) describeMissingRun(ctx context.Context, workID string) error {
	if c.store != nil {
		events, err := c.store.ReadEvents(ctx, workID)
		if err != nil {
			return err
		}
		for _, event := range slices.Backward(events) {
			if event.Kind == jobstate.EventRunFailed && event.Failure.Reason == results.ReasonSuperseded {
				return &FailedError{workID, RunResult{Reason: event.Failure.Reason, Detail: event.Failure.Detail}}
			}
		}
	}
	return unfinishedError(workID + " has no result and no run: it may still be queued, or the ID may be wrong (`sqsflow list` shows IDs)")
}
