package sqsflow

import (
	"context"
	"errors"
	"fmt"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/signals"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// SignalStatus is what became of a signal that was not refused.
type SignalStatus string

// The statuses of a signal.
const (
	// SignalAccepted means that the value is the step's output.
	SignalAccepted SignalStatus = signals.Accepted
	// SignalBuffered means that the value is stored, and that the step has not tested it yet.
	SignalBuffered SignalStatus = signals.Buffered
	// SignalDuplicate means that the step has already accepted or buffered an equal value.
	SignalDuplicate SignalStatus = signals.Duplicate
)

// SignalResult is the response to a signal that was not refused.
type SignalResult struct {
	Status SignalStatus `json:"status"`
	// Detail is one sentence.
	Detail string `json:"detail"`
}

// SignalError is the refusal of a signal. Sending the same signal again gives the same error, until the job's state changes.
type SignalError struct {
	// Reason is a dead-letter reason, such as results.ReasonJobNotFound, ReasonSignalLate or ReasonRejected.
	Reason string
	Detail string
}

func (e *SignalError) Error() string { return e.Reason + ": " + e.Detail }

// Signal sends value, encoded as JSON, to a job's wait_for_signal step. If the step is waiting, Signal waits up to 10 s for
// a worker to test the value. A refusal is a *SignalError. After any other error, it is safe to send the signal again.
func (c *Client) Signal(ctx context.Context, workID, step string, value any) (SignalResult, error) {
	if c.store == nil {
		return SignalResult{}, errors.New("the config has no `results`, which is where jobs' steps and signals are stored")
	}
	data, err := jsonvalue.Marshal(value)
	if err != nil {
		return SignalResult{}, &SignalError{results.ReasonBadSignal, fmt.Sprintf("the value cannot be encoded as JSON: %v", err)}
	}
	response, err := c.signals.Send(ctx, protocol.SignalMessage{WorkID: workID, Step: step, Value: data})
	if refusal, ok := failure.As(err); ok {
		return SignalResult{}, &SignalError{refusal.Reason, refusal.Detail}
	}
	return SignalResult{SignalStatus(response.Status), response.Detail}, err
}
