package runner

import (
	"context"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/downstream"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// SetPoolConcurrency makes the runner enforce the concurrency of taskQueue, whose worker
// has more activity slots than that so that its batches can fill.
func (r *Runner) SetPoolConcurrency(taskQueue string, concurrency int) {
	r.pools.Store(taskQueue, downstream.NewPool(concurrency))
}

// findPool returns nil if the attempt's task queue has no SetPoolConcurrency.
func (a *attempt) findPool() *downstream.Pool {
	value, _ := a.pools.Load(a.fence.info.TaskQueue)
	pool, _ := value.(*downstream.Pool)
	return pool
}

// isBatched reports whether the attempt's call may share its request with those of other attempts.
func (a *attempt) isBatched() bool {
	return (a.Phase == protocol.PhaseRun || a.Phase == protocol.PhaseUndo) && a.findDefinition() == nil && a.action.IsBatched
}

// cancelOnDrain returns a context for a wait that must end when a shutdown begins.
func (r *Runner) cancelOnDrain(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(r.draining, func() { cancel(errShutdown) })
	return ctx, func() { stop(); cancel(nil) }
}

// acquirePoolSlot waits for a slot of the attempt's pool, unless its request takes one instead. release is never nil.
func (a *attempt) acquirePoolSlot(ctx context.Context) (release func(), err error) {
	release = func() {}
	pool := a.findPool()
	if pool == nil || a.caller.SharesRequest {
		return release, nil
	}
	waitCtx, cancel := a.cancelOnDrain(ctx)
	defer cancel()
	err = a.fence.waitWithoutMemory(ctx, func() error {
		releaseSlot, err := pool.Acquire(waitCtx, a.caller.Key)
		if err == nil {
			release = releaseSlot
		}
		return err
	})
	return release, err
}

// startCall returns a context that ends with cause after timeout and, for a batched action, the call's gate.
func (a *attempt) startCall(ctx context.Context, timeout time.Duration, cause error) (context.Context, action.Gate, context.CancelFunc) {
	if !a.caller.SharesRequest || a.permit == nil {
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, cause)
		return ctx, nil, cancel
	}
	ctx, cancel := context.WithCancelCause(ctx)
	gate := &callGate{
		runner: a.Runner, requests: a.permit.NewRequestGate(a.findPool()), isLocal: a.fence.info.IsLocalActivity,
		deadline: time.Now().Add(timeout), timer: time.AfterFunc(timeout, func() { cancel(cause) }),
	}
	return ctx, gate, func() { gate.timer.Stop(); cancel(nil) }
}

// callGate is the action.Gate of one call.
type callGate struct {
	runner   *Runner
	requests *downstream.RequestGate
	// isLocal is set for an attempt whose timeout also bounds how long it holds its workflow task.
	isLocal  bool
	deadline time.Time
	timer    *time.Timer
}

func (g *callGate) AcquireSlot(ctx context.Context) (func(*failure.Error), *failure.Error) {
	ctx, cancel := g.runner.cancelOnDrain(ctx)
	defer cancel()
	return g.requests.AcquireSlot(ctx)
}

func (g *callGate) PauseTimeout() (resume func()) {
	if g.isLocal || !g.timer.Stop() {
		return func() {}
	}
	remaining := time.Until(g.deadline)
	return func() {
		g.deadline = time.Now().Add(remaining)
		g.timer.Reset(remaining)
	}
}
