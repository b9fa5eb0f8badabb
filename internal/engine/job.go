package engine

import (
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// job is the state of one run.
type job struct {
	executor
	protocol.Start
	status protocol.JobStatus
	// listingTaskID identifies the workflow task in which status was requested.
	listingTaskID int
	replies       map[string]protocol.Reply
	// isSaga is set if any step has an undo or is a pivot.
	isSaga bool
	// startedRecords has the started record of each Go step with an undo, in case the store loses it.
	startedRecords map[string]*jobstate.Started
	// stopCause is set once the job's deadline or its singleton has canceled it.
	stopCause *protocol.StepError
}

func (j *job) run(ctx workflow.Context) (*protocol.JobResult, error) {
	// Only steps can be canceled. Job-level activities and undos cannot.
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	jobCtx := j.withStopConditions(ctx)
	result, stepErr := j.beginRun(jobCtx)
	if result == nil && stepErr == nil {
		result, stepErr = j.runAndCommit(jobCtx, detachedCtx)
	}
	if stepErr != nil {
		return nil, j.closeFailedRun(ctx, stepErr)
	}
	return result, nil
}

// closeFailedRun records the failure, and returns the error with which the workflow closes.
func (j *job) closeFailedRun(ctx workflow.Context, stepErr *protocol.StepError) error {
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	cause := stepErr.ToPublic()
	j.executeJobActivity[struct{}](detachedCtx, protocol.CloseActivity, protocol.RecordFailureInput{
		Job: j.Job, Run: j.status.Run, Receive: j.Receive, Failure: *cause, CancelRequested: ctx.Err() != nil,
	})
	return toWorkflowError(ctx, &protocol.StepError{Error: *failure.FromPublic(cause)})
}

func (j *job) newJobRef() protocol.JobRef {
	ref := protocol.JobRef{Job: j.Job, Revision: j.Revision}
	if j.isSaga {
		ref.Decision = &j.status.DecisionCount
	}
	return ref
}

// beginRun reads the job's status, after running any undo that an earlier run left pending.
// A cancel of jobCtx ends only the wait for the job's lock.
func (j *job) beginRun(jobCtx workflow.Context) (*protocol.JobResult, *protocol.StepError) {
	ctx, _ := workflow.NewDisconnectedContext(jobCtx)
	if delay := j.NotBefore.Sub(workflow.Now(ctx)); delay > 0 {
		_ = workflow.NewTimerWithOptions(ctx, delay, workflow.TimerOptions{Summary: "waiting for the terminated run's attempts to stop"}).Get(ctx, nil)
	}
	if stepErr := j.acquireLock(jobCtx); stepErr != nil {
		return nil, j.attributeCancel(stepErr)
	}
	// A Go workflow's first activity may have read the status.
	for deferred, hasStatus := false, j.status.Run != ""; ; hasStatus = false {
		var stepErr *protocol.StepError
		if !hasStatus {
			j.listingTaskID = getTaskID(ctx)
			j.status, stepErr = j.executeJobActivity[protocol.JobStatus](ctx, protocol.BeginActivity, j.NewBeginInput())
		}
		j.quickSteps = j.status.QuickSteps
		switch {
		case stepErr != nil:
			return nil, stepErr
		case len(j.status.PendingUndos) > 0 && !deferred:
		case j.status.IsCanceled:
			return nil, &protocol.StepError{Reason: results.ReasonCanceled, Detail: "the job was canceled earlier; use `sqsflow rerun` or `sqsflow dlq redrive --reason canceled` to run it again"}
		default:
			return j.status.Result, nil
		}
		outcome := j.rollBack(ctx, protocol.RollbackInput{}, &failure.Error{Reason: results.ReasonUndoOwed, Detail: "an earlier run ended without undoing it"})
		if outcome.result != nil || outcome.err != nil {
			return outcome.result, outcome.err
		}
		deferred = outcome.deferred
	}
}

// runAndCommit runs the steps, and then commits or rolls back.
func (j *job) runAndCommit(ctx, detachedCtx workflow.Context) (*protocol.JobResult, *protocol.StepError) {
	var input protocol.RollbackInput
	cause := j.attributeCancel(j.runSteps(ctx))
	if cause == nil {
		var result *protocol.JobResult
		commit := protocol.CommitInput{Values: j.collectValues(func(string) bool { return true }), LastStep: j.Plan.Steps[len(j.Plan.Steps)-1].Name}
		if result, cause = j.commitResult(detachedCtx, commit); cause == nil {
			return result, nil
		}
		// A fault in the pipeline's `output` is no reason to reverse steps that all succeeded.
		input.KeepEffects = cause.Classify() == failure.Invalid || cause.Reason == results.ReasonTooLarge
		if input.KeepEffects && j.isSaga {
			cause.Detail += "; every step succeeded, and none was undone"
		}
	}
	if outcome := j.rollBack(detachedCtx, input, &cause.Error); outcome.result != nil || outcome.err != nil {
		return outcome.result, outcome.err
	}
	return nil, cause
}

func (j *job) commitResult(ctx workflow.Context, input protocol.CommitInput) (*protocol.JobResult, *protocol.StepError) {
	input.JobRef, input.Run, input.Receive, input.Steps = j.newJobRef(), j.status.Run, j.Receive, map[string]results.Summary{}
	for name, reply := range j.replies {
		input.Steps[name] = reply.Summary
	}
	input.HasUsage = j.status.HasUsage
	return j.executeJobActivity[*protocol.JobResult](ctx, protocol.CommitActivity, input)
}

func (j *job) newStepPath(step string, generation int) jobstate.StepPath {
	return jobstate.StepPath{WorkID: j.Job.WorkID, Digest: j.Job.Digest, Step: step, Generation: generation}
}
