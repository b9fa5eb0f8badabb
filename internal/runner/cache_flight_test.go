package runner

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFlightIsFollowedUnlessThatCouldDelayOrDeadlock(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leader, next          *flight
		hasCalled, isFollowed bool
	}{
		"same priority":                    {&flight{leaderID: "a"}, &flight{}, false, true},
		"higher priority, before the call": {&flight{leaderID: "a", priority: 5}, &flight{priority: 1}, false, false},
		"higher priority, during the call": {&flight{leaderID: "a", priority: 5}, &flight{priority: 1}, true, true},
		"both before the pool":             {&flight{leaderID: "a", isQueued: true}, &flight{isQueued: true}, false, true},
		"in the pool, leader still queued": {&flight{leaderID: "a", isQueued: true}, &flight{}, false, false},
		"the same step again":              {&flight{leaderID: "a", isQueued: true}, &flight{leaderID: "a", isQueued: true}, false, false},
	} {
		var group flightGroup
		group.join(c.leader).hasCalled.Store(c.hasCalled)
		require.Equal(t, c.isFollowed, group.join(c.next) == c.leader, name)
		group.finish(c.leader)
		require.Equal(t, c.isFollowed, len(group.byDigest) == 0, "%s: a replaced leader must not end its successor", name)
	}
}

func TestFollowersOfQueuedFlightStopWaiting(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		for writtenAfter, expected := range map[time.Duration]time.Duration{2500 * time.Millisecond: 3 * time.Second, time.Hour: queuedFlightTimeout} {
			var group flightGroup
			start, f := time.Now(), group.join(&flight{isQueued: true})
			require.NoError(t, group.wait(t.Context(), f, func(context.Context) bool { return time.Since(start) > writtenAfter }))
			require.Equal(t, expected, time.Since(start))
			require.Equal(t, expected == queuedFlightTimeout, f.hasTimedOut.Load())
		}
	})
}
