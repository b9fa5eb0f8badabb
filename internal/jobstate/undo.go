package jobstate

import (
	"cmp"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// UndoRequest describes an attempt of an undo.
type UndoRequest struct {
	Now time.Time
	// RollbackAt is when the step was retired for its undo, or else when the undo was scheduled. It matters only if the step has no outcome.
	RollbackAt time.Time
	// Heartbeat is used for a started record that has none.
	Heartbeat   time.Duration
	FailUnknown bool
}

// NextUndoTransition decides whether the undo of s is called. Reuse means that none is pending.
// Under `unknown: fail` the call must also be claimed, by the transitions of s.Path.WithUndo().
func (s StepState) NextUndoTransition(r UndoRequest) Transition {
	if s.Started == nil || s.Settled != nil {
		return Transition{Kind: Reuse}
	}
	// A call that was aborted, or that never reported its end, gets one heartbeat timeout to stop.
	openUntil := r.RollbackAt.Add(cmp.Or(s.Started.Heartbeat, r.Heartbeat))
	if s.Outcome != nil {
		openUntil = s.Outcome.OpenUntil
	}
	switch {
	case r.Now.Before(openUntil):
		f := failure.New(failure.ReasonWaiting, "the step's call gave no response and may still be executing")
		f.RetryAfter = openUntil.Sub(r.Now)
		return refuse(f)
	case r.FailUnknown && s.Doubted != nil:
		return refuseUnknownOutcome()
	}
	return Transition{Kind: Call, IdempotencyKey: s.Path.UndoKey()}
}

// UndoingKey is the idempotency key of the call that the undo reverses.
func (s StepState) UndoingKey() string { return s.idempotencyKey(Request{}) }

// UndoResult is how an undo ended, other than by failing.
type UndoResult string

// The results of an undo. Their values are stored in histories.
const (
	UndoDone     UndoResult = ""
	UndoSkipped  UndoResult = "skipped"  // its `when` was false
	UndoDeferred UndoResult = "deferred" // see CanDeferUndo
)

// ResolveUndo returns the write that ends the pending undo of s.
func (s StepState) ResolveUndo(attempt results.Attempt, result UndoResult) []Write {
	if s.Settled != nil || result == UndoDeferred {
		return nil
	}
	return []Write{{s.Path.Key(RecordSettled), &Settled{Undone: result == UndoDone, EffectKept: result == UndoSkipped, Attempt: attempt}}}
}

// CanDeferUndo reports whether a retry of the job may go on although this undo failed with f. That is so if the step
// has no output for the undo to read: the undo stays pending, and the retry repeats the call under the same key to get one.
func (s StepState) CanDeferUndo(f *failure.Error) bool {
	hasOutput := s.Outcome != nil && string(s.Outcome.Output) != "null"
	refused := f.Reason == results.ReasonRefused || f.Reason == results.ReasonExpression
	return !hasOutput && refused && f.Effect == failure.EffectNone
}
