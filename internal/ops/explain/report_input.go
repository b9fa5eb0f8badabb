package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// reportInput is everything that was read about a job. Its methods do no I/O.
type reportInput struct {
	Sources
	workID    string
	stored    *storedRecords
	histories *workflowHistories
	control   controlRecords
	// temporalErr is set if Temporal could not be read, and then histories is empty.
	temporalErr error
}

// isPlainWorkflow reports whether the job is a user's workflow with no steps, which stores at most its result.
func (in reportInput) isPlainWorkflow() bool {
	result := in.stored.result()
	if len(in.stored.paths) > 0 || result != nil && len(result.Steps) > 0 || slices.ContainsFunc(in.histories.runs, func(h *runHistory) bool { return h.hasSteps }) {
		return false
	}
	if latest := in.histories.latest(); latest != nil {
		return latest.isUserWorkflow()
	}
	return result != nil
}

func (in reportInput) buildReport() *Report {
	r := &Report{
		WorkID: in.workID, Pipeline: in.findPipelineName(), Runs: in.buildRuns(), Receives: in.buildReceives(), Events: in.buildEvents(),
		Records: in.stored.listRecordTypes(), PendingActivities: emptyIfNil(in.histories.pending), History: HistoryExpired,
		Polls: emptyIfNil(in.histories.polls), StuckTasks: emptyIfNil(in.histories.stuckTasks), Usage: in.stored.usage,
	}
	records := slices.Concat(in.stored.listAttemptRecords(r.Runs), in.histories.running)
	for _, h := range in.histories.runs {
		records = append(records, h.attempts...)
	}
	r.Attempts = mergeAttemptRecords(records)
	r.Messages = groupMessages(r.Receives)
	r.Result, r.Replaced = in.buildResults()
	// A failed rerun or a conflict does not remove the result.
	if r.State = r.lastRun().State; r.Result != nil && r.State != jobs.Running {
		r.State = jobs.Completed
	}
	r.PendingActivities = append(r.PendingActivities, in.listOpenWaits(r)...)
	r.StaysCanceled = r.Result == nil && in.stored.state.IsCanceled()
	p := in.Config.Pipelines[r.Pipeline]
	r.Steps, r.PendingUndos = in.stored.buildSteps(p, r.Attempts), in.listPendingUndos(r)
	r.OverlapReport = classifyOverlap(overlapEvidence{attempts: r.Attempts, runs: r.Runs, events: r.Events, sourceGaps: in.findSourceGaps(r, p)})

	r.Counts = Counts{Messages: len(r.Messages), Receives: len(r.Receives), Runs: len(r.Runs), Attempts: len(r.Attempts)}
	if r.Result != nil {
		r.Counts.AcceptedResults = 1
	}
	if latest := in.histories.latest(); latest != nil {
		r.History, r.UI = HistoryRead, in.RunURL(in.workID, latest.RunID)
	} else if in.temporalErr != nil {
		r.History = HistoryUnavailable
	}
	r.Notes = append(in.listControlNotes(r), in.buildNotes(r)...)
	r.NextCommands = in.listNextCommands(r)
	return r
}

// lastRun returns a run in the state Unknown if there is none.
func (r *Report) lastRun() Run {
	if len(r.Runs) == 0 {
		return Run{State: Unknown}
	}
	return r.Runs[len(r.Runs)-1]
}

func (in reportInput) buildNotes(r *Report) (notes []string) {
	if effects := in.stored.state.UncommittedEffects(); len(effects) > 0 && len(r.PendingUndos) == 0 && r.lastRun().State != jobs.Running {
		var names []string
		for _, effect := range effects {
			names = append(names, effect.Path.Name())
		}
		notes = append(notes, "No rollback has begun, so a retry reuses the effects of "+strings.Join(names, ", ")+".")
	}
	switch r.History {
	case HistoryUnavailable:
		notes = append(notes, fmt.Sprintf("This is from the bucket alone, as Temporal could not be read: %v.", in.temporalErr))
	case HistoryExpired:
		notes = append(notes, "This is from the bucket alone, as Temporal has no history of the job.")
	}
	if err := in.histories.locationErr; err != nil {
		notes = append(notes, fmt.Sprintf("Other deployments' runs are omitted: %v.", err))
	}
	if in.isPlainWorkflow() {
		notes = append(notes, "Your own workflow stores no evidence: its history has only the message that started each run, and each activity's last attempt. "+
			"The steps of a workflows.Define workflow record every attempt.")
	}
	return append(notes, "A successful delete leaves no record, so this does not show whether a message is still in its queue.")
}

func (in reportInput) findPipelineName() string {
	if result := in.stored.result(); result != nil {
		return result.Pipeline
	}
	if latest := in.histories.latest(); latest != nil && latest.isUserWorkflow() {
		return latest.pipelineName
	}
	for _, e := range slices.Backward(in.stored.events) {
		if e.Job != nil {
			return e.Job.Pipeline
		}
	}
	name, _, _ := strings.Cut(in.workID, ".")
	return name
}

func (in reportInput) listPendingUndos(r *Report) []PendingUndo {
	pending := in.stored.state.PendingUndos()
	if r.isLastRunTerminated() {
		pending = in.stored.state.UncommittedEffects()
	}
	undos := make([]PendingUndo, len(pending))
	for i, undo := range pending {
		undos[i] = PendingUndo{Step: undo.Path.Name(), Generation: undo.Path.Generation}
	}
	return undos
}

func (r *Report) isLastRunTerminated() bool {
	last := r.lastRun()
	if !last.StartedAt.IsZero() {
		return indicatesTermination(string(last.State))
	}
	// Without the history, only a dead-letter event records a termination.
	return slices.ContainsFunc(r.Events, func(e Event) bool {
		return e.Kind == jobstate.EventDeadLetter && indicatesTermination(e.Reason) && e.At.After(last.ClosedAt)
	})
}

// buildRuns returns every run that a record refers to. A run's history takes precedence over its stored records.
func (in reportInput) buildRuns() []Run {
	runs := map[string]Run{}
	// lastSeen orders the runs that have no close time.
	lastSeen := map[string]int64{}
	addUnknownRun := func(id string, at time.Time) {
		runs[id], lastSeen[id] = Run{ID: id, State: Unknown}, max(lastSeen[id], at.UnixMicro())
	}
	for _, r := range in.stored.paths {
		if r.preview != nil {
			addUnknownRun(r.preview.Run, r.lastActivityTime())
		}
	}
	for _, e := range in.stored.events {
		if e.Attempt != nil {
			addUnknownRun(e.Run, e.At)
		}
	}
	for _, e := range in.stored.events {
		if e.Kind == jobstate.EventRunFailed && e.Failure != nil {
			run := Run{ID: e.Run, State: jobs.Failed, ClosedAt: e.At, Failure: e.Failure}
			if e.Failure.Reason == results.ReasonCanceled {
				run.State = jobs.Canceled
			}
			runs[e.Run] = run
		}
	}
	for _, r := range in.stored.revisions {
		runs[r.Run] = Run{ID: r.Run, State: jobs.Completed, ClosedAt: r.CompletedAt}
	}
	for _, h := range in.histories.runs {
		run := Run{ID: h.RunID, State: h.State, StartedAt: h.StartedAt, ClosedAt: h.ClosedAt, UI: in.RunURL(in.workID, h.RunID)}
		if h.State != Continued { // Records name the first of the runs that continue each other.
			run.Failure = cmp.Or(runs[h.RunID].Failure, h.failure)
		}
		runs[h.RunID] = run
	}
	delete(runs, "") // A run that failed in its first activity does not know its ID. buildEvents reports it.
	sortKey := func(r Run) int64 {
		if r.State == Unknown {
			return lastSeen[r.ID]
		}
		return cmp.Or(r.ClosedAt, r.StartedAt).UnixMicro()
	}
	return emptyIfNil(slices.SortedFunc(maps.Values(runs), func(a, b Run) int { return cmp.Or(cmp.Compare(sortKey(a), sortKey(b)), cmp.Compare(a.ID, b.ID)) }))
}

func (in reportInput) buildResults() (current *Result, replaced []Result) {
	replaced = []Result{}
	for _, r := range in.stored.revisions {
		if current != nil {
			replaced = append(replaced, *current)
		}
		current = &Result{
			URL: r.url, Key: r.Key, InputDigest: r.InputDigest, Models: in.stored.listModels(r.Result),
			OutputBytes: r.outputBytes, Redacted: r.Redacted, Revision: r.Revision, Run: r.Run, CompletedAt: r.CompletedAt,
		}
	}
	if h := in.histories.latest(); current == nil && in.isPlainWorkflow() && h.State == jobs.Completed {
		current = &Result{InputDigest: h.Origin.Digest, OutputBytes: h.outputBytes, Run: h.RunID, CompletedAt: h.ClosedAt}
	}
	return current, replaced
}

// findSourceGaps returns the reasons why attempts may have run that the sources cannot show.
func (in reportInput) findSourceGaps(r *Report, p *pipeline.Pipeline) (gaps []EvidenceGap) {
	result := in.stored.result()
	if in.temporalErr != nil && (result == nil || in.stored.hasUnfinishedRerun(result)) {
		gaps = append(gaps, newGap(CauseUnclosed, "without Temporal, nothing shows that the job is not running now"))
	} else if len(r.Runs) == 0 {
		gaps = append(gaps, newGap(CauseUnclosed, "no run of the job is recorded"))
	}
	if in.histories.isTruncated {
		gaps = append(gaps, newGap(CauseUnrecorded, "only the newest %d histories were read", maxRuns))
	}
	if in.Store == nil && !in.isPlainWorkflow() {
		gaps = append(gaps, newGap(CauseUnrecorded, "the job's attempts are in a results location, and this config has none"))
	}
	if in.isPlainWorkflow() && in.histories.latest() == nil {
		gaps = append(gaps, newGap(CauseUnrecorded, "the workflow's attempts are only in its history, which was not read"))
	}
	if slices.ContainsFunc(in.histories.runs, func(h *runHistory) bool { return h.isUserWorkflow() && h.hasChildren }) {
		gaps = append(gaps, newGap(CauseUnrecorded, "the workflow has child workflows, whose attempts were not read"))
	}
	for _, step := range r.Steps {
		if result != nil {
			if _, committed := result.Steps[step.Name]; committed && in.stored.findOutcome(jobstate.ResultPath(result, step.Name)) == nil {
				gaps = append(gaps, newGap(CauseUnrecorded, "the records of step %s are no longer in the bucket", step.Name))
			}
		}
		if p != nil && slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return isExternalAttempt(a, p.Step(step.Name)) }) {
			gaps = append(gaps, newGap(CauseUnrecorded, "step %s calls an activity of your own, whose retries leave no record", step.Name))
		}
	}
	return gaps
}

// isExternalAttempt reports whether a is an attempt of step, which may be nil, that represents a user's activity with all its retries.
func isExternalAttempt(a Attempt, step *pipeline.Step) bool {
	if step == nil || !strings.HasSuffix("."+a.Step, "."+step.Name) {
		return false
	}
	if a.Undo {
		return step.Undo != nil && step.Undo.Kind == pipeline.KindActivity
	}
	return step.Kind == pipeline.KindActivity
}
