// Package explain reports what happened to one job, from its records in the
// results store and the histories that Temporal retains.
package explain

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/results"
)

// The states of a run, in addition to those of package jobs.
const (
	// Unknown is a run with no record of how it closed.
	Unknown jobs.State = "unknown"
	// Continued is a run that continued as new.
	Continued jobs.State = "continued"
)

// History is the availability of the job's Temporal history.
type History string

// The values of History.
const (
	HistoryRead        History = "read"
	HistoryExpired     History = "expired"
	HistoryUnavailable History = "unavailable"
)

// Report is everything that is known about a job. Its lists are in chronological order.
type Report struct {
	WorkID   string     `json:"work_id"`
	Pipeline string     `json:"pipeline,omitempty"`
	State    jobs.State `json:"state"`
	// StaysCanceled is set if a re-send does not restart the job.
	StaysCanceled bool   `json:"stays_canceled,omitzero"`
	Counts        Counts `json:"counts"`
	OverlapReport
	Result            *Result           `json:"result"`
	Replaced          []Result          `json:"replaced"`
	Steps             []Step            `json:"steps"`
	PendingUndos      []PendingUndo     `json:"undos_owed"`
	Messages          []Message         `json:"messages"`
	Receives          []Receive         `json:"receives"`
	Runs              []Run             `json:"runs"`
	Attempts          []Attempt         `json:"attempts"`
	PendingActivities []PendingActivity `json:"pending"`
	Polls             []Poll            `json:"polls"`
	StuckTasks        []StuckTask       `json:"stuck_tasks"`
	Events            []Event           `json:"events"`
	Records           []Records         `json:"records"`
	History           History           `json:"history"`
	// Usage is nil for a job that called no model.
	Usage *results.Usage `json:"usage,omitempty"`
	// NextCommands is empty unless the job's last run failed.
	NextCommands []NextCommand `json:"next_commands"`
	// Notes state the report's limitations.
	Notes []string `json:"notes"`
	UI    string   `json:"ui,omitempty"`
}

// Counts separates the quantities that a queue's depth conflates.
type Counts struct {
	Messages int `json:"messages"`
	Receives int `json:"receives"`
	Runs     int `json:"runs"`
	// Attempts includes those of items and of undos.
	Attempts        int `json:"attempts"`
	AcceptedResults int `json:"accepted_results"`
}

// Message is one send, including its redrives.
type Message struct {
	ID       string    `json:"id"`
	Queue    string    `json:"queue,omitempty"`
	SentAt   time.Time `json:"sent_at,omitzero"`
	Receives int       `json:"receives"`
	// Unrecorded is the number of receives that ApproximateReceiveCount includes and no record does.
	Unrecorded int `json:"unrecorded_receives,omitzero"`
}

// Receive is one delivery of a message.
type Receive struct {
	results.Receive
	// StartedRun is the run that this delivery started, if it started one.
	StartedRun string `json:"started_run,omitempty"`
}

// Run is one workflow execution of the job.
type Run struct {
	ID    string     `json:"id"`
	State jobs.State `json:"state"`
	// StartedAt is known only from Temporal.
	StartedAt time.Time        `json:"started_at,omitzero"`
	ClosedAt  time.Time        `json:"closed_at,omitzero"`
	Failure   *results.Failure `json:"failure,omitempty"`
	UI        string           `json:"ui,omitempty"`
}

// AttemptStatus is how an attempt ended.
type AttemptStatus string

// The statuses of an attempt. If its records disagree, statusPrecedence decides.
const (
	Lost      AttemptStatus = "lost"
	Running   AttemptStatus = "running"
	Failed    AttemptStatus = "failed"
	Declined  AttemptStatus = "declined"
	Rejected  AttemptStatus = "rejected"
	Late      AttemptStatus = "late"
	Accepted  AttemptStatus = "accepted"
	Undone    AttemptStatus = "undone"
	Abandoned AttemptStatus = "abandoned"
)

// Attempt is one call of a step, an item or an undo.
type Attempt struct {
	results.Attempt
	// Step has no indexes. Name has them, and is set only inside a block or a repeat.
	Step  string `json:"step"`
	Name  string `json:"name,omitempty"`
	Index *int   `json:"index,omitempty"`
	// Alternative is a position in the step's `fallback`, from 1.
	Alternative int           `json:"alternative,omitzero"`
	Undo        bool          `json:"undo,omitzero"`
	Generation  int           `json:"generation"`
	Run         string        `json:"run,omitempty"`
	Status      AttemptStatus `json:"ending"`
	Model       string        `json:"model,omitempty"`
	Detail      string        `json:"detail,omitempty"`
	// Output is a prefix of a rejected output, and Stored is the URL of the full output.
	Output    string `json:"output,omitempty"`
	OutputURL string `json:"stored,omitempty"`
	// MissedAt is when the next attempt detected that this one had not reported its end.
	MissedAt time.Time `json:"missed_at,omitzero"`

	// isPlainActivity is set for an activity of a user's workflow that is not a step, and so has no records.
	isPlainActivity bool
}

// sortTime is the attempt's start or, if that was not recorded, MissedAt.
func (a Attempt) sortTime() time.Time { return cmp.Or(a.Start, a.MissedAt) }

// stepName identifies the step or item whose attempts must not overlap.
func (a Attempt) stepName() string {
	if a.Name == "" && a.Index != nil {
		return fmt.Sprintf("%s[%d]", a.Step, *a.Index)
	}
	return cmp.Or(a.Name, a.Step)
}

func (a Attempt) actionName() string {
	if a.Undo {
		return "undo " + a.stepName()
	}
	return a.stepName()
}

// String returns a label such as "notes[3] g1 #2".
func (a Attempt) String() string {
	name := a.actionName()
	if a.Alternative > 0 {
		name += fmt.Sprintf(" fallback %d", a.Alternative)
	} else if a.Generation > 0 {
		name += fmt.Sprintf(" g%d", a.Generation)
	}
	if a.Number > 0 {
		name += fmt.Sprintf(" #%d", a.Number)
	}
	return name
}

func (a Attempt) hasInterval() bool { return !a.Start.IsZero() && !a.End.IsZero() }

// PendingActivity is an activity that Temporal has scheduled and no worker has started, or a step that sleeps or waits.
type PendingActivity struct {
	Name string `json:"name"`
	// NextAt is the time of the next attempt, during a retry backoff.
	NextAt      time.Time `json:"next_at,omitzero"`
	LastFailure string    `json:"last_failure,omitempty"`
	// Circuit is set while an open circuit blocks the step.
	Circuit *failure.Circuit `json:"circuit,omitempty"`
	// Wait says what a sleep or a wait_for_signal waits for. NextAt is then its end.
	Wait string `json:"wait,omitempty"`
}

// StuckTask is a workflow task that has failed, and that no later attempt has completed. Its run makes no progress.
type StuckTask struct {
	WorkflowID   string    `json:"workflow_id"`
	FailureCount int       `json:"failures"`
	Since        time.Time `json:"since"`
	// Detail is the first failure, since a history omits the later ones.
	Detail string `json:"detail"`
}

// Event is a record that is neither a receive nor an attempt.
type Event struct {
	Kind      jobstate.EventKind `json:"kind"`
	At        time.Time          `json:"at"`
	Run       string             `json:"run,omitempty"`
	MessageID string             `json:"message_id,omitempty"`
	Receipt   string             `json:"receipt,omitempty"`
	// Step and Generation are set for an event from a step record. Step includes the index of an item.
	Step       string `json:"step,omitempty"`
	Generation *int   `json:"generation,omitempty"`
	Reason     string `json:"reason,omitempty"`
	Detail     string `json:"detail,omitempty"`
}

// Result is an accepted result without its input and output.
type Result struct {
	// URL is empty for a result that is only in a history, and for a replaced revision.
	URL         string          `json:"url,omitempty"`
	Key         json.RawMessage `json:"key,omitempty"`
	InputDigest string          `json:"input_digest,omitempty"`
	Models      []string        `json:"models,omitempty"`
	OutputBytes int             `json:"output_bytes"`
	// Redacted is set if a secret was replaced in the value of the pipeline's `output`.
	Redacted    bool      `json:"redacted,omitzero"`
	Revision    int       `json:"revision"`
	Run         string    `json:"run"`
	CompletedAt time.Time `json:"completed_at"`
}

// The statuses of a Step, in addition to those of a stored outcome.
const (
	StatusUnfinished results.Status = "unfinished"
	StatusUndone     results.Status = "undone"
	StatusRetired    results.Status = "retired"
	// StatusEffectKept is a step whose undo was skipped by its `when`.
	StatusEffectKept results.Status = "effect_kept"
)

// Step is a step's status in the result or, without a result, in its latest generation.
type Step struct {
	Name        string         `json:"name"`
	Status      results.Status `json:"status"`
	Generation  int            `json:"generation"`
	Model       string         `json:"model,omitempty"`
	Alternative int            `json:"alternative,omitzero"`
	// Items counts the items or the iterations of a step by the status of their latest generation.
	Items map[results.Status]int `json:"items,omitempty"`
	// CacheHitCount counts the outputs, of the step or of its items, that came from the cache.
	CacheHitCount int `json:"cache_hits,omitzero"`
	// Edited is set when the stored output came from a definition other than the config's.
	Edited bool `json:"edited,omitzero"`
	// Redacted is set if a secret was replaced in the output of the step or of one of its items.
	Redacted bool   `json:"redacted,omitzero"`
	Detail   string `json:"detail,omitempty"`
}

// Records lists the stored records of one generation of a step or item, or of its undo.
type Records struct {
	Step       string                `json:"step"`
	Index      *int                  `json:"index,omitempty"`
	Undo       bool                  `json:"undo,omitzero"`
	Generation int                   `json:"generation"`
	Types      []jobstate.RecordType `json:"types"`
}

// PendingUndo is a step that may have taken effect, and whose undo must run before the job is retried.
type PendingUndo struct {
	Step       string `json:"step"`
	Generation int    `json:"generation"`
}
