package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// maxRejections is how many rejected outputs fail a step.
const maxRejections = 3

// runStep takes a step without `each`, or one item, to an accepted output.
func (e *executor) runStep(ctx workflow.Context, step protocol.Step, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	for rejections := 1; ; rejections++ {
		reply, stepErr := e.runWithPolling(ctx, step, call)
		if stepErr == nil {
			return reply, nil
		}
		rejected := stepErr.Classify() == failure.Rejected
		repeat := rejected && rejections < maxRejections
		if rejected && !repeat {
			stepErr.Detail += fmt.Sprintf(" (%d outputs were rejected)", rejections)
		}
		if !repeat && !e.shouldWaive(step, stepErr) {
			return reply, stepErr
		}
		call.Path.Generation, call.HasNoRecords, call.Progress = stepErr.Generation, false, protocol.Progress{}
		// The job continues without this effect, so it is undone now.
		if step.Undo != nil {
			detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
			if _, undoErr := e.runAction(detachedCtx, *step.Undo, newUndoCall(call, step, stepErr.Error)); undoErr != nil {
				return reply, stepErr // the rollback retries this undo, and reports it
			}
		}
		if !repeat {
			return e.waiveStep(ctx, step, call, stepErr)
		}
		call.FollowsRejection = step.Undo == nil
		call.Path = call.Path.Next() // within this run, the runner would return the stored rejection again
	}
}

// shouldWaive reports whether the runner is asked to store null for a failed step.
// A format 1 run asks for more classes than are waivable, and the runner refuses those.
func (e *executor) shouldWaive(step protocol.Step, stepErr *protocol.StepError) bool {
	if e.format >= 2 {
		return step.Optional && stepErr.Classify().IsWaivable()
	}
	return step.Optional && stepErr.Reason != results.ReasonCanceled && stepErr.Reason != results.ReasonInterrupted && stepErr.Reason != results.ReasonConfigChanged
}

func (e *executor) waiveStep(ctx workflow.Context, step protocol.Step, call protocol.Call, cause *protocol.StepError) (protocol.Reply, *protocol.StepError) {
	call.Phase, call.Cause, call.Path.Generation, call.HasNoRecords = protocol.PhaseWaive, &cause.Error, cause.Generation, false
	return e.executeCall(ctx, asLocalAction(step.Run), call)
}

// runAction executes an action once, retries included.
func (e *executor) runAction(ctx workflow.Context, action protocol.Action, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	if action.Wait != "" {
		return e.runWait(ctx, action, call)
	}
	reply, stepErr := e.executeCall(ctx, action, call)
	if stepErr != nil || reply.ExternalRequest == nil {
		return reply, stepErr
	}
	call.Path.Generation, call.HasNoRecords = reply.Summary.Generation, false
	if call.ExternalResult = e.executeExternalActivity(ctx, action, reply.ExternalRequest); call.ExternalResult == nil {
		return reply, newCanceledError()
	}
	// The result is stored even after a cancel, so that an undo can read it.
	ctx, _ = workflow.NewDisconnectedContext(ctx)
	return e.executeCall(ctx, asLocalAction(action), call)
}

// executeExternalActivity runs a user's own activity under Temporal's retries. It returns nil if that was canceled.
func (e *executor) executeExternalActivity(ctx workflow.Context, action protocol.Action, request *protocol.ExternalActivityRequest) *protocol.ExternalActivityResult {
	if ctx.Err() != nil {
		return nil
	}
	defer e.trackOperation(maxPendingOperations)() // two results of the largest size fill the server's buffer
	options := workflow.ActivityOptions{
		TaskQueue: request.TaskQueue, StartToCloseTimeout: action.Timeout, HeartbeatTimeout: action.Heartbeat, WaitForCancellation: true,
		ScheduleToStartTimeout: cmp.Or(action.OutageTimeout, protocol.DefaultOutageTimeout),
		RetryPolicy:            &temporal.RetryPolicy{InitialInterval: action.Initial, MaximumInterval: action.Max, MaximumAttempts: int32(action.Attempts)},
	}
	if action.FailUnknown {
		options.RetryPolicy.MaximumAttempts = 1
	} else if action.Attempts == 0 {
		options.ScheduleToCloseTimeout = protocol.UndoWindow
	}
	result := &protocol.ExternalActivityResult{Start: workflow.Now(ctx), CacheDigest: request.CacheDigest}
	var output json.RawMessage
	err := getResult(ctx, workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), request.Type, request.With), &output)
	result.End = workflow.Now(ctx)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil
	case err != nil:
		result.Failure = convertExternalError(action, request, err)
	case len(output) > protocol.MaxExternalBytes:
		result.Failure = &failure.Error{
			Reason: results.ReasonTooLarge, Effect: failure.EffectApplied,
			Detail: fmt.Sprintf("activity %s returned over 1 MiB; return an S3 reference instead", request.Type),
		}
	case len(output) == 0:
		result.Output = json.RawMessage("null")
	default:
		result.Output = output
	}
	return result
}

func convertExternalError(action protocol.Action, request *protocol.ExternalActivityRequest, err error) *failure.Error {
	activityErr, failed := errors.AsType[*temporal.ActivityError](err)
	if !failed {
		return &failure.Error{Reason: results.ReasonRefused, Effect: failure.EffectApplied, Detail: fmt.Sprintf("the result of activity %s is not JSON: %.500s", request.Type, err)}
	}
	if timeout, ok := errors.AsType[*temporal.TimeoutError](err); ok && timeout.TimeoutType() == enumspb.TIMEOUT_TYPE_SCHEDULE_TO_START {
		return &failure.Error{Reason: results.ReasonExhausted, Detail: fmt.Sprintf("no worker took activity %s from task queue %s within retry.outage_timeout", request.Type, request.TaskQueue)}
	}
	reason := results.ReasonExhausted
	if app, ok := errors.AsType[*temporal.ApplicationError](err); ok && app.NonRetryable() {
		reason = results.ReasonRefused
	} else if action.FailUnknown {
		reason = results.ReasonUnknownOutcome
	}
	return &failure.Error{Reason: reason, Detail: fmt.Sprintf("activity %s failed: %.4000v", request.Type, activityErr.Unwrap())}
}

// runWithPolling runs a step, and hands it to a child workflow if it must be repeated.
func (e *executor) runWithPolling(ctx workflow.Context, step protocol.Step, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	reply, stepErr := e.runAction(ctx, step.Run, call)
	if stepErr != nil || !reply.Pending {
		return reply, stepErr
	}
	call.Path.Generation, call.HasNoRecords, call.Progress = reply.Summary.Generation, false, protocol.Progress{EffectUnknown: true}
	return e.executeChild(ctx, protocol.PollWorkflow, protocol.ChildInput{Step: step, Call: call, Until: workflow.Now(ctx).Add(step.Poll.For)})
}

func (e *executor) runPollWorkflow(ctx workflow.Context, in protocol.ChildInput) (protocol.Reply, error) {
	for !shouldContinueAsNew(ctx, maxPollEvents) {
		if err := workflow.Sleep(ctx, min(in.Step.Poll.Every, max(in.Until.Sub(workflow.Now(ctx)), 0))); err != nil {
			return protocol.Reply{}, err
		}
		in.Call.PollIteration, in.Call.LastPoll = in.Call.PollIteration+1, !workflow.Now(ctx).Before(in.Until)
		if reply, stepErr := e.runAction(ctx, in.Step.Run, in.Call); stepErr != nil || !reply.Pending {
			return reply, toWorkflowError(ctx, stepErr)
		}
	}
	return protocol.Reply{}, continueAsNew(ctx, in)
}
