package runner

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/retry"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// planMismatchTimeout is how long a step waits for a worker whose config matches its plan, as in a rolling deploy.
	planMismatchTimeout = 15 * time.Minute
	// maxDetailBytes keeps a failure inside the 4 KiB that Temporal stores of one.
	maxDetailBytes = 1200
)

// reportedError is a refusal by jobstate. It needs no retry decision and no record.
type reportedError struct{ failure *failure.Error }

func (e reportedError) Error() string { return e.failure.Detail }

// reportFailure stores what the error leaves behind, and returns it as the activity's result.
func (a *attempt) reportFailure(ctx context.Context, err error) (protocol.Reply, error) {
	if f, ok := failure.As(err); ok && (f.Classify() != failure.Unavailable || f.Reason == failure.ReasonBlocked) {
		var accepted *jobstate.Outcome
		if accepted, err = a.recordFailure(ctx, f); accepted != nil {
			return a.buildReply(accepted), nil // a slower attempt's output was stored after all
		}
	}
	f := classifyError(a.fence.info, err)
	if a.MayDefer && a.undone != nil && a.undone.CanDeferUndo(f) {
		return protocol.Reply{Undo: jobstate.UndoDeferred}, nil
	}
	report := &protocol.StepError{Error: *a.describeFailure(f), Generation: a.Path.Generation}
	if errors.Is(context.Cause(ctx), errCanceled) && f.IsRetryable() {
		return protocol.Reply{}, a.fence.confirmCancel()
	}
	if isWaiting := (a.circuit != nil && a.permit == nil || a.followedFlight != nil) && f.IsRetryable(); !isWaiting {
		a.log.Warn("attempt failed", zap.String("work_id", a.Path.WorkID), zap.String("step", a.Path.Name()),
			zap.String("reason", report.Reason), zap.String("detail", report.Detail))
	}
	if f.IsRetryable() {
		a.fence.updateProgress(func(p *protocol.Progress) { p.IsOpen = false })
		if a.fence.info.IsLocalActivity {
			report.Progress = a.fence.readProgress()
			report.Progress.Attempt = 0
		}
		// If this heartbeat is lost, the next attempt assumes that this one took effect.
		_ = a.fence.heartbeat(context.WithoutCancel(ctx))
	}
	a.addFailurePreview(report)
	return protocol.Reply{}, report.ToApplicationError()
}

// recordFailure decides whether f is retried, and writes the records and the evidence of the attempt.
// It returns another attempt's accepted outcome if there is one, and otherwise the error to report.
func (a *attempt) recordFailure(ctx context.Context, f *failure.Error) (*jobstate.Outcome, error) {
	f = a.describeFailure(decideRetry(a.Policy, f, a.fence.readProgress(), time.Since(a.fence.info.ScheduledTime)))
	next := jobstate.Transition{Kind: jobstate.Refuse, Failure: f}
	if a.mayCall && (a.Phase == protocol.PhaseRun || a.Phase == protocol.PhaseUndo) {
		var err error
		if next, err = a.finishFailedAttempt(ctx, f); err != nil {
			next = jobstate.Transition{Kind: jobstate.Refuse, Failure: classifyError(a.fence.info, err)}
		}
	}
	closed := next.Outcome != nil && next.Outcome.Attempt.ID == a.record.ID && a.Phase == protocol.PhaseRun
	switch {
	case a.called && f.Abandoned:
		a.recordAttemptEvent(ctx, jobstate.EventAbandoned, a.record, f.Detail)
	case a.called && !closed:
		a.recordAttemptEvent(ctx, jobstate.EventFailed, a.record, f.Detail)
	}
	if next.Kind == jobstate.Reuse {
		return next.Outcome, nil
	}
	return nil, reportedError{next.Failure}
}

// finishFailedAttempt writes the records that jobstate prescribes for f.
func (a *attempt) finishFailedAttempt(ctx context.Context, f *failure.Error) (next jobstate.Transition, err error) {
	if a.record.End.IsZero() {
		a.record.End = time.Now().UTC()
	}
	outcome := a.buildOutcome()
	if jsonvalue.Validate(outcome.Output) != nil {
		outcome.Output = nil
	}
	outcome.OpenUntil = a.computeOpenUntil()
	if !f.IsRetryable() && !a.isKnownEmpty() {
		if err := a.retryWrite(ctx, a.reloadState); err != nil {
			return next, err
		}
	}
	decide := func() jobstate.Transition {
		// After its lease, an attempt may have been replaced, unless it is still in its workflow task.
		replaced := (!a.fence.info.IsLocalActivity || a.Policy.MayHandOff) && !a.fence.isLeaseValid()
		return a.state.FinishAttempt(a.buildRequest(), jobstate.FailedAttempt{Failure: f, OtherCallUnknown: replaced || a.fence.readProgress().EffectUnknown, Outcome: outcome})
	}
	if next, err = a.applyTransition(ctx, decide); err != nil || next.Outcome == nil {
		return next, err
	}
	a.state.Outcome = next.Outcome
	return a.applyTransition(ctx, decide)
}

// decideRetry returns f with the reason that ends the action, or with ReasonRetrying and the delay before the next attempt.
func decideRetry(policy protocol.Policy, f *failure.Error, progress protocol.Progress, elapsed time.Duration) *failure.Error {
	decided := *f
	switch {
	case !f.IsRetryable():
	case policy.FailUnknown && f.Effect != failure.EffectNone:
		decided.Reason, decided.Class = results.ReasonUnknownOutcome, ""
		decided.Detail += "; it may have taken effect, and `unknown: fail` forbids another call"
	case f.Reason != "": // the downstream's circuit has set the delay
	case policy.Attempts > 0 && progress.CountedAttempts >= policy.Attempts, policy.Attempts == 0 && elapsed >= protocol.UndoWindow:
		decided.Reason, decided.Detail = results.ReasonExhausted, fmt.Sprintf("gave up after attempt %d: %s", progress.CallCount, f.Detail)
	default:
		decided.Reason = failure.ReasonRetrying
		decided.RetryAfter = max(retry.ComputeDelay(progress.CountedAttempts, policy.Initial, policy.Max), f.RetryAfter)
	}
	return &decided
}

// classifyError converts any error of an activity. One that did not come from a call is mostly retried, and counts no attempt.
func classifyError(info activity.Info, err error) *failure.Error {
	f := failure.New(failure.ReasonWaiting, "%v", err)
	_, isMismatch := errors.AsType[planMismatchError](err)
	reported, isReported := errors.AsType[reportedError](err)
	classified, isClassified := failure.As(err)
	switch {
	case isReported:
		return reported.failure
	case isMismatch && time.Since(info.ScheduledTime) > planMismatchTimeout:
		f.Reason, f.Detail = results.ReasonConfigChanged, f.Detail+"; redrive the job to run it under the new config"
	case isMismatch:
		f.Reason = failure.ReasonUnknownStep
	case isClassified:
		f = classified
	case errors.Is(err, results.ErrNotFound):
		f.Reason, f.Detail = results.ReasonInterrupted, "a stored value was removed while the job ran: "+f.Detail
	}
	switch {
	case !f.IsRetryable() || info.IsLocalActivity:
	case f.Reason == failure.ReasonUnknownStep:
		// Each retry goes to a random worker, and the next may be the right one.
		f.RetryAfter = retry.ComputeDelay(int(info.Attempt)/2, 100*time.Millisecond, 10*time.Second)
	default:
		f.RetryAfter = retry.ComputeDelay(int(info.Attempt), time.Second, 10*time.Second)
	}
	return f
}

// describeFailure returns f with its step, and a detail that is safe to show and store. One that has a step is unchanged.
func (a *attempt) describeFailure(f *failure.Error) *failure.Error {
	if f.Step != "" {
		return f
	}
	subject := "step " + a.Path.Name()
	if a.Phase == protocol.PhaseUndo {
		subject = "the undo of " + subject
	}
	described := *f
	described.Step, described.Detail = a.Path.Step, sanitizeDetail(a.definitions, subject+": "+f.Detail)
	described.Systemic = !f.IsRetryable() && f.Classify().IsSystemic()
	return &described
}

// sanitizeDetail redacts secrets before it truncates, so that no part of one survives.
func sanitizeDetail(definitions *action.Definitions, text string) string {
	text = truncate.Text(definitions.Redactor.Text(text), maxDetailBytes)
	return strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " ")
}
