package jobstate

import (
	"encoding/json"
	"time"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/results"
)

// The JSON of the types in this file is stored in users' buckets. It may only gain fields.

// RecordType names one of the objects that a StepPath can hold.
type RecordType string

// The record types.
const (
	RecordOutcome     RecordType = "outcome"     // closes the generation
	RecordItems       RecordType = "items"       // the list of an each step
	RecordClaimed     RecordType = "claimed"     // precedes a call that must not be repeated
	RecordStarted     RecordType = "started"     // precedes a call that has an undo
	RecordUnconfirmed RecordType = "unconfirmed" // follows a failed call that may have taken effect
	RecordSettled     RecordType = "settled"     // no undo is pending any more
	RecordDoubted     RecordType = "doubted"     // an undo's unknown outcome, from before undos were claimed
	RecordRetired     RecordType = "retired"     // later runs begin above this generation
	RecordInvalidated RecordType = "invalidated" // later runs skip this generation, but keep the paths nested in it
	RecordAlternative RecordType = "alternative" // precedes a call of a step with `fallback`
)

// Record is the content of a write-once object.
type Record interface{ isRecord() }

// Write is a conditional put. A list of writes is applied in order, up to the first whose key exists.
type Write struct {
	Key    string
	Record Record
}

// Outcome closes a generation. Outputs and failures share one key, so a late
// output cannot be stored in a generation that was closed without one.
type Outcome struct {
	results.Summary
	Run string `json:"run"`
	// Needs has the generation of each step that this one needs, directly or not.
	Needs Generations `json:"needs,omitempty"`
	// OpenUntil is set if an abandoned call of this generation may still be executing. Its undo waits until then.
	OpenUntil time.Time `json:"open_until,omitzero"`
	// NoEffect is set if a pivot or a step with `fallback` failed, and no call of this generation had an effect.
	NoEffect bool     `json:"no_effect,omitzero"`
	Function Function `json:"function,omitzero"`
	Cache    CacheUse `json:"cache,omitzero"`
	// Link, if set, is stored in place of Output. An outcome that was read has both.
	Link *Link `json:"-"`
	// Output must stay the last field, so that a preview need not read all of it.
	Output json.RawMessage `json:"output"`
}

// Function describes a step of a workflow that is written in Go, which has no plan to consult.
type Function struct {
	// Name is the function's activity type.
	Name string `json:"name"`
	// Sequence is the order in which the job started its steps, from 1.
	Sequence int `json:"sequence"`
	// InputDigest takes the role of a pipeline step's needs.
	InputDigest string `json:"input_digest,omitempty"`
	// Undo is the protocol.Action of its undo, if it has one.
	Undo json.RawMessage `json:"undo,omitempty"`
}

// Argument is a workflow's argument that is too large for history. It is stored as plain JSON, for any language to read.
type Argument struct{ json.RawMessage }

// Items is the list of an each step, stored before its first item runs.
type Items struct {
	Needs Generations `json:"needs,omitempty"`
	// Items has one entry per call: an item, or a batch of them.
	Items json.RawMessage `json:"items"`
	// Link, if set, is stored in place of Items.
	Link *Link `json:"-"`
}

// AttemptRecord is the content of the claimed, unconfirmed and doubted records.
type AttemptRecord struct{ results.Attempt }

// Started has what an undo needs, so that any later run can execute it.
type Started struct {
	Attempt results.Attempt `json:"attempt"`
	Input   *Input          `json:"input,omitempty"`
	// Earlier has the generation of each step that this one could read.
	Earlier Generations `json:"earlier,omitempty"`
	// Heartbeat is the heartbeat timeout of the call.
	Heartbeat time.Duration `json:"heartbeat,omitzero"`
	Function  Function      `json:"function,omitzero"`
	// InheritedKey is the idempotency key of an earlier generation whose effect this one took over.
	InheritedKey string `json:"inherited_key,omitempty"`
	// Alternative selects the undo of a step with `fallback`.
	Alternative int `json:"alternative,omitzero"`
}

// Alternative assigns a generation to one of the alternatives of a step with `fallback`.
type Alternative struct {
	// Index is 0 for the step's own call, and counts those in `fallback` from 1.
	Index int `json:"index"`
}

// Settled is how a pending undo was resolved.
type Settled struct {
	Undone bool `json:"undone"`
	// EffectKept is set when the call may have taken effect and was not undone. The next generation takes it over.
	EffectKept bool            `json:"effect_kept,omitzero"`
	Attempt    results.Attempt `json:"attempt"`
}

// Retired is why a generation was retired or invalidated: "undo" or "rerun".
type Retired struct {
	Why string    `json:"why"`
	At  time.Time `json:"at"`
}

// Decision is a saga's choice between commit and rollback. Both write the same key, so only one happens.
type Decision struct {
	// Commit is the result to publish, or nil for a rollback.
	Commit *results.Result `json:"commit"`
	// Pivot is set if a pivot's call was first. The commit or the rollback then takes the next number.
	Pivot *StepPath `json:"pivot,omitempty"`
	// Link, if set, is stored in place of Commit's output.
	Link *Link `json:"-"`
}

// Timestamp is the content of a record whose key says everything else.
type Timestamp struct {
	At time.Time `json:"at"`
}

// InlineBytes is the size up to which a value travels through Temporal.
const InlineBytes = 4 << 10

// Input is a job's key and input.
type Input struct {
	Key   json.RawMessage `json:"key"`
	Input json.RawMessage `json:"input"`
}

// Job identifies what a run works on.
type Job struct {
	Pipeline string `json:"pipeline"`
	WorkID   string `json:"work_id"`
	Digest   string `json:"digest"`
	// Location is the results location that owns the run. A format 1 run has none.
	Location string `json:"location,omitempty"`
	// WorkflowType and TaskQueue are set for a workflow that is written in Go.
	WorkflowType string `json:"workflow_type,omitempty"`
	TaskQueue    string `json:"task_queue,omitempty"`
	// EventType is the type of the event that the input came in, if any. It is outside Digest.
	EventType string `json:"event_type,omitempty"`
	fairqueue.Class
	// Input is nil when it is stored at InputKey.
	Input *Input `json:"input,omitempty"`
}

// EventKind is the type of an Event.
type EventKind string

// Events about messages have Receive; events about attempts have Path and Attempt.
const (
	EventReceive       EventKind = "receive"        // a delivery that joined a run or found one
	EventLeaseLapsed   EventKind = "lease_lapsed"   // the message's lease expired while it was held
	EventDeleteRefused EventKind = "delete_refused" // SQS refused a delete
	EventDeadLetter    EventKind = "dead_letter"

	EventFailed    EventKind = "failed"    // the downstream returned an error
	EventAbandoned EventKind = "abandoned" // the call was aborted before its response
	EventLate      EventKind = "late"      // the attempt finished after another's outcome was stored
	EventLost      EventKind = "lost"      // the attempt never reported its end

	EventTaskLost  EventKind = "task_lost" // a workflow task did not complete, so its local activities may have run twice
	EventRunFailed EventKind = "run_failed"
)

// Event is evidence of something unusual. No transition depends on it.
type Event struct {
	Kind    EventKind        `json:"kind"`
	At      time.Time        `json:"at"`
	Run     string           `json:"run,omitempty"`
	Receive *results.Receive `json:"receive,omitempty"`
	Path    *StepPath        `json:"slot,omitempty"`
	// Undo is set for an attempt of the path's undo.
	Undo    bool             `json:"undo,omitempty"`
	Attempt *results.Attempt `json:"attempt,omitempty"`
	Failure *results.Failure `json:"failure,omitempty"`
	Detail  string           `json:"detail,omitempty"`
	// Job is set for EventRunFailed, so that the job can be rerun without its message.
	Job *Job `json:"job,omitempty"`
}

func (*Outcome) isRecord()       {}
func (*Alternative) isRecord()   {}
func (*Argument) isRecord()      {}
func (*Items) isRecord()         {}
func (*AttemptRecord) isRecord() {}
func (*Started) isRecord()       {}
func (*Settled) isRecord()       {}
func (*Retired) isRecord()       {}
func (*Decision) isRecord()      {}
func (*Timestamp) isRecord()     {}
func (*Input) isRecord()         {}
func (*Event) isRecord()         {}
