package runner

import (
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// buildQueueKey returns the attempt's position among waiters. Within a tenant, the oldest step goes first.
func (a *attempt) buildQueueKey() fairqueue.Key {
	return fairqueue.Key{Class: a.Class, IsUndo: a.Phase == protocol.PhaseUndo, Order: a.fence.info.ScheduledTime.UnixNano()}
}
