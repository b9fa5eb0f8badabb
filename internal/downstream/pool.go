package downstream

import (
	"context"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

// Pool is a fixed number of slots, which waiters get in the order of a fairqueue.Queue.
type Pool struct{ slots limiter }

// NewPool returns a pool with that many slots.
func NewPool(concurrency int) *Pool { return &Pool{slots: limiter{limit: float64(concurrency)}} }

// Acquire waits for a slot. It takes a free one even if ctx has ended.
func (p *Pool) Acquire(ctx context.Context, key fairqueue.Key) (release func(), err error) {
	if !p.slots.acquireSlot(ctx, key, nil) {
		return nil, context.Cause(ctx)
	}
	return p.slots.releaseSlot, nil
}
