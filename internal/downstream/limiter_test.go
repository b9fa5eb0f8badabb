package downstream

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/sqsflow/sqsflow/internal/failure"
)

// capacityModel admits a call, and returns the function that ends it. scale multiplies its capacity.
type capacityModel func(scale int) (finish func(), ok bool)

func limitConcurrency(capacity int) capacityModel {
	var runningCount atomic.Int64
	return func(scale int) (func(), bool) {
		finish := func() { runningCount.Add(-1) }
		if int(runningCount.Add(1)) > capacity*scale {
			finish()
			return nil, false
		}
		return finish, true
	}
}

func limitByTokenBucket(perSecond, burst int) capacityModel {
	bucket := rate.NewLimiter(rate.Limit(perSecond), burst)
	return func(scale int) (func(), bool) {
		bucket.SetLimit(rate.Limit(perSecond * scale))
		return func() {}, bucket.Allow()
	}
}

func limitByWindow(count int, window time.Duration) capacityModel {
	var mu sync.Mutex
	counts := map[time.Time]int{}
	return func(scale int) (func(), bool) {
		mu.Lock()
		defer mu.Unlock()
		start := time.Now().Truncate(window)
		counts[start]++
		return func() {}, counts[start] <= count*scale
	}
}

// The bounds leave room for the random jitter of retries. The downstream benchmark measures the figures.
func TestLimiterUsesCapacityAndFollowsIt(t *testing.T) {
	const millisecond = time.Millisecond
	for name, c := range map[string]struct {
		newModel  func() capacityModel
		latency   time.Duration
		perSecond int
	}{
		"4 at a time":             {func() capacityModel { return limitConcurrency(4) }, 100 * millisecond, 40},
		"64 at a time":            {func() capacityModel { return limitConcurrency(64) }, time.Second, 64},
		"token bucket, fast":      {func() capacityModel { return limitByTokenBucket(20, 20) }, 2 * millisecond, 20},
		"token bucket, slow":      {func() capacityModel { return limitByTokenBucket(20, 20) }, time.Second, 20},
		"small token bucket":      {func() capacityModel { return limitByTokenBucket(20, 4) }, 50 * millisecond, 20},
		"1 s window, fast calls":  {func() capacityModel { return limitByWindow(20, time.Second) }, 2 * millisecond, 20},
		"1 s window, usual calls": {func() capacityModel { return limitByWindow(20, time.Second) }, 100 * millisecond, 20},
	} {
		for workerCount, retryAfter := range map[int]time.Duration{1: 0, 3: time.Second} {
			t.Run(fmt.Sprintf("%s/%d workers/Retry-After %s", name, workerCount, retryAfter), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					const doublingAt, followedAt, end = 30 * time.Second, 55 * time.Second, 65 * time.Second
					admit := c.newModel()
					var s *simulation
					s = newSimulation(t, workerCount, func(string) *failure.Error {
						finish, ok := admit(min(1+int(s.getElapsed()/doublingAt), 2))
						if !ok {
							time.Sleep(millisecond)
							return &failure.Error{Class: failure.Throttled, Status: 429, Effect: failure.EffectNone, RetryAfter: retryAfter}
						}
						defer finish()
						time.Sleep(c.latency*9/10 + time.Duration(s.selectRandom(int(c.latency/5))))
						return nil
					})
					s.startJobs("job", c.perSecond*200, time.Second/time.Duration(3*c.perSecond))
					s.running.Wait()

					require.Zero(t, s.countFailedJobs())
					successCount, refusalCount := s.countCalls(0, doublingAt)
					assert.GreaterOrEqual(t, float64(successCount)/float64(30*c.perSecond), 0.85, "share of the capacity used")
					assert.Less(t, float64(refusalCount)/float64(successCount+refusalCount), 0.25, "share of calls refused")
					successCount, _ = s.countCalls(followedAt, end)
					assert.GreaterOrEqual(t, float64(successCount)/float64(10*2*c.perSecond), 0.85, "share of the doubled capacity used")
				})
			})
		}
	}
}

func TestLimiterServesUndosThenPrioritiesThenTenantsInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		circuit := newCircuit("example.test", newLimiter())
		circuit.limiter.limit = 1
		running, err := circuit.TryAcquire(&Caller{})
		require.NoError(t, err)
		served := make(chan string)
		for _, caller := range []*Caller{
			{ID: "new", Tenant: "a", Order: 30}, {ID: "undo", IsUndo: true, Order: 40}, {ID: "old", Tenant: "a", Order: 10},
			{ID: "other tenant", Tenant: "b", Order: 50}, {ID: "urgent", Priority: 1, Order: 60},
		} {
			go func() {
				permit, _ := circuit.Acquire(t.Context(), caller)
				served <- caller.ID
				permit.Release()
			}()
			synctest.Wait()
		}
		running.Release()
		for _, expected := range []string{"undo", "urgent", "old", "other tenant", "new"} {
			require.Equal(t, expected, <-served)
		}
	})
}
