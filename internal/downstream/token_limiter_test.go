package downstream

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jobstate"
)

// tokenPool is the schedule that workers share, in a store with a latency of 60 ms.
type tokenPool struct {
	mu         sync.Mutex
	schedule   jobstate.TokenSchedule
	claimCount int
}

func (p *tokenPool) startWorker(t *testing.T, tokensPerMinute float64) *TokenLimiter {
	limiter := NewTokenLimiter(tokensPerMinute / 60)
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		limiter.Run(t.Context(), func(ctx context.Context, duration time.Duration) (time.Time, error) {
			time.Sleep(60 * time.Millisecond)
			p.mu.Lock()
			defer p.mu.Unlock()
			p.claimCount++
			return p.schedule.Claim(time.Now(), duration), ctx.Err()
		})
	})
	return limiter
}

// slidingWindow is a provider that refuses a call which would take the last minute past limit.
type slidingWindow struct {
	mu                                  sync.Mutex
	limit, windowTokens, acceptedTokens int64
	callCount, refusedCount             int
}

func (w *slidingWindow) admitCall(tokenCount int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.callCount++; w.windowTokens+tokenCount > w.limit {
		w.refusedCount++
		return false
	}
	w.windowTokens, w.acceptedTokens = w.windowTokens+tokenCount, w.acceptedTokens+tokenCount
	time.AfterFunc(time.Minute, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.windowTokens -= tokenCount
	})
	return true
}

func TestTokenLimiterUsesProviderLimit(t *testing.T) {
	const limit, minuteCount = 400_000, 6
	// Each worker has that many callers. An idle or a lightly loaded worker must leave its share to the others.
	for _, callerCounts := range [][]int{{64}, {32, 32, 32}, {64, 1, 0}, {8, 8, 8, 8, 8, 8, 8, 8, 8, 8}} {
		t.Run(fmt.Sprint(callerCounts), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var pool tokenPool
				var callers sync.WaitGroup
				provider, end := &slidingWindow{limit: limit}, time.Now().Add(minuteCount*time.Minute)
				for worker, callerCount := range callerCounts {
					limiter := pool.startWorker(t, limit)
					for caller := range callerCount {
						random := rand.New(rand.NewPCG(uint64(worker), uint64(caller)))
						callers.Go(func() {
							for time.Now().Before(end) {
								// The text has twice the predicted tokens, and the output is far below max_tokens.
								predicted := action.TokenCounts{Input: 50 + random.Int64N(700), Output: 4096}
								used := action.TokenCounts{Input: 2 * predicted.Input, Output: random.Int64N(800)}
								reservation := limiter.Reserve(fairqueue.Key{}, Step{}, predicted)
								if <-reservation.Granted(); time.Now().Before(end) && provider.admitCall(used.Input+used.Output) {
									time.Sleep(500*time.Millisecond + time.Duration(used.Output)*10*time.Millisecond)
									reservation.Correct(used)
								}
								reservation.Consume()
								reservation.Release()
							}
						})
					}
				}
				callers.Wait()
				usedShare, refusedShare := float64(provider.acceptedTokens)/limit/minuteCount, float64(provider.refusedCount)/float64(provider.callCount)
				t.Logf("%.1f%% used, %.2f%% refused", 100*usedShare, 100*refusedShare)
				require.GreaterOrEqual(t, usedShare, 0.9)
				require.Less(t, refusedShare, 0.02)
				pool.mu.Lock()
				defer pool.mu.Unlock()
				require.Less(t, pool.claimCount, 4*60*minuteCount, "claims must not grow with the number of calls or workers")
			})
		})
	}
}

func TestTokenLimiterServesByPriorityThenTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := new(tokenPool).startWorker(t, 6000)
		served := make(chan string, 6)
		for _, class := range []fairqueue.Class{{Tenant: "a"}, {Tenant: "a"}, {Tenant: "a"}, {Tenant: "b"}, {Tenant: "b"}, {Tenant: "urgent", Priority: 1}} {
			reservation := limiter.Reserve(fairqueue.Key{Class: class}, Step{}, action.TokenCounts{Input: 500})
			go func() {
				<-reservation.Granted()
				served <- class.Tenant
			}()
		}
		for _, expected := range []string{"urgent", "a", "b", "a", "b", "a"} {
			require.Equal(t, expected, <-served)
		}
	})
}

func TestTokenLimiterSettlesWithOtherWorkers(t *testing.T) {
	for name, test := range map[string]struct {
		predicted, used int64
		expectedWait    time.Duration
	}{
		"an unused reservation is given back":          {predicted: 3000},
		"an excess over the estimate delays others":    {predicted: 1, used: 950, expectedWait: 10 * time.Second},
		"an estimate reserves at most a minute's rate": {predicted: 1e9, used: -1, expectedWait: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var pool tokenPool
				first := pool.startWorker(t, 6000).Reserve(fairqueue.Key{}, Step{}, action.TokenCounts{Input: test.predicted})
				if <-first.Granted(); test.used > 0 {
					first.Correct(action.TokenCounts{Input: test.used})
				} else if test.used < 0 {
					first.Consume()
				}
				first.Release()
				time.Sleep(100 * time.Millisecond)

				start := time.Now()
				<-pool.startWorker(t, 6000).Reserve(fairqueue.Key{}, Step{}, action.TokenCounts{Input: 1}).Granted()
				require.InDelta(t, test.expectedWait.Seconds(), time.Since(start).Seconds(), 1.5)
			})
		})
	}
}
