package jobstate

import (
	"cmp"
	"encoding/json"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// StepState is the records under one path. A nil record is absent, or has not been read: the
// conditional put that follows a decision fails if the decision overlooked one.
type StepState struct {
	Path        StepPath
	Outcome     *Outcome
	Items       *Items
	Claimed     *AttemptRecord
	Started     *Started
	Unconfirmed *AttemptRecord
	Settled     *Settled
	Doubted     *AttemptRecord
	Retired     *Retired
	Invalidated *Retired
	Alternative *Alternative
	// IsCommitted is set on a Previous that is part of the result which a rerun replaces.
	IsCommitted bool
	// Previous is the latest earlier generation that has a started record. Only steps with an undo need it.
	Previous *StepState
}

// NewRecord adds an empty record of type t to s and returns it for decoding. It returns nil for an unknown type.
func (s *StepState) NewRecord(t RecordType) Record {
	switch t {
	case RecordOutcome:
		return allocate(&s.Outcome)
	case RecordItems:
		return allocate(&s.Items)
	case RecordClaimed:
		return allocate(&s.Claimed)
	case RecordStarted:
		return allocate(&s.Started)
	case RecordUnconfirmed:
		return allocate(&s.Unconfirmed)
	case RecordSettled:
		return allocate(&s.Settled)
	case RecordDoubted:
		return allocate(&s.Doubted)
	case RecordRetired:
		return allocate(&s.Retired)
	case RecordInvalidated:
		return allocate(&s.Invalidated)
	case RecordAlternative:
		return allocate(&s.Alternative)
	}
	return nil
}

func allocate[T any](field **T) *T {
	*field = new(T)
	return *field
}

// Request describes the attempt that asks for a transition.
type Request struct {
	Run     string
	Attempt results.Attempt
	// Definition is the digest of the step's definition.
	Definition string
	Input      *Input
	Earlier    Generations
	Function   Function
	Heartbeat  time.Duration
	HasUndo    bool
	// FailUnknown is `unknown: fail`. IsRerun lifts it once, for the step that `rerun --from` names.
	FailUnknown, IsRerun bool
	// Waive is the failure of an optional step, if the attempt is to store null for it.
	Waive   *failure.Error
	IsPivot bool
	// HasFallback is set for every alternative of a step with `fallback`, and Alternative is its index.
	HasFallback bool
	Alternative int
	// NoSideEffects lets an alternative be abandoned whatever became of its calls. FollowsRejection
	// is set if an earlier generation of the alternative had an effect, whose output was rejected.
	NoSideEffects, FollowsRejection bool
}

// TransitionKind is what an attempt does next.
type TransitionKind int

// The kinds of transition.
const (
	Call           TransitionKind = iota // apply Writes, then make the call
	Reuse                                // apply Writes, then return Outcome without a call
	NextGeneration                       // read the state of Path, and ask again
	Refuse                               // return Failure
	Switch                               // ask again for Alternative, to which the generation belongs
)

// Transition is the next move of an attempt. If one of its Writes finds its key taken, it is void.
type Transition struct {
	Kind   TransitionKind
	Writes []Write
	Path   StepPath
	// Outcome is what Reuse returns, or what a Refuse stores.
	Outcome *Outcome
	Failure *failure.Error
	// IdempotencyKey is the key of a Call.
	IdempotencyKey string
	// EarlierCallUnknown is set if another run called under this key and stored no outcome.
	EarlierCallUnknown bool
	Alternative        int
}

func refuse(f *failure.Error) Transition { return Transition{Kind: Refuse, Failure: f} }

func refuseUnknownOutcome() Transition {
	return refuse(&failure.Error{
		Reason: results.ReasonUnknownOutcome,
		Detail: "an earlier call may have taken effect, and `unknown: fail` forbids another; check the downstream, then use `sqsflow resolve` or `sqsflow rerun`",
	})
}

// NewRepeatedNameError is the failure of a Go workflow's step whose name another step of the job has.
func NewRepeatedNameError() *failure.Error {
	return failure.New(results.ReasonRefused, "the job already has a step of that name; give each step its own, such as page-3")
}

// NewRolledBackError is the failure of an attempt that outlived its run's rollback.
func NewRolledBackError() *failure.Error {
	return failure.New(results.ReasonInterrupted, "its rollback has begun, as when a run is reset after failing; redrive the job instead")
}

// IsComputedFrom reports whether a value stored with the generations g is valid for a step whose needs are
// now at earlier. Only steps in both are compared, so that editing `needs` does not repeat a finished step.
func (g Generations) IsComputedFrom(earlier Generations) bool {
	for name, generation := range g {
		if current, ok := earlier[name]; ok && current != generation {
			return false
		}
	}
	return true
}

// NextTransition decides whether the attempt reuses an outcome, moves to the next generation, calls or fails.
func (s StepState) NextTransition(r Request) Transition {
	switch o := s.Outcome; {
	case r.Waive != nil && !r.Waive.Classify().IsWaivable():
		return refuse(r.Waive)
	case s.Invalidated != nil:
		return Transition{Kind: NextGeneration, Path: s.Path.Next()}
	case o != nil && o.Run == r.Run && o.Function.Sequence != r.Function.Sequence:
		return refuse(NewRepeatedNameError())
	case o != nil && o.Status.Accepted() && o.Needs.IsComputedFrom(r.Earlier) && (o.Function.InputDigest == r.Function.InputDigest || o.isResolved()):
		return Transition{Kind: Reuse, Outcome: o}
	case o != nil && !o.Status.Accepted() && o.Status != results.StatusDeclined && r.Run != "" && o.Run == r.Run && r.Waive == nil && o.Alternative >= r.Alternative:
		return refuse(o.restoreFailure(r)) // this run's report of it may have been lost
	case o != nil && r.IsPivot && o.Status == results.StatusRejected:
		return refuse(o.restoreFailure(r))
	case o != nil && r.IsPivot && o.Status == results.StatusOK:
		return refuse(&failure.Error{Reason: results.ReasonConfigChanged, Detail: "its input has changed, but it is a pivot that has taken effect and is never repeated"})
	case o != nil, s.Items != nil && !s.Items.Needs.IsComputedFrom(r.Earlier):
		return Transition{Kind: NextGeneration, Path: s.Path.Next()}
	case r.Waive != nil:
		return s.Accept(r, Outcome{Status: results.StatusWaived, Failure: r.Waive.ToPublic()})
	case s.Settled != nil, s.Retired != nil && r.HasUndo:
		return refuse(NewRolledBackError())
	case s.findAlternative(r) != r.Alternative:
		return Transition{Kind: Switch, Alternative: s.findAlternative(r)}
	case r.FailUnknown && s.Claimed != nil && s.Claimed.ID != r.Attempt.ID:
		return refuseUnknownOutcome()
	}

	t := Transition{Kind: Call, IdempotencyKey: s.idempotencyKey(r)}
	if r.HasFallback && s.Alternative == nil {
		t.Writes = []Write{{s.Path.Key(RecordAlternative), &Alternative{r.Alternative}}}
	}
	if r.HasUndo {
		if t = s.startCall(r, t); t.Kind != Call {
			return t
		}
	}
	if r.FailUnknown && s.Claimed == nil {
		t.Writes = append(t.Writes, Write{s.Path.Key(RecordClaimed), &AttemptRecord{r.Attempt}})
	}
	return t
}

// findAlternative returns the alternative that may call in this generation: the one that
// has begun to, or else the one whose effect the generation takes over, or else r's own.
func (s StepState) findAlternative(r Request) int {
	switch {
	case r.HasFallback && s.Alternative != nil:
		return s.Alternative.Index
	case r.HasFallback && s.Previous.keepsEffect():
		return s.Previous.Started.Alternative
	}
	return r.Alternative
}

// idempotencyKey is fixed by the started record, if there is one.
func (s StepState) idempotencyKey(r Request) string {
	inherited := ""
	if s.Started != nil {
		inherited, r.Earlier, r.Function = s.Started.InheritedKey, s.Started.Earlier, s.Started.Function
	}
	key := s.Path.IdempotencyKey(r.Earlier)
	if r.Function.InputDigest != "" {
		key = hashKey(key + " input " + r.Function.InputDigest)
	}
	return cmp.Or(inherited, key)
}

// keepsEffect reports whether a generation's call may have taken effect and was not undone.
// A rejected output is excluded, since the job went on without it.
func (s *StepState) keepsEffect() bool {
	return s != nil && (s.Settled == nil || s.Settled.EffectKept) && (s.Outcome == nil || s.Outcome.Status != results.StatusRejected)
}

// startCall adds the started record to a call that has an undo. If the previous generation's effect
// was kept, this one takes it over: it copies that output or, lacking one, calls under that key.
func (s StepState) startCall(r Request, t Transition) Transition {
	started := &Started{Attempt: r.Attempt, Input: r.Input, Earlier: r.Earlier, Heartbeat: r.Heartbeat, Function: r.Function, Alternative: r.Alternative}
	previous := s.Previous
	if !previous.keepsEffect() {
		previous = nil
	}
	hasOutput := previous != nil && previous.Outcome != nil && previous.Outcome.Status == results.StatusOK
	if previous != nil {
		if previous.IsCommitted {
			return refuse(failure.New(results.ReasonConfigChanged, "its input has changed, but its effect is part of the job's result and is never repeated"))
		}
		if r.FailUnknown && !r.IsRerun && !hasOutput {
			return refuseUnknownOutcome()
		}
		started.InheritedKey = previous.UndoingKey()
		t.IdempotencyKey, t.EarlierCallUnknown = started.InheritedKey, true
	}
	if s.Started == nil {
		t.Writes = append(t.Writes, Write{s.Path.Key(RecordStarted), started})
	} else if parseActivityID(s.Started.Attempt) != parseActivityID(r.Attempt) {
		t.EarlierCallUnknown = true
	}
	if previous != nil && previous.Settled == nil {
		t.Writes = append(t.Writes, Write{previous.Path.Key(RecordSettled), &Settled{EffectKept: true, Attempt: r.Attempt}})
	}
	if !hasOutput {
		return t
	}
	copied := *previous.Outcome
	copied.Generation, copied.Run, copied.Needs, copied.Function = s.Path.Generation, r.Run, r.Earlier, r.Function
	return Transition{Kind: Reuse, Outcome: &copied, Writes: append(t.Writes, Write{s.Path.Key(RecordOutcome), &copied})}
}

// parseActivityID returns the run and activity of an attempt whose ID is "<run>/<activity>/<number>".
func parseActivityID(a results.Attempt) string {
	activity, _, _ := strings.CutLast(a.ID, "/")
	return activity
}

// StoreItems returns the record of an each step's list, and its write.
func (s StepState) StoreItems(r Request, list json.RawMessage) (*Items, Write) {
	items := &Items{Needs: r.Earlier, Items: list}
	return items, Write{s.Path.Key(RecordItems), items}
}

// Accept offers o as the generation's outcome, unless it has one.
func (s StepState) Accept(r Request, o Outcome) Transition {
	if s.Outcome != nil {
		return s.NextTransition(r)
	}
	o.Generation, o.Attempt, o.Definition, o.Run, o.Needs, o.Function = s.Path.Generation, r.Attempt, r.Definition, r.Run, r.Earlier, r.Function
	if o.Alternative = r.Alternative; o.Output == nil {
		o.Output = json.RawMessage("null")
	}
	return Transition{Kind: Reuse, Outcome: &o, Writes: []Write{{s.Path.Key(RecordOutcome), &o}}}
}
