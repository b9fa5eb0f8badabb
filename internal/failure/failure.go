// Package failure has the error type of steps and jobs, and its classification.
package failure

import (
	"errors"
	"fmt"
	"time"

	"github.com/sqsflow/sqsflow/results"
)

// Error is a failed call, step or job. Its JSON is stored in histories.
type Error struct {
	// Reason is a results.Reason constant, or one of this package's. Any results.Reason makes
	// the error non-retryable. A step kind leaves Reason empty to request a retry.
	Reason string `json:"reason"`
	Detail string `json:"detail"`
	Step   string `json:"step,omitempty"`
	// Systemic is set when the cause lies outside the job, so that other jobs would fail too.
	Systemic bool `json:"systemic,omitempty"`
	// Class overrides the class that Reason implies. Read it through Classify.
	Class  Class  `json:"class,omitempty"`
	Effect Effect `json:"effect,omitempty"`
	// Status is the response's HTTP status, or 0.
	Status int `json:"-"`
	// Abandoned is set when no response arrived, so the downstream may still be executing the call.
	Abandoned bool `json:"-"`
	// RetryAfter is the minimum delay before the next attempt.
	RetryAfter time.Duration `json:"delay,omitzero"`
	// Circuit is set with ReasonBlocked.
	Circuit *Circuit `json:"circuit,omitempty"`
}

// Circuit is the open circuit that blocks a step.
type Circuit struct {
	Downstream   string    `json:"downstream"`
	LastResponse string    `json:"last_response"`
	OpenedAt     time.Time `json:"opened_at"`
}

func (e *Error) Error() string { return e.Detail }

// The reasons of an attempt that Temporal retries.
const (
	ReasonRetrying    = "retrying"     // the call failed
	ReasonBlocked     = "blocked"      // the downstream's circuit is open
	ReasonUnknownStep = "unknown_step" // another worker must run the step
	ReasonWaiting     = "waiting"      // the cause is outside the step, such as the results store being down
)

// Effect is what a failed call did to the downstream. It decides idempotency keys, claims and undos.
type Effect string

// The effects.
const (
	EffectUnknown Effect = ""
	EffectNone    Effect = "none"    // the request was not sent, or was refused before it was executed
	EffectApplied Effect = "applied" // the call returned success, but its response is unusable
)

// Class decides what follows a failure.
type Class string

// The classes.
const (
	Throttled    Class = "throttled"
	AuthOrQuota  Class = "auth_or_quota"
	Transient    Class = "transient"
	Unavailable  Class = "unavailable"
	Rejected     Class = "rejected"
	NonRetryable Class = "non_retryable"
	Invalid      Class = "invalid"
	Aborted      Class = "aborted"
)

// Classify returns the error's class.
func (e *Error) Classify() Class {
	if e.Class != "" {
		return e.Class
	}
	switch e.Reason {
	case "", ReasonRetrying, results.ReasonExhausted:
		return Transient
	case ReasonBlocked, ReasonUnknownStep, ReasonWaiting:
		return Unavailable
	case results.ReasonUnauthorized, results.ReasonNoQuota:
		return AuthOrQuota
	case results.ReasonRejected:
		return Rejected
	case results.ReasonExpression, results.ReasonConfigChanged:
		return Invalid
	case results.ReasonCanceled, results.ReasonInterrupted, results.ReasonUnknownOutcome, results.ReasonBudgetExceeded:
		return Aborted
	}
	return NonRetryable
}

// IsRetryable reports whether another attempt may follow.
func (e *Error) IsRetryable() bool {
	return e.Reason == "" || e.Reason == ReasonRetrying || e.Classify() == Unavailable
}

// IsSystemic reports whether the class means that other jobs would fail too.
func (c Class) IsSystemic() bool { return c == AuthOrQuota || c == Transient || c == Throttled }

// IsWaivable reports whether `optional` turns a failure of this class into null.
func (c Class) IsWaivable() bool { return c == Transient || c == Rejected || c == NonRetryable }

// New returns an error that was detected before any request was sent.
func New(reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Detail: fmt.Sprintf(format, args...), Effect: EffectNone}
}

// As finds an *Error in err's chain.
func As(err error) (*Error, bool) { return errors.AsType[*Error](err) }

// ToPublic returns the form that records and result.json store.
func (e *Error) ToPublic() *results.Failure {
	return &results.Failure{Reason: e.Reason, Detail: e.Detail, Step: e.Step, Systemic: e.Systemic}
}

// FromPublic is the inverse of ToPublic.
func FromPublic(f *results.Failure) *Error {
	return &Error{Reason: f.Reason, Detail: f.Detail, Step: f.Step, Systemic: f.Systemic}
}
