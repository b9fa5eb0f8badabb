// Package memory bounds the bytes that a process's attempts hold at once. Each attempt has a
// Reservation in its context, from which whatever buffers a value reserves before it allocates.
package memory

import (
	"container/list"
	"errors"
	"math"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

var (
	// ErrTooLarge reports an attempt that would not fit even if it ran alone.
	ErrTooLarge = errors.New("over the worker's memory budget")
	// ErrUnavailable reports a wait for memory that ended before the bytes were granted.
	ErrUnavailable = errors.New("waiting for memory")
)

// IsRefusal reports whether err is ErrTooLarge or ErrUnavailable.
func IsRefusal(err error) bool { return errors.Is(err, ErrTooLarge) || errors.Is(err, ErrUnavailable) }

// exclusiveWeight is the whole of a semaphore that serves as a read-write lock with cancelable waits.
const exclusiveWeight = math.MaxInt32

// Budget grants bytes to reservations. Attempts reserve incrementally, so with one plain limit all of them
// could wait for each other. Here the largest reservation is exempt from the common limit and has its own.
// It can therefore always finish, and once it has, the first waiter fits.
type Budget struct {
	limit int64
	// attempts is held by each admitted attempt, and exclusively by an isolated one.
	attempts           *semaphore.Weighted
	isolatedEvaluation *semaphore.Weighted

	// mu also guards the fields of the budget's reservations and shared values.
	mu           sync.Mutex
	nextSequence uint64
	// usedBytes counts each shared value once. idleBytes is the part of it that idleValues hold.
	usedBytes, idleBytes int64
	holders              map[*Reservation]struct{}
	waiters              fairqueue.Queue[*request]
	values               map[any]*sharedValue
	idleValues           list.List
}

type request struct {
	reservation *Reservation
	byteCount   int64
	granted     chan struct{}
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget {
	return &Budget{
		limit: limit, holders: map[*Reservation]struct{}{}, values: map[any]*sharedValue{},
		attempts: semaphore.NewWeighted(exclusiveWeight), isolatedEvaluation: semaphore.NewWeighted(1),
	}
}

// Limit returns the budget's size in bytes.
func (b *Budget) Limit() int64 { return b.limit }

// commonLimit bounds the sum of all reservations but the largest.
func (b *Budget) commonLimit() int64 { return b.limit / 3 }

// attemptLimit bounds one reservation.
func (b *Budget) attemptLimit() int64 { return b.limit - b.commonLimit() }

// Usage returns the reserved bytes, and the number of requests that wait for more.
func (b *Budget) Usage() (reservedBytes int64, waitingCount int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.usedBytes, b.waiters.Len()
}

// addBytes changes the bytes that r holds by delta.
func (b *Budget) addBytes(r *Reservation, delta int64) {
	r.heldBytes += delta
	b.usedBytes += delta
	if r.size() > 0 {
		b.holders[r] = struct{}{}
	} else {
		delete(b.holders, r)
	}
}

// findLargest returns the largest reservation, the oldest among equals, or nil.
func (b *Budget) findLargest() (largest *Reservation) {
	for r := range b.holders {
		if largest == nil || r.size() > largest.size() || r.size() == largest.size() && r.sequence < largest.sequence {
			largest = r
		}
	}
	return largest
}

// tryGrant adds byteCount to r if that fits, and evicts idle values to make it fit. largest is the result of findLargest.
func (b *Budget) tryGrant(r, largest *Reservation, byteCount int64) bool {
	exemptBytes, isExempt := r.size()+byteCount, r == largest
	if largest != nil {
		exemptBytes = max(exemptBytes, largest.size())
		isExempt = isExempt || largest.awaitedValue != nil && largest.awaitedValue.loader == r
	}
	computeExcess := func() int64 { return b.usedBytes + byteCount - exemptBytes - b.commonLimit() }
	if computeExcess() > b.idleBytes && !isExempt {
		return false
	}
	for computeExcess() > 0 && b.idleValues.Len() > 0 {
		b.evictValue(b.idleValues.Front().Value.(*sharedValue))
	}
	b.addBytes(r, byteCount)
	return true
}

// grantWaiters grants each waiting request that fits, in the order of the queue.
func (b *Budget) grantWaiters() {
	if b.waiters.Len() == 0 {
		return
	}
	largest := b.findLargest()
	for _, entry := range b.waiters.List() {
		w := entry.Value
		if !b.tryGrant(w.reservation, largest, w.byteCount) {
			continue
		}
		if largest == nil || w.reservation.size() > largest.size() {
			largest = w.reservation
		}
		b.waiters.Serve(entry)
		close(w.granted)
	}
}
