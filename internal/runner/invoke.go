package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.temporal.io/sdk/worker"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// maxCheckpointBytes keeps a checkpoint well inside what a heartbeat can carry.
	maxCheckpointBytes = 64 << 10
	// maxLostAttempts fails a step whose attempts never report, as when it crashes
	// every worker. It exceeds the number of polls that a dead worker leaves open.
	maxLostAttempts = 40
)

var errTimeout = errors.New("timed out")

// computeTimeout returns the call's timeout and the cause with which it ends. Only a jq step
// is attempted locally with a timeout over the limit, and that attempt is not counted.
func (a *attempt) computeTimeout() (time.Duration, error) {
	if a.fence.info.IsLocalActivity && !a.Policy.MayHandOff && a.Policy.Timeout > protocol.MaxLocalTimeout {
		return protocol.MaxLocalTimeout, errLocalTimeout
	}
	return a.Policy.Timeout, errTimeout
}

// checkMayStart refuses a call that the fence forbids, or that a shutdown could interrupt.
func (a *attempt) checkMayStart(ctx context.Context) error {
	timeout, _ := a.computeTimeout()
	if stopAt := a.stopAt.Load(); stopAt != nil && !a.Policy.External && time.Until(*stopAt) < timeout {
		return errShutdown
	}
	return a.fence.checkLease(ctx)
}

// invokeAction makes the call, sets a.output and counts the attempt. Its error is a *failure.Error.
func (a *attempt) invokeAction(ctx context.Context, scope *action.Scope) error {
	if a.ExternalResult != nil {
		return a.useExternalResult()
	}
	before := a.fence.readProgress()
	if err := checkAttemptLimit(a.Policy, before); err != nil {
		return err
	}
	if err := a.fence.checkLease(ctx); err != nil {
		return failure.New("", "%v", err)
	}

	a.called = true
	a.record.Start, a.record.Number = time.Now().UTC(), before.CallCount+1
	a.fence.updateProgress(func(p *protocol.Progress) {
		p.CallingSince, p.CallCount, p.CountedAttempts, p.EffectUnknown = a.record.Start, p.CallCount+1, p.CountedAttempts+1, true
	})
	timeout, cause := a.computeTimeout()
	callCtx, gate, cancel := a.startCall(ctx, timeout, cause)
	defer cancel()
	a.prepareCallMemory(before.Admission)
	var err error
	a.output, err = a.action.Execute(callCtx, &action.Invocation{
		Scope: scope, Class: a.Class, Gate: gate, Step: a.Path.Name(), IsUndo: a.Phase == protocol.PhaseUndo, Attempt: a.record.Number, Heartbeat: a.Policy.Heartbeat,
		Checkpoint: before.Checkpoint, SaveCheckpoint: a.saveCheckpoint, LoadReference: a.loadReference,
		IsPoll: a.step.PollUntil != nil && a.Phase != protocol.PhaseUndo,
	})
	a.record.End = time.Now().UTC()
	a.fence.reservation.SetMaxWait(0) // giving up now would repeat the call
	a.fence.reservation.ChargeValue(len(a.output.JSON))

	stopCause := context.Cause(callCtx)
	f := convertCallError(err, stopCause, timeout)
	isMemoryWait := a.isCausedByMemoryWait(f)
	a.metrics.recordCall(ctx, a, f)
	defer a.recordUsage(ctx, f) // after the permit is finished
	a.recordCallDuration(f != nil)
	isCounted := !isMemoryWait && !errors.Is(stopCause, errShutdown) && !errors.Is(stopCause, worker.ErrWorkerShutdown) && !errors.Is(stopCause, errLocalTimeout)
	if f == nil || !isMemoryWait && (stopCause == nil || errors.Is(stopCause, errTimeout)) { // an interrupted call says nothing of its downstream
		f, isCounted = a.finishPermit(f)
	}
	a.fence.updateProgress(func(p *protocol.Progress) {
		if p.CallingSince = (time.Time{}); f == nil {
			return
		}
		if f.Effect == failure.EffectNone {
			p.EffectUnknown = before.EffectUnknown
		}
		if f.Abandoned {
			p.OpenUntil = a.record.End.Add(a.Policy.Heartbeat)
		}
		if !isCounted {
			p.CountedAttempts = before.CountedAttempts
		}
	})
	if f != nil {
		return f
	}
	return nil
}

// convertCallError turns the error of an action.Func into a failure. stopCause is why the call's context ended, if it did.
func convertCallError(err, stopCause error, timeout time.Duration) *failure.Error {
	if err == nil {
		return nil
	}
	f, classified := failure.As(convertTooLarge(err))
	_, isExpression := errors.AsType[*action.EvalError](err)
	switch {
	case isExpression && errors.Is(err, memory.ErrTooLarge):
		return f
	case isExpression && errors.Is(err, memory.ErrUnavailable):
		return failure.New("", "%v", err)
	case isExpression && stopCause == nil && (!classified || !f.IsRetryable()): // `presign` can fail transiently
		return failure.New(results.ReasonExpression, "%v", err)
	case classified && (!f.IsRetryable() || stopCause == nil):
		return f
	case stopCause == nil:
		return &failure.Error{Detail: err.Error()}
	}
	detail := stopCause.Error()
	if errors.Is(stopCause, errTimeout) {
		detail = fmt.Sprintf("timed out after %s", timeout)
	}
	if isExpression || classified && f.Effect == failure.EffectNone {
		return failure.New("", "%s", detail)
	}
	return &failure.Error{Detail: detail, Abandoned: true}
}

// checkAttemptLimit refuses another call once lost attempts have used up the policy's limit.
func checkAttemptLimit(policy protocol.Policy, p protocol.Progress) error {
	if policy.Attempts > 0 && (p.CountedAttempts >= policy.Attempts || p.LostAttempts >= max(policy.Attempts, maxLostAttempts)) {
		return &failure.Error{Reason: results.ReasonExhausted, Detail: fmt.Sprintf("gave up after attempt %d, whose worker stopped responding", p.CallCount)}
	}
	return nil
}

func (a *attempt) saveCheckpoint(ctx context.Context, checkpoint json.RawMessage) error {
	if len(checkpoint) > maxCheckpointBytes {
		return &failure.Error{Reason: results.ReasonRefused, Detail: fmt.Sprintf("the checkpoint is %d bytes, and the limit is %d", len(checkpoint), maxCheckpointBytes)}
	}
	a.fence.updateProgress(func(p *protocol.Progress) { p.Checkpoint = a.definitions.Redactor.JSON(checkpoint) })
	return a.fence.heartbeat(ctx)
}

func (a *attempt) loadReference(ctx context.Context, reference protocol.Reference) (json.RawMessage, error) {
	value, err := a.store.LoadReference(ctx, reference, a.Path.WorkID, cmp.Or(a.RootWorkID, a.Path.WorkID))
	return value, convertTooLarge(err)
}

// requestExternalActivity asks the workflow to schedule the user's activity.
func (a *attempt) requestExternalActivity(ctx context.Context, scope *action.Scope) (protocol.Reply, error) {
	output, err := evaluateWithTimeout(ctx, scope, func(ctx context.Context, scope *action.Scope) (action.Output, error) {
		return a.action.Execute(ctx, &action.Invocation{Scope: scope})
	})
	if err != nil {
		return protocol.Reply{}, err
	}
	if size, limit := len(output.ExternalRequest.With), protocol.MaxExternalBytes/a.countConcurrentExternalActivities(); size > limit {
		return protocol.Reply{}, failure.New(results.ReasonTooLarge, "the activity's argument is %d bytes, and the limit is %d; pass an S3 reference instead", size, limit)
	}
	reply := a.buildInterimReply()
	reply.ExternalRequest = output.ExternalRequest
	reply.ExternalRequest.CacheDigest = a.cacheKey.digest
	return reply, nil
}

// countConcurrentExternalActivities includes this one. Their arguments share one request to Temporal.
func (a *attempt) countConcurrentExternalActivities() int {
	if a.step.Parallel > 0 {
		return a.step.Parallel
	}
	count, follows := 1, map[string]bool{a.step.Name: true}
	for _, s := range a.pipeline.Steps {
		follows[s.Name] = follows[s.Name] || slices.ContainsFunc(s.Needs, func(name string) bool { return follows[name] })
		if _, precedes := a.Earlier[s.Name]; s.Run.External && !precedes && !follows[s.Name] {
			count++
		}
	}
	return count
}

// useExternalResult takes the result of the user's activity as that of the call.
func (a *attempt) useExternalResult() error {
	result := a.ExternalResult
	a.called, a.output.JSON = true, result.Output
	a.record.Number, a.record.Start, a.record.End = 1, result.Start.UTC(), result.End.UTC()
	a.fence.updateProgress(func(p *protocol.Progress) { p.EffectUnknown = true })
	if result.Failure != nil {
		return result.Failure
	}
	return nil
}
