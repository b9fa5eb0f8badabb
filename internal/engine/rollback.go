package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// rollbackOutcome has a result if the job had committed after all, and an error if an undo failed.
type rollbackOutcome struct {
	result *protocol.JobResult
	err    *protocol.StepError
	// deferred is set if an undo was left pending for the retry of its step.
	deferred bool
}

// rollBack prevents a commit and runs every pending undo, later steps first. The store says which those
// are, so an earlier run's are handled like this run's. It appends what it did to cause's detail.
func (j *job) rollBack(ctx workflow.Context, input protocol.RollbackInput, cause *failure.Error) (outcome rollbackOutcome) {
	status, stepErr := j.beginRollback(ctx, input, cause.Reason)
	if stepErr != nil || status.Result != nil {
		return rollbackOutcome{result: status.Result, err: stepErr}
	}
	if status.IsPivoted {
		cause.Detail += "; the job is past its pivot, so nothing was undone, and a redrive continues from the failure"
		return rollbackOutcome{}
	}
	for _, path := range status.MissingRecords {
		outcome.err = &protocol.StepError{Step: path.Step, Detail: fmt.Sprintf("step %s cannot be undone, because its records were deleted from the results bucket", path.Step)}
	}

	// A Go workflow's steps are ordered by their Sequence, and a pipeline's by its plan.
	slices.SortStableFunc(status.PendingUndos, func(a, b jobstate.PendingUndo) int {
		if order := b.Function.Sequence - a.Function.Sequence; order != 0 {
			return order
		}
		return comparePositions(j.Plan, b.Path.DefinitionName(), a.Path.DefinitionName())
	})
	stepsByResult := map[jobstate.UndoResult][]string{}
	for _, undo := range status.PendingUndos {
		reply, stepErr := j.undoStep(ctx, undo, *cause)
		if outcome.err = cmp.Or(outcome.err, stepErr); stepErr == nil {
			stepsByResult[reply.Undo] = append(stepsByResult[reply.Undo], undo.Path.Name())
		}
	}
	if steps := stepsByResult[jobstate.UndoDone]; len(steps) > 0 {
		cause.Detail += fmt.Sprintf("; undid %.500s", strings.Join(steps, ", "))
	}
	if steps := stepsByResult[jobstate.UndoSkipped]; len(steps) > 0 {
		cause.Detail += fmt.Sprintf("; `when` skipped the undo of %.500s", strings.Join(steps, ", "))
	}
	if outcome.deferred = len(stepsByResult[jobstate.UndoDeferred]) > 0; outcome.err != nil {
		outcome.err.Reason, outcome.err.Class = results.ReasonUndoFailed, ""
		outcome.err.Detail += "; it was being undone because " + cause.Detail
	}
	return outcome
}

// beginRollback runs the rollback activity. If the store lacks steps that this run called, it restores them from the run's own replies.
// The UI's timeline shows reason.
func (j *job) beginRollback(ctx workflow.Context, input protocol.RollbackInput, reason string) (protocol.JobStatus, *protocol.StepError) {
	if input.JobRef = j.newJobRef(); len(j.status.PendingUndos) > 0 {
		input.Decision = &j.status.DecisionCount
	}
	if input.Decision == nil {
		return j.executeJobActivity[protocol.JobStatus](ctx, protocol.RollbackActivity, input)
	}
	for _, step := range j.Plan.Steps {
		if summary := j.replies[step.Name].Summary; hasOwnUndo(step, summary) {
			input.Called = append(input.Called, j.newStepPath(step.Name, summary.Generation))
		}
	}
	// As a local activity, it would let a stale worker roll back a run that has continued elsewhere.
	name := protocol.VersionName(protocol.RollbackActivity, j.format)
	status, stepErr := j.executeActivity[protocol.JobStatus](ctx, name, reason, protocol.Action{}, input)
	if len(status.MissingRecords) == 0 {
		return status, stepErr
	}
	input.Restore = j.collectFinishedSteps()
	return j.executeActivity[protocol.JobStatus](ctx, name, "restore deleted records", protocol.Action{}, input)
}

// hasOwnUndo reports whether a step that is not composite has succeeded through an alternative with an undo.
func hasOwnUndo(step protocol.Step, summary results.Summary) bool {
	step, _ = step.SelectAlternative(summary.Alternative)
	return step.Undo != nil && !step.IsComposite() && summary.Status == results.StatusOK
}

// collectFinishedSteps returns the records that can be rebuilt from the run's history, which has no items and no large output.
func (j *job) collectFinishedSteps() (finished []jobstate.FinishedStep) {
	const maxRestoreBytes = 3 << 19
	byteCount := 0
	for _, step := range j.Plan.Steps {
		reply, ok := j.replies[step.Name]
		if !ok {
			continue
		}
		started := j.startedRecords[step.Name]
		if j.Job.WorkflowType == "" {
			started = &jobstate.Started{Input: j.Job.Input, Earlier: j.collectEarlier(step).Generations()}
		}
		// Only steps with an undo matter to a Go workflow's undos. What does not fit in the payload is reported as missing.
		if started == nil {
			continue
		}
		if started.Input != nil {
			byteCount += len(started.Input.Input)
		}
		if byteCount += len(reply.Output) + callBytes; byteCount > maxRestoreBytes {
			break
		}
		records := jobstate.FinishedStep{Path: j.newStepPath(step.Name, reply.Summary.Generation)}
		if reply.Output != nil {
			records.Outcome = &jobstate.Outcome{Summary: reply.Summary, Run: j.status.Run, Needs: started.Earlier, Function: started.Function, Output: reply.Output}
		}
		if step.Parallel == 0 && hasOwnUndo(step, reply.Summary) {
			records.Started, started.Attempt, started.Alternative = started, reply.Summary.Attempt, reply.Summary.Alternative
		}
		finished = append(finished, records)
	}
	return finished
}

func (j *job) undoStep(ctx workflow.Context, undo jobstate.PendingUndo, cause failure.Error) (protocol.Reply, *protocol.StepError) {
	var step protocol.Step
	if undo.Function.Undo != nil {
		_ = json.Unmarshal(undo.Function.Undo, &step.Undo) // addStep encoded it
	} else {
		step, _ = j.Plan.FindStep(undo.Path.DefinitionName())
	}
	call := j.newCall(undo.Path)
	call.Phase, call.Cause, call.Function.Name = protocol.PhaseUndo, &cause, undo.Function.Name
	call.MayDefer = cause.Reason == results.ReasonUndoOwed && !j.status.IsCanceled && undo.Path.HasDigest(j.Job.Digest)
	return j.runPendingUndo(ctx, step, undo, call)
}
