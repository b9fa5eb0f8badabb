package stepkind_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/memory"
)

// semaphoreGate has as many slots as its capacity.
type semaphoreGate chan struct{}

func (g semaphoreGate) AcquireSlot(context.Context) (func(*failure.Error), *failure.Error) {
	g <- struct{}{}
	return func(*failure.Error) { <-g }, nil
}

func (semaphoreGate) PauseTimeout() func() { return func() {} }

func (s *testStep) invoke(ctx context.Context, input any, invocation action.Invocation) (action.Output, error) {
	invocation.Scope = &action.Scope{Input: input}
	return s.config.CompileSteps(s.clients).Pipelines["p"].Steps[0].Run.Execute(ctx, &invocation)
}

func TestBatchFillsWhileItWaitsForSlotAndDropsCanceledCalls(t *testing.T) {
	runEmbedTest(t, embedInput, func(t *testing.T, step *testStep, server *fakeEmbedder) {
		gate := make(semaphoreGate, 1)
		release, _ := gate.AcquireSlot(t.Context())
		canceledCtx, cancel := context.WithCancel(t.Context())
		var jobs sync.WaitGroup
		jobs.Go(func() {
			_, err := step.invoke(canceledCtx, "invalid", action.Invocation{Gate: gate})
			assert.ErrorContains(t, err, "canceled")
		})
		for i := range 10 {
			time.Sleep(5 * time.Second)
			jobs.Go(func() {
				output, _ := step.invoke(t.Context(), strconv.Itoa(i), action.Invocation{Gate: gate})
				assert.Contains(t, string(output.JSON), fmt.Sprintf(`"vector":[%d]`, i))
			})
		}
		cancel()
		synctest.Wait()
		release(nil)
		jobs.Wait()
		require.EqualValues(t, 1, server.requestCount.Load())
		require.Empty(t, gate)
	})
}

func TestBatchHasOneTenantAndOnePriority(t *testing.T) {
	runEmbedTest(t, embedInput, func(t *testing.T, step *testStep, server *fakeEmbedder) {
		var jobs sync.WaitGroup
		for _, class := range []fairqueue.Class{{Tenant: "a"}, {Tenant: "b"}, {Tenant: "a", Priority: 1}, {Tenant: "a", Priority: 3}, {Tenant: "b"}} {
			jobs.Go(func() {
				output, err := step.invoke(t.Context(), "1", action.Invocation{Class: class})
				assert.NoError(t, err)
				assert.Equal(t, class.Priority != 1, output.IsUsageEstimated, "only a shared request's tokens are apportioned")
			})
		}
		jobs.Wait()
		require.EqualValues(t, 3, server.requestCount.Load())
	})
}

func TestTokensOfRejectedResponsesAreApportionedToo(t *testing.T) {
	runEmbedTest(t, embedInput, func(t *testing.T, step *testStep, server *fakeEmbedder) {
		var jobs sync.WaitGroup
		var tokenCount atomic.Int64
		for _, text := range []string{"1", "null", "333", "44", "5"} {
			jobs.Go(func() {
				output, err := step.invoke(t.Context(), text, action.Invocation{Gate: make(semaphoreGate, 1)})
				assert.Equal(t, text == "null", err != nil)
				tokenCount.Add(output.InputTokens)
			})
		}
		jobs.Wait()
		require.Greater(t, server.requestCount.Load(), int64(2))
		require.Equal(t, server.tokenCount.Load(), tokenCount.Load())
	})
}

func TestCallReservesItsPartOfTheResponseBeforeItJoinsBatch(t *testing.T) {
	runEmbedTest(t, embedInput, func(t *testing.T, step *testStep, server *fakeEmbedder) {
		budget := memory.NewBudget(30 << 20)
		holderCtx, holder := budget.NewReservation(t.Context())
		require.NoError(t, memory.Retain(holderCtx, 20<<20))
		otherCtx, _ := budget.NewReservation(t.Context())
		require.NoError(t, memory.Retain(otherCtx, 10<<20))

		ctx, _ := budget.NewReservation(t.Context())
		var job sync.WaitGroup
		job.Go(func() {
			_, err := step.invoke(ctx, []any{"1", "2"}, action.Invocation{})
			assert.NoError(t, err)
		})
		time.Sleep(time.Minute)
		require.Zero(t, server.requestCount.Load())
		holder.Release()
		job.Wait()
	})
}
