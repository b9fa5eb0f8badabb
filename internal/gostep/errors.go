package gostep

import (
	"errors"
	"fmt"
	"time"

	"go.temporal.io/sdk/temporal"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// annotatedError is a function's error with what it says of the next attempt.
type annotatedError struct {
	error
	annotate func(*failure.Error)
}

func (e *annotatedError) Unwrap() error { return e.error }

func wrapError(err error, annotate func(*failure.Error)) error {
	if err == nil {
		return nil
	}
	return &annotatedError{err, annotate}
}

// Permanent marks err as non-retryable. Nil stays nil.
func Permanent(err error) error {
	return wrapError(err, func(f *failure.Error) {
		if failure.CheckCustomReason(f.Reason) != nil {
			f.Reason = results.ReasonRefused
		}
	})
}

// WithReason marks err as non-retryable, with a reason of the user's. Nil stays nil.
func WithReason(err error, reason string) error {
	if invalid := failure.CheckCustomReason(reason); err != nil && invalid != nil && reason != results.ReasonRefused {
		return Permanent(fmt.Errorf("%w (WithReason was ignored: %v)", err, invalid)) //nolint:errorlint // only err is the cause
	}
	return wrapError(err, func(f *failure.Error) {
		if failure.CheckCustomReason(f.Reason) != nil { // the outermost reason stays
			f.Reason = reason
		}
	})
}

// IsPermanent reports whether a function that returns err is not called again.
func IsPermanent(err error) bool { return err != nil && !ClassifyError("", err).IsRetryable() }

// RetryAfter requests a minimum delay before the next attempt. Nil stays nil.
func RetryAfter(err error, delay time.Duration) error {
	return wrapError(err, func(f *failure.Error) { f.Class, f.RetryAfter = failure.Throttled, max(delay, 0) })
}

// WithNoEffect states that the failed call changed nothing. Nil stays nil.
func WithNoEffect(err error) error {
	return wrapError(err, func(f *failure.Error) { f.Effect = failure.EffectNone })
}

// ClassifyError converts a function's error. Unless it says otherwise, the function may have failed halfway.
func ClassifyError(name string, err error) *failure.Error {
	f := &failure.Error{Detail: "Go step " + name + " failed: " + err.Error()}
	if classified, ok := failure.As(err); ok { // from Decode, a checkpoint or a reference
		if f.Reason = classified.Reason; err == error(classified) && classified.Effect == failure.EffectNone { //nolint:errorlint // a wrapped one may follow an effect
			f.Effect = failure.EffectNone
		}
	}
	if app, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		if app.NonRetryable() {
			f.Reason = results.ReasonRefused
		} else if f.RetryAfter = app.NextRetryDelay(); f.RetryAfter > 0 {
			f.Class = failure.Throttled
		}
	}
	for annotated, ok := errors.AsType[*annotatedError](err); ok; annotated, ok = errors.AsType[*annotatedError](annotated.error) {
		annotated.annotate(f)
	}
	if !f.IsRetryable() {
		f.Class, f.RetryAfter = "", 0
	}
	return f
}
