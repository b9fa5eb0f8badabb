package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// functionJob is one run of a workflow that is written in Go. Its plan grows as its body starts steps.
type functionJob struct {
	job
	// stepCount and undoStepCount include the steps of the runs that this one continues.
	stepCount, undoStepCount int
	isContinued              bool

	names map[string]bool
	// cancels has a function for each step, and runningCount counts the steps that have not ended.
	cancels      []workflow.CancelFunc
	runningCount int
	// failedSteps have an undo, and failed. If the body goes on without one, its effect is undone.
	failedSteps []failedStep
	// isClosed is set once the body has returned.
	isClosed bool
}

type failedStep struct {
	undo  jobstate.PendingUndo
	cause failure.Error
}

type functionJobKey struct{}

// Body is the user's workflow code. reference replaces the run's input if that is a large value which may be a reference.
type Body func(ctx workflow.Context, reference json.RawMessage) (output json.RawMessage, err error)

// RunWorkflow runs body as a job, and returns the job's stored output. applyJobControl, if not nil, sets the job's Deadline and Singleton.
func RunWorkflow(ctx workflow.Context, input json.RawMessage, acceptsReference bool, applyJobControl func(*protocol.Start) *protocol.StepError, body Body) (json.RawMessage, error) {
	if ctx.Value(functionJobKey{}) != nil {
		return nil, temporal.NewNonRetryableApplicationError("a workflow's Run was called inside another's body; start it as a child workflow", results.ReasonRefused, nil)
	}
	j := &functionJob{format: protocol.Format, replies: map[string]protocol.Reply{}, startedRecords: map[string]*jobstate.Started{}, names: map[string]bool{}}
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	stepErr := j.resolveStart(detachedCtx, protocol.ResolveInput{Input: input, AcceptsReference: acceptsReference, MayBegin: applyJobControl == nil})
	if stepErr == nil && !j.isContinued && applyJobControl != nil {
		j.SentAt = cmp.Or(j.SentAt, workflow.GetInfo(ctx).WorkflowStartTime)
		stepErr = applyJobControl(&j.Start)
	}
	if stepErr != nil {
		return nil, stepErr.ToApplicationError()
	}
	jobCtx := j.withStopConditions(ctx)
	if !j.isContinued {
		if result, stepErr := j.beginRun(jobCtx); result != nil {
			return result.Output, nil
		} else if stepErr != nil {
			return nil, j.closeFailedRun(ctx, stepErr)
		}
	}

	var reference json.RawMessage
	if acceptsReference && !j.isContinued && j.Job.Input == nil {
		reference = j.newReference(protocol.ReferenceInput, jobstate.InputKey(j.Job.WorkID, j.Job.Digest))
	}
	output, err := j.runBody(jobCtx, body, reference)
	succeeded := err == nil || workflow.IsContinueAsNewError(err)
	j.waitForSteps(detachedCtx, succeeded)

	var cause *protocol.StepError
	if !succeeded {
		cause = describeBodyError(err)
	} else if cause = j.undoFailedSteps(detachedCtx); cause != nil {
		err = nil
	} else if err != nil {
		return nil, cmp.Or(j.saveContinuation(ctx), err)
	} else {
		var result *protocol.JobResult
		if result, cause = j.commitResult(detachedCtx, protocol.CommitInput{Output: output, ListSteps: j.isContinued, Pinned: j.Pinned}); cause == nil {
			if result.Output != nil {
				return result.Output, nil // another run of the job committed first
			}
			return output, nil
		}
	}
	return j.failRun(ctx, cause, err)
}

func (j *functionJob) runBody(ctx workflow.Context, body Body, reference json.RawMessage) (json.RawMessage, error) {
	if j.stopCause != nil && !j.isPivoted() {
		return nil, ctx.Err()
	}
	ctx = j.deferCancel(ctx)
	output, err := body(workflow.WithValue(ctx, functionJobKey{}, j), reference)
	if workflow.IsContinueAsNewError(err) && ctx.Err() != nil {
		err = ctx.Err() // the next run would not inherit the cancel
	}
	return output, err
}

// resolveStart reads the job's identity from the run's memo and input.
func (j *functionJob) resolveStart(ctx workflow.Context, in protocol.ResolveInput) *protocol.StepError {
	info := workflow.GetInfo(ctx)
	in.WorkflowType, in.TaskQueue, in.UsesCodec = info.WorkflowType.Name, info.TaskQueueName, usesCodec(ctx)
	in.Memo, _ = info.Memo.Marshal() // the SDK has just decoded it
	j.listingTaskID = getTaskID(ctx)
	state, stepErr := j.executeJobActivity[protocol.Continuation](ctx, protocol.ResolveActivity, in)
	if stepErr != nil {
		return stepErr
	}
	j.Start, j.isContinued = state.Start, state.FromRun != "" && state.FromRun == info.ContinuedExecutionRunID
	// A run that no pipeline started has the priority that its client or its parent gave it.
	j.Job.Class = cmp.Or(j.Job.Class, fairqueue.Class{Priority: info.Priority.PriorityKey, Tenant: info.Priority.FairnessKey})
	switch {
	case state.FromRun == "":
		j.status = state.Status
	case j.isContinued:
		j.status, j.stepCount, j.undoStepCount, j.isSaga = state.Status, state.StepCount, state.UndoStepCount, state.UndoStepCount > 0
	case state.UndoStepCount > 0:
		// Temporal retries with the input of the last continuation, but the steps before it have been undone.
		return &protocol.StepError{Reason: results.ReasonInterrupted, Detail: "a saga that has continued as new cannot be retried from there; start it again with its first input"}
	}
	return nil
}

// usesCodec reports whether the worker's data converter encodes payloads. The SDK shows what
// that converter produces only in a continue-as-new error, so this builds one and discards it.
func usesCodec(ctx workflow.Context) bool {
	probe, ok := errors.AsType[*workflow.ContinueAsNewError](workflow.NewContinueAsNewError(ctx, protocol.ResolveActivity, []byte{}))
	return ok && string(probe.Input.GetPayloads()[0].GetMetadata()[converter.MetadataEncoding]) != converter.MetadataEncodingBinary
}

func (j *functionJob) saveContinuation(ctx workflow.Context) error {
	status := j.status
	status.HasNoRecords, status.PendingUndos, status.QuickSteps = false, nil, nil
	return workflow.UpsertMemo(ctx, map[string]any{protocol.ContinuationMemoKey: protocol.Continuation{
		FromRun: workflow.GetInfo(ctx).WorkflowExecution.RunID, Start: j.Start, Status: status, StepCount: j.stepCount, UndoStepCount: j.undoStepCount,
	}})
}

// waitForSteps returns once no step is running. As in a pipeline, a failed saga cancels them, and any other job lets them finish.
func (j *functionJob) waitForSteps(ctx workflow.Context, succeeded bool) {
	if j.isClosed = true; !succeeded {
		j.scheduler.isStopped = true
	}
	if !succeeded && j.isSaga {
		for _, cancel := range j.cancels {
			cancel()
		}
	}
	_ = workflow.Await(ctx, func() bool { return j.runningCount == 0 })
}

// undoFailedSteps undoes the steps whose failure the body has handled, since the job goes on without their effects.
func (j *functionJob) undoFailedSteps(ctx workflow.Context) *protocol.StepError {
	for _, failed := range slices.Backward(j.failedSteps) {
		if _, stepErr := j.undoStep(ctx, failed.undo, failed.cause); stepErr != nil {
			return &protocol.StepError{Error: failed.cause} // the rollback retries this undo, and reports it
		}
	}
	return nil
}

// describeBodyError returns what undos and the job's records are told of the body's error.
func describeBodyError(err error) *protocol.StepError {
	if stepErr := protocol.FindStepError(err); stepErr != nil {
		return stepErr
	}
	if temporal.IsCanceledError(err) {
		return newCanceledError()
	}
	reason := "failed"
	if app, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		reason = cmp.Or(app.Type(), reason)
	}
	return &protocol.StepError{Reason: reason, Detail: fmt.Sprintf("%.1200s", err)}
}

// failRun rolls the job back. The workflow closes with bodyErr itself, which keeps its type and its retry
// policy, unless that is nil or a step's own error, or an undo has failed.
func (j *functionJob) failRun(ctx workflow.Context, cause *protocol.StepError, bodyErr error) (json.RawMessage, error) {
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	if stopCause := j.attributeCancel(cause); stopCause != cause {
		cause, bodyErr = stopCause, nil
	}
	outcome := j.rollBack(detachedCtx, protocol.RollbackInput{}, &cause.Error)
	if outcome.result != nil {
		return outcome.result.Output, nil
	}
	err := j.closeFailedRun(ctx, cmp.Or(outcome.err, cause))
	if _, isUnwrapped := bodyErr.(*temporal.ApplicationError); outcome.err != nil || bodyErr == nil || isUnwrapped && cause.Step != "" { //nolint:errorlint // a wrapper is the user's own
		return nil, err
	}
	return nil, bodyErr
}
