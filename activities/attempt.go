package activities

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"time"

	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
)

// Info describes the attempt that a step's function is running in.
type Info struct {
	// WorkID is the job's identity, which is its workflow ID. Step is the step's name within the job.
	WorkID, Step string
	// IdempotencyKey is the same for every attempt. Pass it to the service that the step changes.
	IdempotencyKey string
	// UndoingKey is, in an undo, the IdempotencyKey of the step that it reverses.
	UndoingKey string
	// Attempt counts from 1.
	Attempt int
}

// GetInfo returns the attempt that ctx belongs to. It is zero if a test calls the function directly.
func GetInfo(ctx context.Context) Info {
	invocation := gostep.GetInvocation(ctx)
	if invocation == nil {
		return Info{}
	}
	scope := invocation.Scope
	return Info{WorkID: scope.WorkID, Step: invocation.Step, IdempotencyKey: scope.IdempotencyKey, UndoingKey: scope.UndoingKey, Attempt: invocation.Attempt}
}

// SaveCheckpoint stores up to 64 KiB of JSON for the step's later attempts, and returns once that is durable.
// It does nothing if a test calls the function directly.
func SaveCheckpoint[T any](ctx context.Context, value T) error {
	data, err := jsonvalue.Marshal(value, jsontext.AllowInvalidUTF8(false))
	if err != nil {
		return Permanent(fmt.Errorf("encode the checkpoint: %w", err))
	}
	if invocation := gostep.GetInvocation(ctx); invocation != nil {
		return invocation.SaveCheckpoint(ctx, data)
	}
	return nil
}

// LoadCheckpoint returns the value that an earlier attempt saved last.
func LoadCheckpoint[T any](ctx context.Context) (value T, found bool, err error) {
	invocation := gostep.GetInvocation(ctx)
	if invocation == nil || len(invocation.Checkpoint) == 0 {
		return value, false, nil
	}
	value, err = gostep.Decode[T](invocation.Checkpoint)
	return value, err == nil, err
}

// Permanent marks an error as non-retryable. Nil stays nil.
func Permanent(err error) error { return gostep.Permanent(err) }

// RetryAfter requests a minimum delay before the next attempt. Nil stays nil.
func RetryAfter(err error, delay time.Duration) error { return gostep.RetryAfter(err, delay) }

// WithNoEffect states that the failed call changed nothing, as when a card is declined.
// Such a call needs no undo, and Options.FailUnknown allows its retry. Nil stays nil.
func WithNoEffect(err error) error { return gostep.WithNoEffect(err) }

// WithReason marks an error as non-retryable, and names the job's failure: reason replaces "refused" in dead-letter
// messages, metrics and filters. It has up to 64 lower-case letters, digits and _. One that is invalid, or
// that sqsflow uses itself, is ignored, and the failure's detail says so. Nil stays nil.
func WithReason(err error, reason string) error { return gostep.WithReason(err, reason) }
