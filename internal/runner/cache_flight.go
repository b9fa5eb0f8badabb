package runner

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// queuedFlightTimeout is how long followers wait for a leader that has gone to its pool's task queue. Another worker may take it.
	queuedFlightTimeout = time.Minute
	// flightPollInterval is how often one follower checks whether another worker has written the entry.
	flightPollInterval = time.Second
)

// flight is one attempt's call for a cache entry. Followers wait for it to end, and then read the cache again.
type flight struct {
	digest, leaderID string
	// priority is 1 for the highest.
	priority int
	// isQueued is set if the leader only read the cache before its pool, and another attempt will call.
	isQueued bool
	// hasCalled is set once the request is sent, and hasTimedOut after queuedFlightTimeout.
	hasCalled, hasTimedOut atomic.Bool
	done                   chan struct{}
	poll                   rate.Sometimes
}

// flightGroup has the open flight of each entry. Its zero value is ready for use.
type flightGroup struct {
	mu       sync.Mutex
	byDigest map[string]*flight
}

// mustFollow reports whether f's leader waits for other. It never waits behind a job of lower priority, and
// never for a queued leader from inside the pool, where it may hold the slot that this leader needs.
func (f *flight) mustFollow(other *flight) bool {
	return other.hasCalled.Load() || other.leaderID != f.leaderID && other.priority <= f.priority && (f.isQueued || !other.isQueued)
}

// join returns the flight to follow, or else opens f and returns that.
func (g *flightGroup) join(f *flight) *flight {
	g.mu.Lock()
	defer g.mu.Unlock()
	if other := g.byDigest[f.digest]; other != nil && f.mustFollow(other) {
		return other
	} else if other != nil {
		close(other.done) // its followers move to f
	}
	if g.byDigest == nil {
		g.byDigest = map[string]*flight{}
	}
	f.done, f.poll.Interval, g.byDigest[f.digest] = make(chan struct{}), flightPollInterval, f
	if f.isQueued {
		time.AfterFunc(queuedFlightTimeout, func() { f.hasTimedOut.Store(true); g.finish(f) })
	}
	return f
}

// finish does nothing if f has ended.
func (g *flightGroup) finish(f *flight) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byDigest[f.digest] == f {
		delete(g.byDigest, f.digest)
		close(f.done)
	}
}

// wait returns once f has ended. It ends f if hasEntryChanged reports true.
func (g *flightGroup) wait(ctx context.Context, f *flight, hasEntryChanged func(context.Context) bool) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-f.done:
			return nil
		case <-time.After(flightPollInterval):
		}
		var isPoller bool
		if f.poll.Do(func() { isPoller = true }); isPoller && hasEntryChanged(ctx) {
			g.finish(f)
		}
	}
}
