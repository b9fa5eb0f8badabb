package protocol

import (
	"slices"
	"time"
)

const (
	// MaxLocalTimeout is the longest that a local attempt's call may take.
	MaxLocalTimeout = 5 * time.Second
	// LocalStartWindow is how long after its scheduling a local attempt may begin its call. With the step's timeout
	// it must fit in a fifth of the workflow task timeout, which is all that is left when the SDK detects a partition.
	LocalStartWindow = 3 * time.Second
	// UndoWindow is how long an undo with no retry.attempts is retried.
	UndoWindow = 24 * time.Hour
	// HeartbeatsPerTimeout lets a call survive a Temporal outage of over half its heartbeat timeout: its lease, less one interval.
	HeartbeatsPerTimeout = 4
	// ItemsPerTask keeps the activities that start together within one request to Temporal.
	ItemsPerTask = 100
)

// The defaults of a step's Policy.
const (
	DefaultTimeout       = 10 * time.Minute
	DefaultHeartbeat     = time.Minute
	DefaultAttempts      = 20
	DefaultInitialDelay  = time.Second
	DefaultMaxDelay      = time.Minute
	DefaultOutageTimeout = 24 * time.Hour
	// OptionalOutageTimeout is the default for a Transient failure of an optional step.
	OptionalOutageTimeout = 30 * time.Second
)

// Plan is all that a workflow knows of its pipeline: names, order and policies.
// What the steps do stays in each worker's config.
type Plan struct {
	Steps []Step `json:"steps"`
}

// Step is one node of a plan. Its needs precede it.
type Step struct {
	Name  string   `json:"name"`
	Needs []string `json:"needs,omitempty"`
	Run   Action   `json:"run"`
	Undo  *Action  `json:"undo,omitempty"`
	// Parallel is above 0 for an each step.
	Parallel int   `json:"parallel,omitzero"`
	Poll     *Poll `json:"poll,omitempty"`
	Optional bool  `json:"optional,omitzero"`
	// Steps is set for a block, whose own Run calls nothing.
	Steps []Step `json:"steps,omitempty"`
	// MaxIterations is above 0 for a step with `repeat`.
	MaxIterations int           `json:"max_iterations,omitzero"`
	Fallback      []Alternative `json:"fallback,omitempty"`
}

// Action is where and how a step or its undo is attempted.
type Action struct {
	Policy
	// Local makes the first attempt a local activity.
	Local bool `json:"local,omitzero"`
	// TaskQueue is set for a pool.
	TaskQueue string `json:"task_queue,omitempty"`
	// ChecksConditionFirst evaluates `when` and reads the cache outside the pool, so that a skipped or cached step consumes none of its rate.
	ChecksConditionFirst bool `json:"condition_first,omitzero"`
	Pivot                bool `json:"pivot,omitzero"`
}

// Policy is an action's timeouts and retry policy.
type Policy struct {
	Timeout   time.Duration `json:"timeout"`
	Heartbeat time.Duration `json:"heartbeat,omitzero"`
	// Attempts is 0 for an undo that is retried for UndoWindow.
	Attempts    int           `json:"attempts,omitzero"`
	Initial     time.Duration `json:"initial"`
	Max         time.Duration `json:"max"`
	FailUnknown bool          `json:"fail_unknown,omitzero"`
	// OutageTimeout is how long the action waits for its downstream, or 0 for the default. TransientTimeout,
	// if set, replaces it for a Transient failure. OpenCircuitTimeout, if set, counts from when the circuit opened.
	OutageTimeout      time.Duration `json:"outage_timeout,omitzero"`
	TransientTimeout   time.Duration `json:"transient_timeout,omitzero"`
	OpenCircuitTimeout time.Duration `json:"open_circuit_timeout,omitzero"`
	// MayHandOff lets the first attempt start locally, if the step has been quick. See Handoff.
	MayHandOff bool `json:"may_hand_off,omitzero"`
	// NoSideEffects is set for an alternative that may be abandoned whatever became of its calls.
	NoSideEffects bool `json:"no_side_effects,omitzero"`
	// External is set for an `activity`, which the workflow schedules itself.
	External bool `json:"delegated,omitzero"`
	// Wait is set for a step that waits in the workflow, and calls nothing.
	Wait WaitKind `json:"wait,omitempty"`
}

// Poll is the timing of a step that repeats until its output passes a test.
type Poll struct {
	Every time.Duration `json:"every"`
	For   time.Duration `json:"for"`
}

// Shape is what the workflow assumes of a step. A worker whose config disagrees does not run it.
type Shape struct {
	Each     bool `json:"each,omitzero"`
	Poll     bool `json:"poll,omitzero"`
	Undo     bool `json:"undo,omitzero"`
	Block    bool `json:"block,omitzero"`
	Repeat   bool `json:"repeat,omitzero"`
	Fallback bool `json:"fallback,omitzero"`
	Pivot    bool `json:"pivot,omitzero"`
}

// Shape returns the step's shape.
func (s Step) Shape() Shape {
	return Shape{
		Each: s.Parallel > 0, Poll: s.Poll != nil, Undo: s.Undo != nil,
		Block: s.Steps != nil, Repeat: s.MaxIterations > 0, Fallback: s.Fallback != nil, Pivot: s.Run.Pivot,
	}
}

// CallsLocally reports whether the action may call a downstream from inside a workflow task.
func (a Action) CallsLocally() bool {
	return a.Local && !a.External && a.Timeout <= MaxLocalTimeout
}

// IsSaga reports whether any step has an undo or is a pivot.
func (p Plan) IsSaga() bool {
	return slices.ContainsFunc(p.Steps, func(s Step) bool { return s.HasUndo() || s.Run.Pivot })
}

// FindUpstream returns the steps that step needs, directly or not.
func (p Plan) FindUpstream(step Step) map[string]bool {
	needed := map[string]bool{step.Name: true}
	for _, s := range slices.Backward(p.Steps) {
		if needed[s.Name] {
			for _, name := range s.Needs {
				needed[name] = true
			}
		}
	}
	delete(needed, step.Name)
	return needed
}

// TaskTimeout is the workflow task timeout. A partitioned worker starts local calls for four
// fifths of it, so the last fifth must outlast any such call. Recovery from a crash waits
// this long, so it is no longer than necessary.
func (p Plan) TaskTimeout() time.Duration {
	timeout := 10 * time.Second
	for s := range p.AllSteps() {
		if !s.Run.CallsLocally() {
			continue
		}
		if s.Run.Timeout > 2*time.Second {
			return time.Minute
		}
		timeout = 30 * time.Second
	}
	return timeout
}

// TerminationDelay is how long after a run was terminated its attempts may still be calling.
func (p Plan) TerminationDelay() time.Duration {
	var heartbeat, local time.Duration
	isRepeated := slices.ContainsFunc(p.Steps, Step.IsComposite)
	for s := range p.AllSteps() {
		heartbeat = max(heartbeat, s.Run.Heartbeat)
		if s.Undo != nil {
			heartbeat = max(heartbeat, s.Undo.Heartbeat)
		}
		if s.Run.CallsLocally() && (s.Parallel > 0 || isRepeated) {
			local = p.TaskTimeout()
		} else if s.Run.CallsLocally() {
			local += LocalStartWindow + s.Run.Timeout
		}
	}
	return max(heartbeat, min(local, p.TaskTimeout()))
}
