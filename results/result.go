package results

import (
	"encoding/json"
	"time"
)

// Result is result.json. It exists only for a completed job.
type Result struct {
	Format      int             `json:"format"`
	WorkID      string          `json:"work_id"`
	Pipeline    string          `json:"pipeline"`
	Key         json.RawMessage `json:"key"`
	InputDigest string          `json:"input_digest"`
	// EventType is the detail-type of the EventBridge event that started the job, if one did.
	EventType string `json:"event_type,omitempty"`
	// Priority and Tenant are absent if the pipeline gave the job none.
	Priority int    `json:"priority,omitzero"`
	Tenant   string `json:"tenant,omitempty"`
	// Input is absent when the key and the input together exceed 4 KiB.
	Input  json.RawMessage    `json:"input,omitempty"`
	Output json.RawMessage    `json:"output"`
	Steps  map[string]Summary `json:"steps"`
	// Usage is nil for a job that used no model.
	Usage *Usage `json:"usage,omitempty"`
	// WorkflowType and TaskQueue are set for a workflow that is written with package workflows.
	WorkflowType string `json:"workflow_type,omitempty"`
	TaskQueue    string `json:"task_queue,omitempty"`
	// Redacted is set when a secret was replaced in the value of the pipeline's `output`.
	Redacted bool `json:"redacted,omitzero"`
	// Revision counts the reruns that replaced the first result.
	Revision int    `json:"revision,omitzero"`
	Run      string `json:"run"`
	// Receive is the delivery that started the run. A rerun has none.
	Receive     *Receive  `json:"receive,omitempty"`
	CompletedAt time.Time `json:"completed_at"`
}

// Summary is a step's entry in result.json.
type Summary struct {
	Status     Status  `json:"status"`
	Generation int     `json:"generation"`
	Attempt    Attempt `json:"attempt"`
	// Definition is the digest of the step's definition when it ran.
	Definition string `json:"definition"`
	Model      string `json:"model,omitempty"`
	// Alternative is the position in the step's `fallback`, from 1, of the call that closed it. It is 0 for the step's own.
	Alternative int `json:"alternative,omitzero"`
	// Redacted is set when a secret was replaced in the step's output.
	Redacted bool     `json:"redacted,omitzero"`
	Failure  *Failure `json:"failure,omitempty"`
}

// Status is how a generation of a step closed.
type Status string

// Later steps read the output of the first three. The others close the generation without an output.
const (
	StatusOK      Status = "ok"
	StatusSkipped Status = "skipped" // `when` was false
	StatusWaived  Status = "waived"  // an optional step failed

	StatusRejected Status = "rejected" // the output did not pass `expect` or its schema
	StatusFailed   Status = "failed"
	StatusDeclined Status = "declined" // a call under `unknown: fail` had no effect, and is retried
)

// Accepted reports whether later steps may read the output.
func (s Status) Accepted() bool { return s == StatusOK || s == StatusSkipped || s == StatusWaived }

// Attempt is one execution of a step or an undo, timed by its worker's clock.
type Attempt struct {
	// ID is the same in every record about this attempt.
	ID string `json:"id"`
	// Number counts a step's calls from 1. It is 0 if nothing was called.
	Number int       `json:"number,omitzero"`
	Worker string    `json:"worker,omitempty"`
	Start  time.Time `json:"start,omitzero"`
	// End is zero if the attempt never reported its end.
	End time.Time `json:"end,omitzero"`
}

// Receive is one delivery of a message.
type Receive struct {
	Queue string `json:"queue"`
	// MessageID is the message's first ID. A redrive gives it a new SQSID.
	MessageID string `json:"message_id"`
	SQSID     string `json:"sqs_id"`
	// Count is the message's ApproximateReceiveCount.
	Count int `json:"count"`
	// Receipt is a digest of the receipt handle.
	Receipt string    `json:"receipt"`
	SentAt  time.Time `json:"sent_at"`
	At      time.Time `json:"at"`
}
