package protocol

import "time"

// WaitKind is what a step waits for. It is empty for a step that makes a call.
type WaitKind string

// The kinds of wait.
const (
	WaitSleep  WaitKind = "sleep"
	WaitSignal WaitKind = "signal"
)

// WaitProgress is the workflow's part of a Call to a step that waits.
type WaitProgress struct {
	// Now is the workflow's clock, which its timers use.
	Now time.Time `json:"now"`
	// Until is set once the wait has begun.
	Until time.Time `json:"until,omitzero"`
	// IsDue is set once the timer for Until has fired.
	IsDue bool `json:"due,omitzero"`
	// MustQueryJob is set if a child workflow waits for a signal. The job's own workflow may then have one that is not stored yet.
	MustQueryJob bool `json:"query_job,omitzero"`
}
