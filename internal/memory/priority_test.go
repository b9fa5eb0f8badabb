package memory

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

func TestWaitersAreGrantedByPriorityAndThenByTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, granted := NewBudget(testLimit), make(chan string)
		newHolder(t, b, 200*mib)
		_, holder := newHolder(t, b, 100*mib)
		for _, waiter := range []struct {
			name string
			key  fairqueue.Key
		}{
			{"a1", fairqueue.Key{Tenant: "a"}}, {"a2", fairqueue.Key{Tenant: "a"}}, {"b1", fairqueue.Key{Tenant: "b"}},
			{"urgent", fairqueue.Key{Priority: 1}}, {"undo", fairqueue.Key{IsUndo: true}},
		} {
			ctx, r := b.NewReservation(t.Context())
			r.SetQueueKey(waiter.key)
			go func() {
				defer r.Release()
				if Retain(ctx, 100*mib) == nil {
					granted <- waiter.name
				}
			}()
			synctest.Wait()
		}
		holder.Release()
		for _, expected := range []string{"undo", "urgent", "a1", "b1", "a2"} {
			require.Equal(t, expected, <-granted)
		}
	})
}
