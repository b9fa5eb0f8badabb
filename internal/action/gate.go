package action

import (
	"context"

	"github.com/sqsflow/sqsflow/internal/failure"
)

// Gate admits the requests of an action with IsBatched. A request that several attempts share uses the gate of one of them.
type Gate interface {
	// AcquireSlot waits for one slot of the step's pool and one of its limiter. finish releases them, and takes the
	// request's failure or nil. It may be called after the gate's attempt has ended.
	AcquireSlot(context.Context) (finish func(*failure.Error), refusal *failure.Error)
	// PauseTimeout keeps the time until resume is called from counting against the step's timeout.
	PauseTimeout() (resume func())
}
