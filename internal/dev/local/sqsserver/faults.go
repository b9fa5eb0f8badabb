package sqsserver

import (
	"math/rand/v2"
	"strings"
	"time"
)

// maxRedeliveryDelay is the longest time between a delete and the reappearance of its message.
const maxRedeliveryDelay = time.Second

// Faults selects behaviour that SQS allows itself but seldom shows. Each rate is a probability
// from 0 to 1. All but ThrottleRate apply to Standard queues only. The zero value injects nothing.
type Faults struct {
	// Seed determines the faults, given the same sequence of requests.
	Seed uint64
	// ReorderRate is the share of deliveries that take a random visible message instead of the oldest.
	ReorderRate float64
	// DuplicateRate is the share of deliveries whose message stays visible, and so is delivered again within its visibility timeout.
	DuplicateRate float64
	// RedeliveryRate is the share of successful deletes that leave a copy of the message in the queue.
	RedeliveryRate float64
	// ThrottleRate is the share of send, receive, delete and visibility calls that fail with RequestThrottled.
	ThrottleRate float64
}

// faultInjector is guarded by its server's lock.
type faultInjector struct {
	Faults
	random         *rand.Rand
	throttledCount int
}

// SetFaults replaces the faults of every queue, and restarts their random sequence.
func (s *Server) SetFaults(faults Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults.Faults, s.faults.random = faults, rand.New(rand.NewPCG(faults.Seed, 0))
}

func (f *faultInjector) shouldInject(rate float64) bool { return rate > 0 && f.random.Float64() < rate }

func (f *faultInjector) throttleOperation(name string) error {
	if !strings.Contains(name, "Message") || !f.shouldInject(f.ThrottleRate) {
		return nil
	}
	f.throttledCount++
	return errThrottled
}

// selectMessage returns the next message to deliver, or nil.
func (q *queue) selectMessage() *message {
	oldest, faults := q.peekMessage(), &q.server.faults
	if oldest == nil || q.isFIFO() || !faults.shouldInject(faults.ReorderRate) {
		return oldest
	}
	m, _ := q.ready.GetAt(faults.random.IntN(q.ready.Len()))
	if m != oldest {
		q.totals.Reordered++
	}
	return m
}

// selectVisibility returns the visibility timeout of one delivery, which is zero for a duplicate.
func (q *queue) selectVisibility(requested time.Duration) time.Duration {
	if faults := &q.server.faults; q.isFIFO() || !faults.shouldInject(faults.DuplicateRate) {
		return requested
	}
	q.totals.Duplicated++
	return 0
}

// injectRedelivery may insert a copy of a deleted message. No earlier receipt is valid for the copy.
func (q *queue) injectRedelivery(deleted *message, now time.Time) {
	faults := &q.server.faults
	if q.isFIFO() || !faults.shouldInject(faults.RedeliveryRate) {
		return
	}
	m := &message{content: deleted.content, lease: deleted.lease}
	m.Sequence, m.Status = q.server.nextSequence(now), delayed
	m.VisibleAt = now.Add(time.Duration(faults.random.Int64N(int64(maxRedeliveryDelay))))
	q.insertMessage(m)
	q.server.journal.Append(q.saveMessage(m)...)
	q.totals.Redelivered++
}
