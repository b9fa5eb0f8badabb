package recordstore_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/results"
)

func TestConcurrentUsageWritersLoseNothing(t *testing.T) {
	t.Parallel()
	store := recordstore.New(results.NewMemoryStore(), nil)
	writeTwice := func(ctx context.Context, write func(context.Context) error) error {
		canceledCtx, cancel := context.WithCancel(ctx)
		cancel()
		_ = write(canceledCtx) // it may fail before or after its batch was stored
		return write(ctx)
	}
	var callers sync.WaitGroup
	for range 4 {
		writer := store.NewUsageWriter()
		for range 250 {
			callers.Go(func() {
				assert.NoError(t, writer.Add(t.Context(), "p.1", results.Usage{InputTokens: 3, CallCount: 1, Cost: 0.001}, writeTwice))
			})
		}
	}
	callers.Wait()
	usage, err := store.ReadUsage(t.Context(), "p.1")
	require.NoError(t, err)
	require.Equal(t, &results.Usage{InputTokens: 3000, CallCount: 1000, Cost: 1}, usage)

	usage, err = store.ReadUsage(t.Context(), "p.2")
	require.NoError(t, err)
	require.Nil(t, usage)
}

func TestUsageWriteDoesNotWaitForMemory(t *testing.T) {
	t.Parallel()
	budget := memory.NewBudget(3 << 20)
	for _, byteCount := range []int64{2 << 20, 1 << 20} {
		ctx, _ := budget.NewReservation(t.Context())
		require.NoError(t, memory.Reserve(ctx, byteCount))
	}
	ctx, reservation := budget.NewReservation(t.Context())
	reservation.SetMaxWait(time.Millisecond)
	require.NoError(t, memory.Reserve(ctx, 64<<10))
	require.ErrorIs(t, memory.Reserve(ctx, 1), memory.ErrUnavailable)

	writer := recordstore.New(results.NewMemoryStore(), nil).NewUsageWriter()
	writeOnce := func(ctx context.Context, write func(context.Context) error) error { return write(ctx) }
	for range 2 { // the second write reads the record of the first
		require.NoError(t, writer.Add(ctx, "p.1", results.Usage{CallCount: 1}, writeOnce))
	}
}

// A write whose response is lost is repeated, perhaps after other workers' writes.
func TestRepeatedUsageWriteAddsNothing(t *testing.T) {
	t.Parallel()
	var record jobstate.UsageRecord
	record.AddOnce("a", 7, results.Usage{InputTokens: 1})
	record.AddOnce("b", 2, results.Usage{InputTokens: 10})
	record.AddOnce("a", 7, results.Usage{InputTokens: 1})
	record.AddOnce("a", 9, results.Usage{InputTokens: 100})
	require.EqualValues(t, 111, record.InputTokens)
}
