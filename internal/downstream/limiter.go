package downstream

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

const (
	// successesPerRefusal is how many successes restore what one throttled call takes from the limit. It fixes the
	// share of refused calls in a steady state, whether the downstream limits concurrency or a rate.
	successesPerRefusal = 14
	// After accelerationStreak successes in a row, the limit rises ever faster, up to maxAcceleration times.
	accelerationStreak = 40
	maxAcceleration    = 6
	// Below a limit of 1, successes are rare, so the limit rises by at least growthPerSecond of itself. That also evens out the workers' shares.
	growthPerSecond = 0.07
	maxPause        = 2 * time.Second
	// minLatency keeps the pause between calls long enough to matter for a downstream that responds at once.
	minLatency = 10 * time.Millisecond
)

// limiter adapts the number of concurrent calls to a downstream. It has no limit until a call is throttled.
// Below a limit of 1 it pauses between calls, so that the limit is the share of time in which a call is open.
type limiter struct {
	mu    sync.Mutex
	limit float64
	// dither takes values spread evenly over [0, 1), so that the average concurrency can be a fraction.
	dither        float64
	successStreak int
	lastSuccessAt time.Time
	latency       time.Duration
	// usedConcurrency is the moving average of the number of open calls that succeeded, as of lastSuccessAt.
	usedConcurrency float64

	runningCount int
	pausedUntil  time.Time
	// A waiter's channel is closed when it is granted a slot.
	waiters fairqueue.Queue[chan struct{}]
}

func newLimiter() *limiter { return &limiter{limit: math.Inf(1), latency: minLatency} }

func (l *limiter) hasFreeSlot() bool {
	return float64(l.runningCount+1) <= max(l.limit+l.dither, 1) && !time.Now().Before(l.pausedUntil)
}

// acquireSlot takes a free slot, or waits for one until ctx ends or abort is closed. It reports whether it has one.
func (l *limiter) acquireSlot(ctx context.Context, key fairqueue.Key, abort <-chan struct{}) bool {
	l.mu.Lock()
	waiter := l.waiters.Push(key, make(chan struct{}))
	l.grantSlots()
	l.mu.Unlock()
	select {
	case <-waiter.Value:
		return true
	case <-abort:
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.waiters.Remove(waiter)
}

// grantSlots is called with mu held.
func (l *limiter) grantSlots() {
	for waiter := l.waiters.Peek(); waiter != nil && l.hasFreeSlot(); waiter = l.waiters.Peek() {
		l.waiters.Serve(waiter)
		close(waiter.Value)
		l.runningCount++
	}
}

func (l *limiter) releaseSlot() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.runningCount, l.dither = l.runningCount-1, math.Mod(l.dither+math.Phi, 1)
	l.grantSlots()
}

// computeStep returns what a throttled call takes from the limit: 1, or an eighth of a small limit.
func (l *limiter) computeStep() float64 { return min(l.limit/8, 1) }

func (l *limiter) getAveragingPeriod() float64 {
	return float64(max(6*l.latency, 1500*time.Millisecond))
}

func (l *limiter) computeUsedConcurrency() float64 {
	return l.usedConcurrency * math.Exp(-float64(time.Since(l.lastSuccessAt))/l.getAveragingPeriod())
}

func (l *limiter) recordSuccess(latency time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.successStreak++
	growth := l.computeStep() / successesPerRefusal * min(max(float64(l.successStreak)/accelerationStreak, 1), maxAcceleration)
	if l.limit < 1 {
		growth = max(growth, l.limit*growthPerSecond*min(time.Since(l.lastSuccessAt), 2*maxPause).Seconds())
	}
	if l.lastSuccessAt.IsZero() {
		l.latency = max(latency, minLatency)
	}
	l.latency += (max(latency, minLatency) - l.latency) / 4
	l.limit, l.usedConcurrency = l.limit+growth, l.computeUsedConcurrency()+float64(l.latency)/l.getAveragingPeriod()
	l.lastSuccessAt = time.Now()
	l.startPause(1/l.limit - 1)
}

// recordRefusal reports whether the downstream is refusing everything: no other call is open, and none has just succeeded.
func (l *limiter) recordRefusal(holdsSlot bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !holdsSlot {
		return true // a probe
	}
	if l.waiters.Len() == 0 { // the limit may be far above what is in use
		l.limit = min(l.limit, float64(l.runningCount)+0.9)
	}
	// A downstream that counts calls by the second refuses several in a row, and has no less capacity for that.
	floor := max(0.97*l.computeUsedConcurrency(), min(float64(l.latency)/float64(maxPause), 1))
	l.successStreak, l.limit = 0, max(l.limit-l.computeStep(), floor)
	l.startPause(1 / l.limit) // a refusal is quick, and must not make the next call come sooner than a success would
	return l.runningCount == 1 && time.Since(l.lastSuccessAt) > time.Second
}

// startPause delays the next call by a multiple of the latency. It is called with mu held.
func (l *limiter) startPause(multiple float64) {
	if pause := min(time.Duration(float64(l.latency)*multiple), maxPause); pause > 0 {
		l.pausedUntil = time.Now().Add(pause)
		time.AfterFunc(pause, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.grantSlots()
		})
	}
}
