package engine

import (
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// pivotState is what a run knows of its pivots. The store has the decision itself.
type pivotState struct {
	runningCount int
	// deferredCtx is the context whose cancel deferCancel withholds, or nil.
	deferredCtx workflow.Context
}

// isPivoted reports whether a pivot of this run or of an earlier one may have taken effect.
func (j *job) isPivoted() bool { return j.status.IsPivoted }

// deferCancel returns a context that follows a cancel of ctx only while no pivot is running or has won.
func (j *job) deferCancel(ctx workflow.Context) workflow.Context {
	j.pivots.deferredCtx = ctx
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	stepCtx, cancel := workflow.NewDisconnectedContext(ctx)
	isCanceled := func() bool { return ctx.Err() != nil && j.pivots.runningCount == 0 && !j.isPivoted() }
	if isCanceled() {
		cancel()
	}
	workflow.Go(detachedCtx, func(ctx workflow.Context) {
		_ = workflow.Await(ctx, isCanceled)
		cancel()
	})
	return stepCtx
}

// runWithPivot calls run. A pivot's context is never canceled, since that would abort a call that has won. A
// cancel is stored instead, and the pivot's next attempt fails if none before it can have had an effect.
func (j *job) runWithPivot(ctx workflow.Context, action protocol.Action, run func(workflow.Context) (protocol.Reply, *protocol.StepError)) (protocol.Reply, *protocol.StepError) {
	if !action.Pivot {
		return run(ctx)
	}
	isCanceled := func() bool { return (ctx.Err() != nil || j.pivots.deferredCtx.Err() != nil) && !j.isPivoted() }
	if isCanceled() {
		return protocol.Reply{}, newCanceledError()
	}
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	isFinished := false
	workflow.Go(detachedCtx, func(ctx workflow.Context) {
		if _ = workflow.Await(ctx, func() bool { return isFinished || isCanceled() }); !isFinished {
			j.executeJobActivity[struct{}](ctx, protocol.CancelPivotActivity, protocol.CancelPivotInput{WorkID: j.Job.WorkID, Location: j.Job.Location, Run: j.status.Run})
		}
	})
	j.pivots.runningCount++
	reply, stepErr := run(detachedCtx)
	isFinished, j.pivots.runningCount = true, j.pivots.runningCount-1
	if stepErr == nil && reply.Summary.Status == results.StatusOK || stepErr != nil && stepErr.Effect != failure.EffectNone {
		j.status.IsPivoted = true
	}
	if stepErr != nil && stepErr.Reason == results.ReasonRejected {
		stepErr.Detail += "; a pivot is not called again, so check the downstream and give the step its output with `sqsflow resolve --output`"
	}
	return reply, stepErr
}
