package runner

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/downstream"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// maxBlockedCalls bounds Runner.blockedCalls.
const maxBlockedCalls = 100_000

// downstreamAccess is an attempt's use of its downstream's circuit and limiter.
type downstreamAccess struct {
	circuitKey downstream.Key
	circuit    *downstream.Circuit
	caller     downstream.Caller
	permit     *downstream.Permit
	// timeoutErr is set once the attempt has waited too long. The phase returns it, after it has read the step's records.
	timeoutErr error
}

// runWithPermit is runPhase. If the call must wait for the limiter, the attempt
// gives up what it has loaded, waits, and runs the phase again.
func (a *attempt) runWithPermit(ctx context.Context) (reply protocol.Reply, err error) {
	defer func() { a.permit.Release() }()
	progress := a.fence.readProgress()
	a.Path.Generation = max(a.Path.Generation, progress.Generation)
	a.caller = downstream.Caller{
		ID: a.Path.WorkID + "/" + a.Path.Name(), Key: a.buildQueueKey(), SharesRequest: a.isBatched(),
		Policy: a.Policy, IsLastAttempt: progress.CountedAttempts+1 == a.Policy.Attempts, Outage: progress.Outage,
	}
	releasePoolSlot, err := a.acquirePoolSlot(ctx)
	defer releasePoolSlot()
	if err != nil {
		return reply, err
	}
	a.requireFullOutageTimeout(progress.EffectUnknown || a.FollowsRejection)
	if key, wasBlocked := a.blockedCalls.Invalidate(a.getActivityKey()); wasBlocked {
		a.circuitKey, a.circuit = key, a.downstreams.GetCircuit(key)
	} else if reply, err = a.runPhase(ctx); !errors.Is(err, downstream.ErrMustWait) {
		return reply, err
	}
	if a.fence.info.IsLocalActivity {
		return reply, failure.New(failure.ReasonWaiting, "%v", downstream.ErrMustWait)
	}
	waitCtx, cancel := a.cancelOnDrain(ctx)
	defer cancel()
	err = a.fence.waitWithoutMemory(ctx, func() (err error) {
		a.permit, err = a.circuit.Acquire(waitCtx, &a.caller)
		return err
	})
	err = a.convertPermitError(err)
	if _, isTimeout := failure.As(err); isTimeout {
		a.timeoutErr = err
	} else if err != nil {
		return reply, err
	}
	return a.runPhase(ctx)
}

// getActivityKey is the same for each attempt of a regular activity.
func (a *attempt) getActivityKey() string {
	return a.fence.info.WorkflowExecution.RunID + "/" + a.fence.info.ActivityID
}

// acquirePermit returns nil if the call may start now, and downstream.ErrMustWait if the limiter is full.
func (a *attempt) acquirePermit(ctx context.Context, scope *action.Scope) error {
	if err := a.admitCall(ctx, scope); err != nil {
		return err
	}
	if a.permit != nil || a.timeoutErr != nil || a.action.FindDownstream == nil || ctx.Value(noCircuitsKey{}) != nil {
		return a.timeoutErr
	}
	target, err := evaluateWithTimeout(ctx, scope, a.action.FindDownstream)
	if err != nil {
		return nil // the call evaluates the same fields, and classifies the error
	}
	target.Name = a.definitions.Redactor.Text(target.Name)
	a.circuitKey = downstream.Key{Downstream: target, Step: a.getStepLabels()}
	a.circuit = a.downstreams.GetCircuit(a.circuitKey)
	a.permit, err = a.circuit.TryAcquire(&a.caller)
	return a.convertPermitError(err)
}

// getStepLabels names the attempt's action in metrics. A Go workflow's step names are unbounded, so its function's is used.
func (a *attempt) getStepLabels() downstream.Step {
	pipeline, _ := protocol.ParseName(a.Pipeline)
	name := cmp.Or(a.Function.Name, a.Path.DefinitionName())
	if a.Alternative > 0 {
		name += " (fallback " + strconv.Itoa(a.Alternative) + ")"
	}
	if a.Phase == protocol.PhaseUndo {
		name = protocol.UndoActivity(name)
	}
	return downstream.Step{Pipeline: pipeline, Name: name}
}

func (a *attempt) convertPermitError(err error) error {
	f, isRefusal := failure.As(err)
	if isRefusal {
		a.saveOutage(f)
	}
	if isRefusal && f.IsRetryable() {
		return reportedError{f}
	}
	return err
}

// saveOutage passes the caller's state on to the next attempt, which follows f.
func (a *attempt) saveOutage(f *failure.Error) {
	a.fence.updateProgress(func(p *protocol.Progress) {
		if p.Outage = a.caller.Outage; a.Phase == protocol.PhaseRun && a.mayCall {
			p.Generation = a.Path.Generation
		}
	})
	if f != nil && f.Reason == failure.ReasonBlocked && !a.fence.info.IsLocalActivity {
		a.blockedCalls.Set(a.getActivityKey(), a.circuitKey)
	}
}

// finishPermit reports the end of the call. It returns the failure that replaces f, and whether the attempt counts.
func (a *attempt) finishPermit(f *failure.Error) (_ *failure.Error, isCounted bool) {
	if a.permit == nil {
		return f, true
	}
	if f != nil {
		a.requireFullOutageTimeout(f.Effect != failure.EffectNone)
		f.Detail = sanitizeDetail(a.definitions, f.Detail) // other jobs are shown it
	}
	decision, step := a.permit.Finish(f), a.getStepLabels()
	a.saveOutage(decision.Failure)
	if decision.OpenedCircuit {
		a.log.Error("circuit opened", zap.String("downstream", a.circuit.Name), zap.String("pipeline", step.Pipeline), zap.String("step", step.Name), zap.String("detail", f.Detail))
	} else if decision.ClosedCircuit {
		a.log.Info("circuit closed", zap.String("downstream", a.circuit.Name), zap.String("pipeline", step.Pipeline), zap.String("step", step.Name))
	}
	return decision.Failure, !decision.IsUncounted
}
