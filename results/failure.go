package results

// Failure is why a step or a job failed.
type Failure struct {
	// Reason is one of the Reason constants.
	Reason string `json:"reason"`
	// Detail is one sentence, with secrets redacted.
	Detail string `json:"detail"`
	Step   string `json:"step,omitempty"`
	// Systemic is set when the cause lies outside the job, so that other jobs would fail too.
	Systemic bool `json:"systemic,omitempty"`
}

// The reasons for which a pipeline's job fails.
const (
	ReasonRefused          = "refused"           // the downstream returned a non-retryable error
	ReasonUnauthorized     = "unauthorized"      // 401 or 403
	ReasonNoQuota          = "no_quota"          // the account has no credit or quota
	ReasonExhausted        = "retries_exhausted" // every attempt failed
	ReasonRejected         = "rejected"          // outputs did not pass `expect` or their schema
	ReasonTruncated        = "truncated"         // a model's response reached its token limit
	ReasonExpression       = "expression"        // an expression could not be evaluated
	ReasonTooLarge         = "too_large"         // a value exceeded a limit
	ReasonUnknownOutcome   = "unknown_outcome"   // a call that must not be repeated may have taken effect
	ReasonPollFailed       = "poll_failed"       // `fail_when` was true
	ReasonPollTimeout      = "poll_timeout"      // `until` was false when `for` expired
	ReasonMaxIterations    = "max_iterations"    // `until` was false after the last iteration of a `repeat`
	ReasonSignalTimeout    = "signal_timeout"    // no signal was accepted in time
	ReasonDeadlineExceeded = "deadline_exceeded" // the job's `deadline` passed
	ReasonBudgetExceeded   = "budget_exceeded"   // the job has used more than its pipeline's `budget`
	ReasonSuperseded       = "superseded"        // a job with a higher `singleton` version has started
	ReasonWorkerCrashed    = "worker_crashed"    // the job's worker died while it ran in isolation
	ReasonConfigChanged    = "config_changed"    // the config no longer matches the run's plan
	ReasonConflict         = "conflict"          // the work ID has a result or an effect for another input
	ReasonCanceled         = "canceled"
	ReasonInterrupted      = "interrupted" // part of the run was ended externally
	ReasonUndoFailed       = "undo_failed"
	ReasonUndoOwed         = "undo_owed" // the run was terminated with undos pending
)
