package downstream

import (
	"context"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
)

// maxSlotWait ends a deadlock: the callers of a request keep their memory while it waits for
// the pool or the limiter, whose slots may be held by attempts that wait for memory.
const maxSlotWait = time.Minute

// RequestGate gives slots to the requests that callers with SharesRequest make. It is safe for concurrent use.
type RequestGate struct {
	circuit *Circuit
	caller  Caller
	isProbe bool
	pool    *Pool
}

// NewRequestGate returns a gate that outlives the permit. pool may be nil.
func (p *Permit) NewRequestGate(pool *Pool) *RequestGate {
	return &RequestGate{circuit: p.circuit, caller: *p.caller, isProbe: p.isProbe, pool: pool}
}

// AcquireSlot implements that method of action.Gate. It refuses a request once the circuit blocks callers.
func (g *RequestGate) AcquireSlot(ctx context.Context) (finish func(*failure.Error), refusal *failure.Error) {
	c, key := g.circuit, g.caller.Key
	var tripped <-chan struct{}
	if !g.isProbe {
		c.mu.Lock()
		tripped = c.tripped
		c.mu.Unlock()
	}
	var held []*limiter
	release := func() {
		for _, l := range held {
			l.releaseSlot()
		}
	}
	ctx, cancel := context.WithTimeout(ctx, maxSlotWait)
	defer cancel()
	acquire := func(l *limiter) bool {
		if l.acquireSlot(ctx, key, tripped) {
			held = append(held, l)
			return !isClosed(tripped)
		}
		return false
	}
	if g.pool != nil && !acquire(&g.pool.slots) || !g.isProbe && !acquire(c.limiter) {
		release()
		return nil, failure.New(failure.ReasonWaiting, "the request to %s is waiting for a slot", c.Name)
	}
	startedAt := time.Now()
	return func(f *failure.Error) {
		defer release()
		c.mu.Lock()
		defer c.mu.Unlock()
		if f == nil {
			c.limiter.recordSuccess(time.Since(startedAt))
		} else if f.Classify() == failure.Throttled {
			c.isRefusingShared = c.limiter.recordRefusal(!g.isProbe)
		}
	}, nil
}
