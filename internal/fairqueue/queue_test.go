package fairqueue

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// drainQueue also checks that List agrees with Peek and Serve.
func drainQueue(t *testing.T, q *Queue[string]) (served []string) {
	t.Helper()
	for _, entry := range q.List() {
		require.Same(t, entry, q.Peek())
		q.Serve(entry)
		served = append(served, entry.Value)
	}
	require.Nil(t, q.Peek())
	require.Zero(t, q.Len())
	require.Empty(t, q.tenants)
	return served
}

func TestQueueServesUndosThenPrioritiesThenTenantsInTurn(t *testing.T) {
	t.Parallel()
	var q Queue[string]
	q.Push(Key{Priority: 5}, "low")
	q.Push(Key{Tenant: "a", Order: 2}, "a2")
	q.Push(Key{Tenant: "a", Order: 2, Priority: DefaultPriority}, "a3")
	q.Push(Key{Tenant: "a", Order: 1}, "a1")
	q.Push(Key{Tenant: "b", Order: 9}, "b1")
	q.Push(Key{Tenant: "b", Order: 9}, "b2")
	q.Push(Key{Order: 20}, "no tenant")
	q.Push(Key{Tenant: "a", Priority: 1, Order: 30}, "high")
	q.Push(Key{Priority: 99, IsUndo: true}, "low undo")
	q.Push(Key{IsUndo: true}, "undo")
	require.Equal(t, []string{"undo", "low undo", "high", "a1", "b1", "no tenant", "a2", "b2", "a3", "low"}, drainQueue(t, &q))
}

func TestRemoveKeepsTenantsTurn(t *testing.T) {
	t.Parallel()
	var q Queue[string]
	first := q.Push(Key{Tenant: "a"}, "a1")
	q.Push(Key{Tenant: "a"}, "a2")
	q.Push(Key{Tenant: "b"}, "b1")
	require.True(t, q.Remove(first))
	require.False(t, q.Remove(first))
	require.Equal(t, []string{"a2", "b1"}, drainQueue(t, &q))
}

func TestTenantWithOneWaiterAtATimeDoesNotStarveAnother(t *testing.T) {
	t.Parallel()
	var q Queue[string]
	q.Push(Key{Tenant: "a"}, "a1")
	q.Push(Key{Tenant: "b", Order: 9}, "b1")
	q.Serve(q.Peek())
	q.Push(Key{Tenant: "a"}, "a2")
	require.Equal(t, []string{"b1", "a2"}, drainQueue(t, &q))
}

func TestFairnessKeyFitsTemporalsLimit(t *testing.T) {
	t.Parallel()
	longest := strings.Repeat("x", maxFairnessKeyBytes)
	require.Equal(t, longest, Class{Tenant: longest}.FairnessKey())
	require.Len(t, Class{Tenant: longest + "1"}.FairnessKey(), maxFairnessKeyBytes)
	require.NotEqual(t, Class{Tenant: longest + "1"}.FairnessKey(), Class{Tenant: longest + "2"}.FairnessKey())
}
