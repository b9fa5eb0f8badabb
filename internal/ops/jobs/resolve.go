package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
)

// ResolvedCall is a call that an operator has resolved, or whose undo. Step includes the index of an item.
type ResolvedCall struct {
	Step       string `json:"step"`
	Generation int    `json:"generation"`
}

// ResolveUndos records the pending undos of step and its items as done.
func (c *Client) ResolveUndos(ctx context.Context, workID, step string) ([]ResolvedCall, error) {
	state, request, err := c.loadClosedJob(ctx, workID)
	if err != nil {
		return nil, err
	}
	paths, writes := state.PlanResolve(request, step, time.Now().UTC())
	if len(paths) == 0 {
		return nil, fmt.Errorf("%s has no pending undo of step %s; `sqsflow explain` lists its pending undos", workID, step)
	}
	return c.applyResolution(ctx, state, paths, writes)
}

// ResolveCalls stores the output of step's call whose outcome is unknown. If output is nil, it
// records that no such call of step or of its items had an effect.
func (c *Client) ResolveCalls(ctx context.Context, workID, step string, output json.RawMessage) ([]ResolvedCall, error) {
	state, request, err := c.loadClosedJob(ctx, workID)
	if err != nil {
		return nil, err
	}
	calls, err := c.readStepStates(ctx, state, state.ListUnconfirmedCalls(request, step))
	if err != nil {
		return nil, err
	}
	calls = slices.DeleteFunc(calls, func(call jobstate.StepState) bool { return !state.CanResolve(call, output) })
	switch {
	case len(calls) == 0:
		return nil, fmt.Errorf("%s has no call of step %s whose outcome is unknown and that was not undone; `sqsflow explain` lists its steps", workID, step)
	case output != nil && calls[0].Path.Name() != step:
		return nil, fmt.Errorf("an output belongs to one call, so name it in full, as in %s", calls[0].Path.Name())
	case output != nil && len(calls) > 1:
		return nil, fmt.Errorf("step %s of %s was called for %d different inputs, and Temporal no longer shows the latest; send that input again first", step, workID, len(calls))
	case output != nil:
		output = c.redactor.JSON(output)
	}
	paths := make([]jobstate.StepPath, len(calls))
	for i, call := range calls {
		paths[i] = call.Path
	}
	return c.applyResolution(ctx, state, paths, state.PlanResolveCalls(calls, output, time.Now().UTC()))
}

// loadClosedJob returns a job's state, and the request with which its next run would begin.
func (c *Client) loadClosedJob(ctx context.Context, workID string) (*jobstate.JobState, jobstate.RunRequest, error) {
	if c.store == nil {
		return nil, jobstate.RunRequest{}, errors.New("the config has no `results`, which is where jobs' steps are stored")
	}
	run, err := c.DescribeClosedRun(ctx, workID)
	if err != nil {
		return nil, jobstate.RunRequest{}, err
	}
	state, err := c.store.LoadJobState(ctx, workID)
	return state, run.NewRunRequest(), err
}

// ErrRunning ends the message of the error for a job that must be closed.
var ErrRunning = errors.New("is still running: wait for it, or cancel it")

// DescribeClosedRun is DescribeOwnRun, but fails if the run is open, and returns the zero Run if Temporal has none.
func (c *Client) DescribeClosedRun(ctx context.Context, workID string) (Run, error) {
	run, err := c.DescribeOwnRun(ctx, workID)
	if errors.Is(err, ErrNotFound) {
		return Run{}, nil
	}
	if err == nil && run.State == Running {
		err = fmt.Errorf("%s %w", workID, ErrRunning)
	}
	return run, err
}

// NewRunRequest returns the request of the run that would follow r with the same input. r may be zero.
func (r Run) NewRunRequest() jobstate.RunRequest {
	return jobstate.RunRequest{Digest: r.Origin.Digest, AfterTerminate: workflowrun.IsTerminated(statuses[r.State])}
}

func (c *Client) readStepStates(ctx context.Context, state *jobstate.JobState, paths []jobstate.StepPath) ([]jobstate.StepState, error) {
	states := make([]jobstate.StepState, len(paths))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(recordstore.MaxConcurrentReads)
	for i, path := range paths {
		group.Go(func() (err error) {
			if states[i], err = c.store.ReadStepState(ctx, path, state.RecordTypes(path)...); states[i].Outcome != nil {
				states[i].Outcome.Output = nil // it decides nothing, and a list may have thousands
			}
			return err
		})
	}
	return states, group.Wait()
}

func (c *Client) applyResolution(ctx context.Context, state *jobstate.JobState, paths []jobstate.StepPath, writes []jobstate.Write) ([]ResolvedCall, error) {
	if err := c.checkNotCommitting(ctx, state); err != nil {
		return nil, err
	}
	for _, write := range writes {
		if _, err := c.store.Apply(ctx, write); err != nil {
			return nil, fmt.Errorf("resolve %s, which is safe to repeat: %w", state.WorkID, err)
		}
	}
	resolved := make([]ResolvedCall, len(paths))
	for i, path := range paths {
		resolved[i] = ResolvedCall{path.Name(), path.Generation}
	}
	return resolved, nil
}

// checkNotCommitting refuses a job that was terminated between its decision to commit and the write of its result.
func (c *Client) checkNotCommitting(ctx context.Context, state *jobstate.JobState) error {
	if state.DecisionCount == 0 {
		return nil
	}
	decision, err := c.store.ReadRecord[jobstate.Decision](ctx, jobstate.DecisionKey(state.WorkID, state.DecisionCount-1))
	if err == nil && decision.Commit != nil && (state.Result == nil || state.Result.Revision < decision.Commit.Revision) {
		return fmt.Errorf("%s had begun to commit, so its steps are not undone; redrive it to store its result", state.WorkID)
	}
	return err
}
