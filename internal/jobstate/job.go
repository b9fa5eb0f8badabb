package jobstate

import (
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// JobState is one listing of a job's objects, with its result.
type JobState struct {
	WorkID    string
	HasResult bool
	HasUsage  bool
	// Result is nil if the job has none.
	Result *results.Result
	// DecisionCount is the number of the job's next decision.
	DecisionCount int
	// Records has the record types under each path. Its digests have 32 characters.
	Records map[StepPath][]RecordType
	// Pivots has the Pivot of each decision. The decisions need to be read only if MayHavePivots.
	Pivots        []StepPath
	MayHavePivots bool

	cancellationCount int
}

// NewJobState returns the state of a job with no objects.
func NewJobState(workID string) *JobState {
	return &JobState{WorkID: workID, Records: map[StepPath][]RecordType{}}
}

// RecordTypes returns the types of path's records.
func (j *JobState) RecordTypes(path StepPath) []RecordType {
	path.Digest = shortenDigest(path.Digest)
	return j.Records[path]
}

// Has reports whether path has a record of type t.
func (j *JobState) Has(path StepPath, t RecordType) bool {
	return slices.Contains(j.RecordTypes(path), t)
}

// ResultPath returns where one of a result's steps is stored.
func ResultPath(r *results.Result, step string) StepPath {
	return StepPath{WorkID: r.WorkID, Digest: shortenDigest(r.InputDigest), Step: step, Generation: r.Steps[step].Generation}
}

// IsCommitted reports whether path is part of the job's result.
func (j *JobState) IsCommitted(path StepPath) bool {
	if j.Result == nil {
		return false
	}
	_, ok := j.Result.Steps[path.Step]
	committed, step := ResultPath(j.Result, path.Step), path.TopLevel()
	if path.IsInComposite() && step.Generation < committed.Generation {
		step.Generation = committed.Generation // an invalidated generation keeps its nested paths
	}
	return ok && committed == step
}

// LatestStarted returns the highest generation of limit's step or item, up to limit, that has a started record.
func (j *JobState) LatestStarted(limit StepPath) (latest StepPath, found bool) {
	limit.Digest = shortenDigest(limit.Digest)
	for path := range j.Records {
		if path.WithGeneration(limit.Generation) == limit && path.Generation <= limit.Generation &&
			j.Has(path, RecordStarted) && (!found || path.Generation > latest.Generation) {
			latest, found = path, true
		}
	}
	return latest, found
}

// FindLatestGenerations returns each top-level step's highest generation that has a record.
func (j *JobState) FindLatestGenerations(digest string) map[string]StepPath {
	latest := map[string]StepPath{}
	for path := range j.Records {
		if path = path.TopLevel(); path.HasDigest(digest) && path.Generation >= latest[path.Step].Generation {
			latest[path.Step] = path
		}
	}
	return latest
}

// FindCurrentOutcomes returns each step's latest outcome that is not retired or undone. A step
// whose later generations are all retired has the one that pinned names.
func (j *JobState) FindCurrentOutcomes(digest string, pinned Generations) (current []StepPath) {
	for _, path := range j.FindLatestGenerations(digest) {
		if generation, ok := pinned[path.Step]; ok && (j.Has(path, RecordRetired) || !j.Has(path, RecordOutcome)) {
			current = append(current, path.WithGeneration(generation))
		} else if j.Has(path, RecordOutcome) && !j.Has(path, RecordRetired) && !j.Has(path, RecordSettled) {
			current = append(current, path)
		}
	}
	return current
}

// RunRequest describes a run that begins.
type RunRequest struct {
	Digest string
	// AfterTerminate is set if the previous run was terminated, and so could not begin its rollback.
	AfterTerminate bool
	// ResumeCanceled is set if an operator asked for a canceled job to run again.
	ResumeCanceled bool
}

func (j *JobState) findPendingUndos(r RunRequest) []PendingUndo {
	if r.AfterTerminate {
		return j.UncommittedEffects()
	}
	return j.PendingUndos()
}

// RunPlan is where a run of an unfinished job starts. Its JSON is stored in histories.
type RunPlan struct {
	// MinGenerations has the first usable generation of each step that has a retired or an undone one.
	MinGenerations Generations `json:"floors,omitempty"`
	// PendingUndos run before any step.
	PendingUndos  []PendingUndo `json:"debts,omitempty"`
	DecisionCount int           `json:"decisions,omitzero"`
	// HasNoRecords lets the first attempt of each step skip its read.
	HasNoRecords bool `json:"vacant,omitzero"`
	// IsCanceled fails the run once PendingUndos have run.
	IsCanceled bool `json:"canceled,omitzero"`
	// IsPivoted is set if the pivot of an earlier run has won.
	IsPivoted bool `json:"pivoted,omitzero"`
	// HasInvalidations makes the attempts of nested and composite steps read the invalidated record.
	HasInvalidations bool `json:"invalidations,omitzero"`
	// HasUsage is set if an earlier run has called a model.
	HasUsage bool `json:"has_usage,omitzero"`
}

// PlanRun decides how a run of a job without a result begins, and what it writes first.
func (j *JobState) PlanRun(r RunRequest, now time.Time) (RunPlan, []Write, error) {
	plan := RunPlan{
		MinGenerations: Generations{}, PendingUndos: j.findPendingUndos(r), DecisionCount: j.DecisionCount, HasUsage: j.HasUsage,
		HasNoRecords: len(j.Records) == 0, IsCanceled: j.IsCanceled() && !r.ResumeCanceled && !j.IsPivoted(), IsPivoted: j.IsPivoted(),
	}
	for _, effect := range slices.Concat(j.listUncommittedCalls(), j.listWonPivots()) {
		if len(plan.PendingUndos) == 0 && !effect.HasDigest(r.Digest) {
			return plan, nil, failure.New(results.ReasonConflict,
				"step %s of %s has already run for a different input, and was not undone; send the same input, or change the key", effect.Step, j.WorkID)
		}
	}
	for path := range j.Records {
		plan.HasInvalidations = plan.HasInvalidations || j.Has(path, RecordInvalidated)
		if path.HasDigest(r.Digest) && (j.Has(path, RecordRetired) || j.Has(path, RecordSettled) && path == path.TopLevel()) {
			plan.MinGenerations[path.Step] = max(plan.MinGenerations[path.Step], path.Generation+1)
		}
	}
	if j.IsCanceled() && r.ResumeCanceled {
		return plan, j.toggleCancellation(now), nil
	}
	return plan, nil, nil
}

// IsCanceled reports whether a user canceled the job, so that a re-send does not restart it.
func (j *JobState) IsCanceled() bool { return j.cancellationCount%2 == 1 }

func (j *JobState) toggleCancellation(now time.Time) []Write {
	return []Write{{numberedKey(j.WorkID, cancellationsDirectory, j.cancellationCount), &Timestamp{now}}}
}

// PlanCancel returns the write that keeps a canceled job from being restarted by a re-send. A job that is past its pivot ignores a cancel.
func (j *JobState) PlanCancel(now time.Time) []Write {
	if j.IsCanceled() || j.IsPivoted() {
		return nil
	}
	return j.toggleCancellation(now)
}

// FinishedStep is a run's own record of a step, from its history.
type FinishedStep struct {
	Path StepPath `json:"path"`
	// Outcome is nil if the output is too large to be in the history.
	Outcome *Outcome `json:"outcome,omitempty"`
	// Started is set if the step has an undo and was called.
	Started *Started `json:"started,omitempty"`
}

// FindMissingRecords returns those of a run's called steps that the store has no record of.
func (j *JobState) FindMissingRecords(called []StepPath) (missing []StepPath) {
	for _, path := range called {
		// After an invalidated generation, the list is under an earlier one.
		if !j.Has(path, RecordStarted) && !j.Has(path, RecordItems) && !j.Has(path.WithGeneration(path.Generation-1), RecordInvalidated) {
			missing = append(missing, path)
		}
	}
	return missing
}

// PlanRestore returns the writes that restore records which were deleted while the run was open.
func (j *JobState) PlanRestore(steps []FinishedStep) (writes []Write) {
	for _, step := range steps {
		if step.Outcome != nil && !j.Has(step.Path, RecordOutcome) {
			writes = append(writes, Write{step.Path.Key(RecordOutcome), step.Outcome})
		}
		if step.Started != nil && !j.Has(step.Path, RecordStarted) {
			writes = append(writes, Write{step.Path.Key(RecordStarted), step.Started})
		}
	}
	return writes
}
