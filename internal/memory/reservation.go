package memory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

// freeBytes is what each attempt may use without reserving it, so that small jobs never wait behind large ones.
const freeBytes = 64 << 10

// Reservation is the memory of one attempt. It is safe for concurrent use.
type Reservation struct {
	budget   *Budget
	sequence uint64
	// ctx is the attempt's, and has none of its calls' timeouts.
	ctx context.Context

	heldBytes int64
	// creditBytes is the part of freeBytes, and of what ReserveAhead reserved, that is still unused.
	creditBytes int64
	// retainedBytes is what is known to stay live until the attempt ends. Other reserved bytes may already be garbage.
	retainedBytes int64
	values        map[*sharedValue]struct{}
	sharedBytes   int64
	awaitedValue  *sharedValue

	queueKey fairqueue.Key
	// requests are its entries in the budget's waiters.
	requests       []*fairqueue.Entry[*request]
	maxWait        time.Duration
	awaitedBytes   int64
	admittedWeight int64
	isReleased     bool
}

type reservationKey struct{}

// NewReservation returns an empty reservation, and a context that carries it. The caller must release it.
func (b *Budget) NewReservation(ctx context.Context) (context.Context, *Reservation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.nextSequence++
	r := &Reservation{budget: b, sequence: b.nextSequence, ctx: ctx, creditBytes: freeBytes}
	return context.WithValue(ctx, reservationKey{}, r), r
}

// WithoutReservation returns a context in which nothing is reserved, for reads whose total has been reserved already.
func WithoutReservation(ctx context.Context) context.Context {
	return context.WithValue(ctx, reservationKey{}, nil)
}

func findReservation(ctx context.Context) *Reservation {
	r, _ := ctx.Value(reservationKey{}).(*Reservation)
	return r
}

func (r *Reservation) size() int64 { return r.heldBytes + r.sharedBytes }

// SetQueueKey sets r's position among waiters, apart from key.Order: a tenant's oldest reservation goes first.
func (r *Reservation) SetQueueKey(key fairqueue.Key) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.queueKey = key
}

// SetMaxWait makes each later wait end with ErrUnavailable after maxWait. Zero is no limit.
func (r *Reservation) SetMaxWait(maxWait time.Duration) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.maxWait = maxWait
}

// TakeAwaitedBytes returns the largest size for which r has had to wait since the previous call, or 0.
func (r *Reservation) TakeAwaitedBytes() (byteCount int64) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	byteCount, r.awaitedBytes = r.awaitedBytes, 0
	return byteCount
}

// HasWaited reports whether the attempt of ctx has waited for memory since TakeAwaitedBytes.
func HasWaited(ctx context.Context) bool {
	r := findReservation(ctx)
	if r == nil {
		return false
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.awaitedBytes > 0
}

// Admit waits until no attempt is isolated, or is waiting to be.
func (r *Reservation) Admit(ctx context.Context) error { return r.admit(ctx, 1) }

// AdmitIsolated waits until no other attempt is admitted. No other is, until r is released.
func (r *Reservation) AdmitIsolated(ctx context.Context) error { return r.admit(ctx, exclusiveWeight) }

func (r *Reservation) admit(ctx context.Context, weight int64) error {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.attempts.TryAcquire(weight) {
		if err := r.waitUnlocked(ctx, func(ctx context.Context) error { return b.attempts.Acquire(ctx, weight) }); err != nil {
			return fmt.Errorf("%w, as a job runs in isolation after its worker died", err)
		}
	}
	r.admittedWeight = weight
	return nil
}

// ReserveAhead waits until the budget is not overdrawn, and byteCount is reserved for r's later requests. r must be empty.
func (r *Reservation) ReserveAhead(ctx context.Context, byteCount int64) error {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	err := r.grow(ctx, byteCount)
	r.creditBytes += r.heldBytes
	return err
}

// waitUnlocked releases the budget's mutex while wait runs, for at most r.maxWait.
func (r *Reservation) waitUnlocked(ctx context.Context, wait func(context.Context) error) error {
	if r.maxWait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.maxWait)
		defer cancel()
	}
	r.budget.mu.Unlock()
	defer r.budget.mu.Lock()
	if wait(ctx) != nil {
		return ErrUnavailable
	}
	return nil
}

func waitUntilClosed(ch <-chan struct{}) func(context.Context) error {
	return func(ctx context.Context) error {
		select {
		case <-ch:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// clampGrowth returns how much of byteCount r can add within the limit of one attempt.
func (r *Reservation) clampGrowth(byteCount int64) int64 {
	return max(min(byteCount, r.budget.attemptLimit()-r.size()), 0)
}

// tryGrow adds byteCount to r unless it would have to wait. The budget's mutex must be held.
func (r *Reservation) tryGrow(byteCount int64) bool {
	b := r.budget
	if byteCount = r.clampGrowth(byteCount); r.isReleased {
		return true // an abandoned Go function is still running
	}
	if b.usedBytes+byteCount <= b.commonLimit() {
		b.addBytes(r, byteCount)
		return true
	}
	return b.tryGrant(r, b.findLargest(), byteCount)
}

// grow adds byteCount to r, and waits if it must. The budget's mutex must be held.
func (r *Reservation) grow(ctx context.Context, byteCount int64) error {
	if r.tryGrow(byteCount) {
		return nil
	}
	b, w := r.budget, &request{reservation: r, byteCount: r.clampGrowth(byteCount), granted: make(chan struct{})}
	r.awaitedBytes = max(r.awaitedBytes, r.heldBytes+w.byteCount)
	key := r.queueKey
	key.Order = int64(r.sequence)
	entry := b.waiters.Push(key, w)
	r.requests = append(r.requests, entry)
	err := r.waitUnlocked(ctx, waitUntilClosed(w.granted))
	b.waiters.Remove(entry)
	r.requests = slices.DeleteFunc(r.requests, func(other *fairqueue.Entry[*request]) bool { return other == entry })
	return err
}

// checkFits returns ErrTooLarge unless byteCount fits beside what r retains. The budget's mutex must be held.
func (r *Reservation) checkFits(byteCount int64) error {
	const mebibyte = 1 << 20
	if total := r.retainedBytes + r.sharedBytes + byteCount; total > r.budget.attemptLimit() {
		return fmt.Errorf("%w: it needs at least %d MiB, and one attempt may use %d MiB of the budget of %d MiB (see --memory-limit)",
			ErrTooLarge, (total+mebibyte-1)/mebibyte, r.budget.attemptLimit()/mebibyte, r.budget.limit/mebibyte)
	}
	return nil
}

// reserve takes byteCount from r's credit, or else from the budget. The budget's mutex must be held.
func (r *Reservation) reserve(ctx context.Context, byteCount int64) error {
	if byteCount <= r.creditBytes {
		r.creditBytes -= byteCount
		return nil
	}
	if err := r.checkFits(byteCount); err != nil {
		return err
	}
	return r.grow(ctx, byteCount)
}

// Reserve waits until the attempt of ctx may allocate byteCount more bytes. Without a reservation in ctx, it does nothing.
func Reserve(ctx context.Context, byteCount int64) error {
	r := findReservation(ctx)
	if r == nil {
		return nil
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.reserve(ctx, byteCount)
}

// Retain is Reserve for bytes that stay live until the attempt ends. It returns ErrTooLarge once their sum cannot fit.
func Retain(ctx context.Context, byteCount int64) error {
	r := findReservation(ctx)
	if r == nil {
		return nil
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	err := r.reserve(ctx, byteCount)
	if r.retainedBytes += byteCount; errors.Is(err, ErrTooLarge) {
		r.retainedBytes = 0 // the attempt drops its values, and must still be able to read its records
	}
	return err
}

// TryReserve is Reserve, but reports false, and reserves nothing, where that would wait or fail.
func TryReserve(ctx context.Context, byteCount int64) bool {
	r := findReservation(ctx)
	if r == nil {
		return true
	}
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	if byteCount <= r.creditBytes {
		r.creditBytes -= byteCount
		return true
	}
	return r.checkFits(byteCount) == nil && r.tryGrow(byteCount)
}

// ChargeValue makes r cover the copies of a value of size bytes that already exists. It does not wait, and may overdraw the budget.
func (r *Reservation) ChargeValue(size int) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	if missingBytes := r.clampGrowth(int64(size)*copiesPerValue - r.heldBytes); missingBytes > freeBytes {
		r.budget.addBytes(r, missingBytes)
		r.budget.grantWaiters()
	}
}

// Reset returns r's bytes to the budget. The attempt stays admitted, and may reserve again.
func (r *Reservation) Reset() {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.retainedBytes, r.creditBytes = 0, freeBytes; r.size() == 0 && len(r.values) == 0 {
		return
	}
	for value := range r.values {
		b.releaseValue(value)
	}
	r.values, r.sharedBytes = nil, 0
	b.addBytes(r, -r.heldBytes)
	b.grantWaiters()
}

// Release ends the reservation.
func (r *Reservation) Release() {
	b := r.budget
	b.mu.Lock()
	for _, entry := range r.requests {
		b.waiters.Remove(entry)
	}
	weight := r.admittedWeight
	r.isReleased, r.admittedWeight = true, 0
	b.mu.Unlock()
	r.Reset()
	b.attempts.Release(weight)
}
