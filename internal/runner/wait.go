package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// runWait records a wait and tests its buffered signals. It stores the step's outcome, or tells the workflow how long to wait.
func (a *attempt) runWait(ctx context.Context, idempotencyKey string) (protocol.Reply, error) {
	scope, err := a.loadScope(ctx, a.action.Reads)
	if err != nil {
		return protocol.Reply{}, err
	}
	scope.IdempotencyKey = idempotencyKey
	wait := jobstate.Wait{
		Path: a.Path, Needs: a.Earlier.Generations(), IsSleep: a.Policy.Wait == protocol.WaitSleep,
		Run: a.Run, WorkflowID: a.fence.info.WorkflowExecution.ID, Since: a.Wait.Now.UTC(), Until: a.Wait.Until,
	}
	if wait.Until.IsZero() {
		if run, err := evaluateCondition(ctx, a.action.When, scope); err != nil {
			return protocol.Reply{}, err
		} else if !run {
			return a.storeOutcome(ctx, jobstate.Outcome{Status: results.StatusSkipped})
		}
		output, err := evaluateWithTimeout(ctx, scope, func(ctx context.Context, scope *action.Scope) (action.Output, error) {
			return a.action.Execute(ctx, &action.Invocation{Scope: scope})
		})
		if err != nil {
			return protocol.Reply{}, err
		}
		wait.Until = output.ComputeWakeTime(wait.Since).UTC()
	}

	if a.Wait.IsDue && a.Wait.MustQueryJob {
		if err := checkSignalsStored(ctx, a.Path.WorkID); err != nil {
			return protocol.Reply{}, err
		}
	}

	var name string
	name, wait.Iterations = a.Path.SplitIterations()
	state, err := a.store.UpdateRecord[jobstate.WaitState](ctx, jobstate.WaitKey(a.Path.WorkID, a.Path.Digest, name), func(state *jobstate.WaitState) error {
		if state.Begin(wait, a.IsRerun); wait.IsSleep {
			return nil
		}
		return state.SelectSignal(func(signal jobstate.Signal) (jobstate.SignalStatus, string, error) {
			return a.testSignal(ctx, scope, signal)
		}, a.Wait.IsDue)
	})
	if err != nil {
		return protocol.Reply{}, err
	}

	outcome := jobstate.Outcome{Status: results.StatusOK}
	switch w := state.Wait; {
	case w.Status == jobstate.WaitTimedOut:
		return protocol.Reply{}, newSignalTimeoutError(w)
	case w.Status == jobstate.WaitAccepted:
		signal := state.FindAccepted()
		a.output.JSON = signal.Value
		outcome = a.buildOutcome()
		outcome.Redacted = outcome.Redacted || signal.Redacted
	case !w.IsSleep || !a.Wait.IsDue && w.Until.After(a.Wait.Now):
		reply := a.buildInterimReply()
		reply.WaitUntil = w.Until
		return reply, nil
	}
	a.record.Start = state.Wait.Since
	return a.storeOutcome(ctx, outcome)
}

func newSignalTimeoutError(w *jobstate.Wait) error {
	detail := fmt.Sprintf("no signal was accepted by %s", w.Until.Format(time.RFC3339))
	if w.RejectedCount > 0 {
		detail += fmt.Sprintf(" (%d did not pass `expect`)", w.RejectedCount)
	}
	return failure.New(results.ReasonSignalTimeout, "%s", detail)
}

// testSignal is a jobstate.SignalTest. A value for which `expect` fails is rejected, so that no sender can fail the job.
func (a *attempt) testSignal(ctx context.Context, scope *action.Scope, signal jobstate.Signal) (jobstate.SignalStatus, string, error) {
	if step, err := a.findRepeatedNeed(ctx, signal); err != nil || step != "" {
		return jobstate.SignalInvalidated, fmt.Sprintf("step %s ran again after the signal was sent", step), err
	}
	var passed bool
	var err error
	if scope.Output, err = jsonvalue.DecodeStored(signal.Value); err == nil {
		passed, err = evaluateCondition(ctx, a.step.Expect, scope)
	}
	switch f, isFailure := failure.As(err); {
	case isFailure && !f.IsRetryable():
		return jobstate.SignalRejected, sanitizeDetail(a.definitions, "`expect` cannot test the value: "+f.Detail), nil
	case !passed:
		return jobstate.SignalRejected, "the value did not pass `expect`", err
	}
	return jobstate.SignalAccepted, "", nil
}

// findRepeatedNeed returns a needed step that a run after the signal's has run again, or "".
// Clocks are compared only between different runs, so their skew cannot invalidate a step's own callback.
func (a *attempt) findRepeatedNeed(ctx context.Context, signal jobstate.Signal) (string, error) {
	if signal.Run == a.Run {
		return "", nil
	}
	for _, name := range slices.Sorted(maps.Keys(a.Earlier)) {
		path := a.Path.FindValue(name, a.Earlier[name].Generation)
		isRepeated, err := a.isRepetition(ctx, path)
		if err != nil {
			return "", err
		}
		if !isRepeated {
			continue
		}
		outcome, err := a.store.ReadOutcomePreview(ctx, path)
		if err != nil {
			return "", err
		}
		if outcome.Run != signal.Run && outcome.Attempt.End.After(signal.At) {
			return path.Name(), nil
		}
	}
	return "", nil
}

// isRepetition reports whether an earlier generation of path, or of a path that encloses it,
// had an accepted output or was retired. One that only failed does not count.
func (a *attempt) isRepetition(ctx context.Context, path jobstate.StepPath) (bool, error) {
	for _, ancestor := range path.Ancestors() {
		for generation := range ancestor.Generation {
			earlier := ancestor.WithGeneration(generation)
			outcome, err := a.store.ReadOutcomePreview(ctx, earlier)
			if err == nil && outcome.Status.Accepted() || err != nil && !errors.Is(err, results.ErrNotFound) {
				return true, err
			}
			if state, err := a.store.ReadStepState(ctx, earlier, jobstate.RecordRetired); state.Retired != nil || err != nil {
				return true, err
			}
		}
	}
	return false, nil
}
