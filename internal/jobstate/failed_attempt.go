package jobstate

import (
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// FailedAttempt is an attempt that ended in an error after NextTransition allowed its call.
type FailedAttempt struct {
	// Failure is retryable if another attempt follows.
	Failure *failure.Error
	// OtherCallUnknown is set if another attempt of this run may have taken effect under the same key.
	OtherCallUnknown bool
	// Outcome has what is stored of the call if the generation closes: its output, model and OpenUntil.
	Outcome Outcome
}

// FinishAttempt decides what a failed attempt writes. Closing the generation gives the next
// call a new idempotency key, so it stays open while an effect under this key may remain.
//
// Once the outcome is stored, the caller asks again with it. Only if no other attempt
// can have begun a call by then does a failure without effect resolve the step's undo, or void its pivot.
// An effect that the generation took over from an earlier one stays pending.
func (s StepState) FinishAttempt(r Request, a FailedAttempt) Transition {
	f := a.Failure
	hasOtherCall := a.OtherCallUnknown || s.Unconfirmed != nil
	if r.FailUnknown { // the claim names the generation's only call
		hasOtherCall = s.Claimed != nil && s.Claimed.ID != r.Attempt.ID
	}
	noEffect := f.Effect == failure.EffectNone && !hasOtherCall
	a.Outcome.NoEffect = r.NoSideEffects || (r.IsPivot || r.HasFallback) && noEffect && !r.FollowsRejection
	t := refuse(r.summarizeFailure(f, a.Outcome.NoEffect))
	switch {
	case s.Outcome != nil && s.Outcome.Attempt.ID != r.Attempt.ID:
		if other := s.NextTransition(r); other.Kind != NextGeneration {
			return other
		}
		return refuse(r.summarizeFailure(f, false))
	case s.findAlternative(r) != r.Alternative:
		return refuse(r.summarizeFailure(f, false))
	case f.Classify() == failure.Rejected:
		a.Outcome.Status = results.StatusRejected
	case f.IsRetryable() && r.FailUnknown && noEffect:
		a.Outcome.Status = results.StatusDeclined
	case !f.IsRetryable() && (r.HasUndo || a.Outcome.NoEffect || r.FailUnknown && noEffect || !r.FailUnknown && !r.IsPivot && needsNewKey(f, noEffect)):
		a.Outcome.Status = results.StatusFailed
	case !noEffect && !r.HasUndo && !r.FailUnknown && s.Unconfirmed == nil:
		t.Writes = []Write{{s.Path.Key(RecordUnconfirmed), &AttemptRecord{r.Attempt}}}
		return t
	default:
		return t
	}
	if s.Outcome == nil {
		a.Outcome.Failure = f.ToPublic()
		stored := s.Accept(r, a.Outcome)
		t.Outcome, t.Writes = stored.Outcome, stored.Writes
	} else if t.Outcome = s.Outcome; (r.HasUndo || r.IsPivot) && noEffect && s.Settled == nil && !s.Previous.keepsEffect() {
		t.Writes = []Write{{s.Path.Key(RecordSettled), &Settled{Attempt: r.Attempt}}}
	}
	return t
}

// needsNewKey reports whether the downstream gave a definite answer that it would replay for the same key.
func needsNewKey(f *failure.Error, noEffect bool) bool {
	isRefusal := f.Reason == results.ReasonRefused || failure.CheckCustomReason(f.Reason) == nil
	return f.Reason == results.ReasonTruncated || f.Reason == results.ReasonPollFailed || isRefusal && noEffect
}

// summarizeFailure returns f with the effect of all the generation's calls, from which the
// workflow decides whether to try the next alternative, and whether a pivot has won.
func (r Request) summarizeFailure(f *failure.Error, noEffect bool) *failure.Error {
	if !r.HasFallback && !r.IsPivot || f.IsRetryable() {
		return f
	}
	summary := *f
	if summary.Effect = failure.EffectUnknown; noEffect {
		summary.Effect = failure.EffectNone
	}
	if r.IsPivot && f.Classify() == failure.Rejected {
		summary.Class = failure.NonRetryable // the workflow repeats a call whose failure is of class Rejected
	}
	return &summary
}

// restoreFailure returns the failure that closed o's generation, as FinishAttempt reported it.
func (o *Outcome) restoreFailure(r Request) *failure.Error {
	return r.summarizeFailure(failure.FromPublic(o.Failure), o.NoEffect)
}
