package protocol

import (
	"errors"

	"go.temporal.io/sdk/temporal"

	"github.com/sqsflow/sqsflow/internal/failure"
)

// StepError is the first detail of every error that sqsflow's activities and workflows return.
type StepError struct {
	failure.Error
	Generation int `json:"generation,omitzero"`
	// Progress lets a regular activity continue from a local one.
	Progress Progress `json:"progress,omitzero"`
	// Preview is that of the call that failed.
	Preview *Preview `json:"preview,omitempty"`
}

// ToApplicationError returns the error for Temporal. It must not be wrapped,
// since the server reads the retry settings of the outermost error only.
func (e *StepError) ToApplicationError() error {
	options := temporal.ApplicationErrorOptions{NonRetryable: !e.IsRetryable(), NextRetryDelay: e.RetryAfter, Details: []any{*e}}
	if e.Reason == failure.ReasonBlocked {
		options.Category = temporal.ApplicationErrorCategoryBenign // the SDK would log each return of each blocked job
	}
	return temporal.NewApplicationErrorWithOptions(e.Detail, e.Reason, options)
}

// FindStepError returns the StepError in an activity's or a workflow's error, or nil.
func FindStepError(err error) *StepError {
	defer func() { _ = recover() }() // the SDK panics on a user's detail of another type that has not been encoded yet
	var detail StepError
	if app, ok := errors.AsType[*temporal.ApplicationError](err); ok && app.HasDetails() && app.Details(&detail) == nil && detail.Reason != "" {
		return &detail
	}
	return nil
}
