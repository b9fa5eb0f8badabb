package downstream

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

func acquireSharedPermits(t *testing.T, circuit *Circuit, count int) (permits []*Permit) {
	for i := range count {
		permit, err := circuit.TryAcquire(&Caller{ID: fmt.Sprint(i), SharesRequest: true})
		require.NoError(t, err)
		permits = append(permits, permit)
	}
	return permits
}

func TestSharedRequestTakesOneSlotAndCountsAsOneRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		circuit := newCircuit("example.test", newLimiter())
		circuit.limiter.limit = 2
		permits := acquireSharedPermits(t, circuit, 64)
		gate := permits[0].NewRequestGate(nil)
		finishFirst, _ := gate.AcquireSlot(t.Context())
		finishSecond, _ := gate.AcquireSlot(t.Context())
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		_, refusal := gate.AcquireSlot(ctx)
		require.NotNil(t, refusal, "both slots are taken")
		require.Equal(t, maxSlotWait, time.Since(start))

		throttled := &failure.Error{Class: failure.Throttled, Status: 429}
		finishFirst(throttled)
		for _, permit := range permits {
			require.True(t, permit.Finish(throttled).IsUncounted)
		}
		require.InDelta(t, 1.75, circuit.limiter.limit, 1e-9)
		require.False(t, circuit.isOpen(), "another request is open")
		finishSecond(nil)
		require.Zero(t, circuit.limiter.runningCount)
	})
}

func TestWaitingRequestIsRefusedWithoutCountingAnAttempt(t *testing.T) {
	for name, tripsCircuit := range map[string]bool{"the circuit opens": true, "the pool stays full": false} {
		synctest.Test(t, func(t *testing.T) {
			circuit, pool := newCircuit("example.test", newLimiter()), NewPool(1)
			permits := acquireSharedPermits(t, circuit, 1+failureThreshold)
			release, err := pool.Acquire(t.Context(), fairqueue.Key{})
			require.NoError(t, err)
			expectedWait := maxSlotWait
			if tripsCircuit {
				expectedWait = time.Second
				time.AfterFunc(expectedWait, func() {
					for _, permit := range permits[1:] {
						permit.Finish(&failure.Error{Status: 503})
					}
				})
			}
			start := time.Now()
			_, refusal := permits[0].NewRequestGate(pool).AcquireSlot(t.Context())
			require.Equal(t, expectedWait, time.Since(start), name)
			decision := permits[0].Finish(refusal)
			require.True(t, decision.IsUncounted && decision.Failure.IsRetryable(), name)
			require.Equal(t, failure.EffectNone, decision.Failure.Effect)
			release()
			require.Zero(t, pool.slots.runningCount+pool.slots.waiters.Len()+circuit.limiter.runningCount)
		})
	}
}
