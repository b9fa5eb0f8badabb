package protocol

import (
	"encoding/json"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

// Phase is what a Call asks for.
type Phase string

// PhaseRun calls the downstream of a step, an item or an iteration. PhaseUndo calls that of its undo.
const (
	PhaseRun    Phase = ""
	PhaseExpand Phase = "expand" // store the list of an each step
	PhaseGather Phase = "gather" // join its items' outputs
	PhaseWaive  Phase = "waive"  // store null for an optional step that failed
	PhaseUndo   Phase = "undo"

	PhaseOpen      Phase = "open"       // reuse the output of a block or a repeat, or evaluate its `when`
	PhaseClose     Phase = "close"      // store the output of a block's last step as the block's
	PhaseUntil     Phase = "until"      // test an iteration's output, and store it as the repeat's if it passes
	PhaseListUndos Phase = "list_undos" // list the pending undos that are nested in an item or an iteration
)

// Value refers to a step's accepted output.
type Value struct {
	Generation int `json:"generation,omitzero"`
	// Output is a copy of the stored bytes, if they are few.
	Output json.RawMessage `json:"output,omitempty"`
}

// Values maps steps to their outputs. See jobstate.StepPath.FindValue for its keys.
type Values map[string]Value

// Generations returns the generation of each value.
func (v Values) Generations() jobstate.Generations {
	generations := make(jobstate.Generations, len(v))
	for name, value := range v {
		generations[name] = value.Generation
	}
	return generations
}

// With returns a copy that also refers to an output, without a copy of that.
func (v Values) With(key string, generation int) Values {
	values := Values{key: {Generation: generation}}
	for name, value := range v {
		if name != key {
			values[name] = value
		}
	}
	return values
}

// NewValues returns references to the outputs at generations, without copies.
func NewValues(generations jobstate.Generations) Values {
	values := make(Values, len(generations))
	for name, generation := range generations {
		values[name] = Value{Generation: generation}
	}
	return values
}

// Call is the input of a step's activity: one phase of one step or item.
type Call struct {
	// Pipeline is a VersionName.
	Pipeline string `json:"pipeline"`
	// Location is the results location that owns the run.
	Location string `json:"location,omitempty"`
	fairqueue.Class
	// Path has the lowest generation that may be used.
	Path  jobstate.StepPath `json:"slot"`
	Phase Phase             `json:"phase,omitempty"`
	// Run is the job's run, also in a child workflow.
	Run   string          `json:"run"`
	Input *jobstate.Input `json:"input,omitempty"`
	// Needs is read only by workers from before format 2.
	Needs []string `json:"needs,omitempty"`
	// Earlier has every step that this one needs, directly or not.
	Earlier Values `json:"earlier,omitempty"`
	Policy  Policy `json:"policy"`
	Shape   Shape  `json:"shape,omitzero"`
	// Function is set for a step of a workflow that is written in Go. RootWorkID is set if that is a child workflow.
	Function   jobstate.Function `json:"function,omitzero"`
	RootWorkID string            `json:"root_work_id,omitempty"`
	// ReplacesResult is set in a rerun of a completed job, and IsRerun for the step that `rerun --from` names.
	ReplacesResult bool `json:"replaces_result,omitzero"`
	IsRerun        bool `json:"rerun,omitzero"`
	// BypassesCache is set in every rerun. The call then reads no cache entry, and replaces it.
	BypassesCache bool `json:"bypasses_cache,omitzero"`

	// Alternative selects one of the alternatives of a step with `fallback`. See jobstate.Request for FollowsRejection.
	Alternative      int  `json:"alternative,omitzero"`
	FollowsRejection bool `json:"follows_rejection,omitzero"`
	// Decision is the number of the run's first decision. It is nil unless a failure would roll the job back.
	Decision *int `json:"decision,omitempty"`
	// MayBeInvalidated makes the attempt read the invalidated record of each generation.
	MayBeInvalidated bool `json:"may_be_invalidated,omitzero"`
	// Body is the generation under which the step's nested paths are stored. It is below Path's if that one was invalidated.
	Body *int `json:"body,omitempty"`
	// EnclosingItemCount is the product of the lengths of the lists whose blocks enclose Path, or 0 if there are none.
	EnclosingItemCount int `json:"enclosing_items,omitzero"`
	// Last is the step or iteration whose output PhaseClose or PhaseUntil stores.
	Last *jobstate.StepPath `json:"last,omitempty"`

	// HasNoRecords is set if the run found no records and has not tried this step, so its first attempt need not read.
	HasNoRecords bool `json:"vacant,omitzero"`
	// ListedAt is when that was found, if this same workflow task found it. A local
	// attempt needs both, since a lost workflow task loses the record of its attempts.
	ListedAt time.Time `json:"-"`
	// TaskTime is the workflow's clock when a local attempt was scheduled. It is
	// behind the worker's by as long as the workflow task took to arrive.
	TaskTime time.Time `json:"-"`

	Handoff Handoff `json:"handoff,omitzero"`
	// Progress continues from a local attempt or an earlier poll.
	Progress Progress `json:"progress,omitzero"`
	// PollIteration counts the polls before this one. LastPoll makes a pending one fail, or a false `until`.
	PollIteration int  `json:"poll_iteration,omitzero"`
	LastPoll      bool `json:"last_poll,omitzero"`
	// ConditionOnly makes the attempt stop after `when` and the cache, and reply Pending if the step must run.
	ConditionOnly bool `json:"condition_only,omitzero"`
	// Cause is the failure that is being waived or undone.
	Cause *failure.Error `json:"cause,omitempty"`
	// MayDefer is set for an undo that precedes a retry of the same input.
	MayDefer bool `json:"may_defer,omitzero"`
	// ExternalResult is the result of the activity that an earlier Reply requested.
	ExternalResult *ExternalActivityResult `json:"answer,omitempty"`
	// Wait is set if Policy.Wait is.
	Wait WaitProgress `json:"wait,omitzero"`
}

// BodyPath returns the path under which the nested paths of the call's step are stored.
func (c *Call) BodyPath() jobstate.StepPath {
	if c.Body == nil {
		return c.Path
	}
	return c.Path.WithGeneration(*c.Body)
}

// Reply is the result of a Call. Unless WaitUntil, Pending, ItemCount, Body, Switch or ExternalRequest is set, the step has an accepted output.
type Reply struct {
	Preview *Preview `json:"preview,omitempty"`
	// Summary has only its Generation for a nested path, or while there is no output.
	Summary results.Summary `json:"summary"`
	Output  json.RawMessage `json:"output,omitempty"`
	// WaitUntil asks the workflow to wait, and to call again at that time or when it is woken.
	WaitUntil time.Time `json:"wait_until,omitzero"`
	// Handoff asks for a regular activity to adopt the attempt, which is still running.
	Handoff Handoff `json:"handoff,omitzero"`
	// Pending requests another poll or iteration.
	Pending bool `json:"pending,omitzero"`
	// ItemCount is the length of the list that PhaseExpand stored.
	ItemCount       *int                     `json:"items,omitempty"`
	ExternalRequest *ExternalActivityRequest `json:"delegate,omitempty"`
	Undo            jobstate.UndoResult      `json:"undo,omitempty"`
	// Body is the Call.Body of a step whose nested paths are to run.
	Body *int `json:"body,omitempty"`
	// Switch is the alternative that must be called in place of Call.Alternative.
	Switch *int `json:"switch,omitempty"`
	// PendingUndos is the result of PhaseListUndos.
	PendingUndos []jobstate.PendingUndo `json:"pending_undos,omitempty"`
}

// Preview is what the Temporal UI shows of a call. It is bounded and redacted, and no workflow reads it.
type Preview struct {
	Request        json.RawMessage `json:"request,omitempty"`
	IdempotencyKey string          `json:"idempotency_key,omitempty"`
	// Output is absent if Reply.Output has all of it.
	Output json.RawMessage `json:"output,omitempty"`
	// Stored is the URL of the record that has the whole output or failure.
	Stored string `json:"stored,omitempty"`
}

// MaxExternalBytes bounds the argument and the result of an `activity`, which pass through history.
const MaxExternalBytes = 1 << 20

// ExternalActivityRequest asks the workflow to schedule a user's own activity.
type ExternalActivityRequest struct {
	Type      string          `json:"type"`
	TaskQueue string          `json:"task_queue"`
	With      json.RawMessage `json:"with"`
	// CacheDigest names the cache entry of this request, if the step has `cache_ttl`.
	CacheDigest string `json:"cache_digest,omitempty"`
}

// ExternalActivityResult is how that activity ended, after all its retries.
type ExternalActivityResult struct {
	Output  json.RawMessage `json:"output,omitempty"`
	Failure *failure.Error  `json:"failure,omitempty"`
	Start   time.Time       `json:"start"`
	End     time.Time       `json:"end"`
	// CacheDigest is that of the request.
	CacheDigest string `json:"cache_digest,omitempty"`
}

// Progress passes from one attempt to the next in heartbeat details. The runner counts attempts itself,
// because Temporal's count includes tasks lost in a dead worker's polls or sent to a worker without the step.
type Progress struct {
	// Attempt is Temporal's number for the attempt that wrote this.
	Attempt int32 `json:"attempt,omitzero"`
	// IsOpen is set until that attempt reports its end. It may begin its call after its last heartbeat.
	IsOpen bool `json:"open,omitzero"`
	// IsAdopted is set once an attempt has adopted the Call's Handoff, whose lease then no longer matters.
	IsAdopted bool `json:"adopted,omitzero"`
	// CallingSince is set while that attempt is calling.
	CallingSince time.Time `json:"since,omitzero"`
	// CallCount counts every attempt that called or may have. CountedAttempts counts against retry.attempts.
	CallCount       int `json:"number,omitzero"`
	CountedAttempts int `json:"spent,omitzero"`
	// LostAttempts counts attempts that never reported anything.
	LostAttempts int `json:"silent,omitzero"`
	// EffectUnknown is set once some attempt may have taken effect.
	EffectUnknown bool `json:"unknown,omitzero"`
	// OpenUntil is when the last abandoned or lost call is assumed to have stopped.
	OpenUntil  time.Time       `json:"open_until,omitzero"`
	Checkpoint json.RawMessage `json:"checkpoint,omitempty"`
	Admission  Admission       `json:"admission,omitzero"`
	Outage     Outage          `json:"outage,omitzero"`
	// Generation is the last one that was called. Under `unknown: fail`, each refused call closes one.
	Generation int `json:"generation,omitzero"`
}
