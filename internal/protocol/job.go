package protocol

import (
	"encoding/json"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

// JobRef names the job, and the revision of its result, that a job-level activity is about.
type JobRef struct {
	jobstate.Job
	// Revision is above 0 for a rerun that replaces a result.
	Revision int `json:"revision,omitzero"`
	// Decision numbers the choice between commit and rollback. It is nil if nothing can be undone.
	Decision *int `json:"decision,omitempty"`
}

// BeginInput is the input of BeginActivity.
type BeginInput struct {
	JobRef
	AfterTerminate bool `json:"after_terminate,omitzero"`
	ResumeCanceled bool `json:"resume_canceled,omitzero"`
}

// NewBeginInput returns the BeginInput of the run that s starts.
func (s Start) NewBeginInput() BeginInput {
	s.Job.Input = nil
	return BeginInput{Job: s.Job, Revision: s.Revision, AfterTerminate: !s.NotBefore.IsZero(), ResumeCanceled: s.ResumeCanceled}
}

// RollbackInput is the input of RollbackActivity.
type RollbackInput struct {
	JobRef
	// KeepEffects is set if every step succeeded, and only the pipeline's `output` failed.
	KeepEffects bool `json:"keep_effects,omitzero"`
	// Called has the steps with an undo that the run knows to have succeeded.
	Called []jobstate.StepPath `json:"called,omitempty"`
	// Restore is sent after the activity has reported MissingRecords.
	Restore []jobstate.FinishedStep `json:"restore,omitempty"`
}

// JobStatus is the result of BeginActivity and RollbackActivity.
type JobStatus struct {
	Run string `json:"run"`
	// Result is set if the job has completed, and then RunPlan is empty.
	Result *JobResult `json:"done,omitempty"`
	jobstate.RunPlan
	// QuickSteps has the steps, or the functions of a Go workflow, that this worker has recently seen finish quickly.
	QuickSteps []string `json:"quick,omitempty"`
	// MissingRecords has those of RollbackInput.Called that the store has no record of.
	MissingRecords []jobstate.StepPath `json:"missing,omitempty"`
	ListedAt       time.Time           `json:"listed_at"`
}

// JobResult is what a completed job's workflow returns.
type JobResult struct {
	// URL is where result.json is.
	URL string `json:"result"`
	// Output is absent when it is large. A workflow that is written in Go gets all of it, unless it has just sent it.
	Output   json.RawMessage `json:"output,omitempty"`
	Revision int             `json:"revision,omitzero"`
}

// CommitInput is the input of CommitActivity.
type CommitInput struct {
	JobRef
	Run     string                     `json:"run"`
	Receive *results.Receive           `json:"receive,omitempty"`
	Steps   map[string]results.Summary `json:"steps"`
	Values  Values                     `json:"values"`
	// Output is set by a workflow that is written in Go. ListSteps is set if it has continued as new, so that Steps is incomplete.
	Output    json.RawMessage      `json:"output,omitempty"`
	ListSteps bool                 `json:"list_steps,omitzero"`
	Pinned    jobstate.Generations `json:"pinned,omitempty"`
	// LastStep gives the output of a pipeline with no `output`. The config may have another last step by now.
	LastStep string `json:"last"`
	// HasUsage is jobstate.RunPlan.HasUsage.
	HasUsage bool `json:"has_usage,omitzero"`
}

// RecordFailureInput is the input of CloseActivity.
type RecordFailureInput struct {
	jobstate.Job
	Run     string           `json:"run"`
	Receive *results.Receive `json:"receive,omitempty"`
	Failure results.Failure  `json:"failure"`
	// CancelRequested is set if a user canceled the run, even if it then failed for another reason.
	CancelRequested bool `json:"cancel_requested,omitzero"`
}
