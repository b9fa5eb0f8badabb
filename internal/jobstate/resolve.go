package jobstate

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/results"
)

// resolveWorker is the Attempt.Worker of the records that an operator writes.
const resolveWorker = "sqsflow resolve"

func newResolveAttempt(path StepPath, now time.Time) results.Attempt {
	return results.Attempt{ID: "resolve/" + path.UndoKey(), Worker: resolveWorker, Start: now, End: now}
}

// isResolved reports whether an operator stored o. It then stands for the step's call, whatever that call's input was.
func (o *Outcome) isResolved() bool { return o.Attempt.Worker == resolveWorker }

// PlanResolve returns the pending undos of step and of the paths nested in it, and the writes that record them as done by an operator.
// After a terminate those also begin the rollback, so that no later run reuses the outputs of the reversed calls.
func (j *JobState) PlanResolve(r RunRequest, step string, now time.Time) (resolved []StepPath, writes []Write) {
	resolved = slices.DeleteFunc(j.listReversibleCalls(), func(call StepPath) bool { return !call.IsWithin(step) })
	if len(resolved) == 0 || len(j.findPendingUndos(r)) == 0 {
		return nil, nil
	}
	_, writes = j.PlanRollback(now)
	for _, path := range resolved {
		writes = append(writes, StepState{Path: path}.ResolveUndo(newResolveAttempt(path, now), UndoDone)...)
	}
	return resolved, writes
}

// ListUndosDue returns the undos that the job's next run would begin with.
func (j *JobState) ListUndosDue(r RunRequest) []PendingUndo { return j.findPendingUndos(r) }

// ListUnconfirmedCalls returns the latest call of step, and of each path nested in it, unless the listing
// shows that its outcome is known. An empty r.Digest matches any input. CanResolve decides from their records.
func (j *JobState) ListUnconfirmedCalls(r RunRequest, step string) (calls []StepPath) {
	latest := map[string]StepPath{}
	for _, path := range slices.Concat(slices.Collect(maps.Keys(j.Records)), j.listWonPivots()) {
		_, label := path.split()
		isCall := j.mayHaveEffect(path) || j.Has(path, RecordClaimed) || j.Has(path, RecordUnconfirmed) || j.Has(path, RecordOutcome)
		if !isCall || label == undoLabel || r.Digest != "" && !path.HasDigest(r.Digest) || !path.IsWithin(step) {
			continue
		}
		key := path.Digest + "/" + path.Name()
		if other, ok := latest[key]; !ok || slices.Compare(j.rankCall(path), j.rankCall(other)) > 0 {
			latest[key] = path
		}
	}
	for _, path := range latest {
		isOpen := !j.Has(path, RecordOutcome) && !j.Has(path, RecordInvalidated) && !j.Has(path.TopLevel(), RecordRetired)
		if (isOpen || j.mayHaveEffect(path)) && !j.IsCommitted(path) {
			calls = append(calls, path)
		}
	}
	slices.SortFunc(calls, comparePaths)
	return calls
}

// mayHaveEffect reports whether path is a call whose effect the job tracks: one with an undo, or a pivot that has won.
func (j *JobState) mayHaveEffect(path StepPath) bool {
	return j.Has(path, RecordStarted) || j.isWonPivot(path) && !j.Has(path, RecordRetired)
}

func (j *JobState) isWonPivot(path StepPath) bool { return slices.Contains(j.listWonPivots(), path) }

// rankCall orders the calls that share a Name by their generations, outermost first.
// One with a tracked effect outranks the records that an interrupted resolve has left above it.
func (j *JobState) rankCall(path StepPath) []int {
	rank := []int{0}
	if j.mayHaveEffect(path) {
		rank[0] = 1
	}
	for _, ancestor := range slices.Backward(path.Ancestors()) {
		rank = append(rank, ancestor.Generation)
	}
	return rank
}

// CanResolve reports whether an operator may say what became of s, one of ListUnconfirmedCalls. output is nil for a call that had no effect.
func (j *JobState) CanResolve(s StepState, output json.RawMessage) bool {
	switch {
	case s.Started != nil:
		return s.keepsEffect() && (s.Outcome == nil || !s.Outcome.Status.Accepted())
	case s.Outcome == nil:
		return true
	}
	return output != nil && s.Outcome.Status == results.StatusRejected // a pivot, which gets no second call
}

// PlanResolveCalls returns the writes that give calls an output or, if that is nil, record that they had no effect.
// Their order is such that a run may start after any prefix of them. It adds the void of a pivot to j.
func (j *JobState) PlanResolveCalls(calls []StepState, output json.RawMessage, now time.Time) (writes []Write) {
	if slices.ContainsFunc(calls, func(s StepState) bool { return s.Started != nil }) {
		_, writes = j.PlanRollback(now) // a terminated run has not begun it
	}
	latest := j.indexLatestGenerations()
	for _, s := range calls {
		attempt := newResolveAttempt(s.Path, now)
		switch {
		case s.Started != nil:
			writes = append(writes, s.planResolvedGeneration(s.Path.WithGeneration(latest[s.Path.WithGeneration(0)]+1), output, attempt)...)
		case output == nil && j.isWonPivot(s.Path):
			// As in a run whose pivot fails without effect, the pivot is void and the rollback begins.
			writes = append(writes, Write{s.Path.Key(RecordSettled), &Settled{Attempt: attempt}}, s.newResolvedOutcome(s.Path, nil, attempt))
			j.AddKey(s.Path.Key(RecordSettled))
			_, rollback := j.PlanRollback(now)
			writes = append(writes, rollback...)
		case s.Outcome != nil:
			writes = append(writes, s.newResolvedOutcome(s.Path.Next(), output, attempt), Write{s.Path.Key(RecordRetired), &Retired{Why: "resolve", At: now}})
		default:
			writes = append(writes, s.newResolvedOutcome(s.Path, output, attempt))
		}
	}
	return writes
}

// planResolvedGeneration resolves a call that has an undo. Its own generation may be closed, so next takes the call
// over, from the moment that it has a started record. The job's next run copies an output from there, with its undo.
func (s StepState) planResolvedGeneration(next StepPath, output json.RawMessage, attempt results.Attempt) (writes []Write) {
	settled := &Settled{EffectKept: output != nil, Attempt: attempt}
	if output != nil || s.Settled != nil {
		if path, recordType := next.FindRollbackRecord(); path == next {
			writes = []Write{{next.Key(recordType), &Retired{Why: "resolve", At: attempt.End}}}
		}
		started := *s.Started
		started.Attempt, started.InheritedKey = attempt, s.UndoingKey()
		writes = append(writes, Write{next.Key(RecordSettled), settled}, s.newResolvedOutcome(next, output, attempt), Write{next.Key(RecordStarted), &started})
	}
	if s.Settled == nil {
		writes = append(writes, Write{s.Path.Key(RecordSettled), settled})
	}
	return writes
}

// newResolvedOutcome has no Needs, so that a rollback of the steps before it does not repeat the call.
func (s StepState) newResolvedOutcome(path StepPath, output json.RawMessage, attempt results.Attempt) Write {
	outcome := &Outcome{Status: results.StatusOK, Generation: path.Generation, Attempt: attempt, Output: output}
	outcome.Alternative = cmp.Or(s.Alternative, &Alternative{}).Index
	if output == nil {
		outcome.Status, outcome.NoEffect, outcome.Output = results.StatusDeclined, true, json.RawMessage("null")
		outcome.Failure = &results.Failure{Reason: results.ReasonUnknownOutcome, Step: path.Step, Detail: "an operator found that the call had no effect"}
	}
	return Write{path.Key(RecordOutcome), outcome}
}
