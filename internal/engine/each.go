package engine

import (
	"time"

	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/protocol"
)

// isListFinished reports whether no further item should start. All undos run, whatever fails.
func isListFinished(list *protocol.ChildInput) bool {
	return list.StartedCount == list.ItemCount || list.Failure != nil && list.Call.Phase != protocol.PhaseUndo
}

// runEach runs a step once per item and joins the outputs.
func (e *executor) runEach(ctx workflow.Context, step protocol.Step, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	expand := call
	expand.Phase = protocol.PhaseExpand
	reply, stepErr := e.executeCall(ctx, asLocalAction(step.Run), expand)
	if stepErr != nil && e.shouldWaive(step, stepErr) {
		return e.waiveStep(ctx, step, call, stepErr)
	}
	if stepErr != nil || reply.ItemCount == nil {
		return reply, stepErr
	}

	call = enterBody(call, reply)
	if _, stepErr := e.runItems(ctx, protocol.ChildInput{Step: step, Call: call, ItemCount: *reply.ItemCount, Saga: call.Decision != nil}); stepErr != nil {
		return reply, stepErr
	}
	gather := asLocalAction(step.Run)
	gather.Local = *reply.ItemCount <= maxInlineListLength
	call.Phase = protocol.PhaseGather
	return e.executeCall(ctx, gather, call)
}

// runItems runs or undoes a list's items, in this workflow or in a child.
func (e *executor) runItems(ctx workflow.Context, list protocol.ChildInput) (protocol.Reply, *protocol.StepError) {
	if !e.reserveHistory(list, list.ItemCount, countElementCalls(&list)) {
		return e.executeChild(ctx, protocol.EachWorkflow, list)
	}
	e.runItemsConcurrently(ctx, &list, func() bool { return false })
	return protocol.Reply{Undo: list.Undo}, list.Failure
}

func (e *executor) runEachWorkflow(ctx workflow.Context, list protocol.ChildInput) (protocol.Reply, error) {
	limit := list.StartedCount + max(callsPerRun/countElementCalls(&list), 2*computeParallel(&list))
	e.runItemsConcurrently(ctx, &list, func() bool { return list.StartedCount >= limit || shouldContinueAsNew(ctx, maxEachEvents) })
	if !isListFinished(&list) {
		return protocol.Reply{}, continueAsNew(ctx, list)
	}
	return protocol.Reply{Undo: list.Undo}, toWorkflowError(ctx, list.Failure)
}

// runItemsConcurrently starts items until the list is finished or shouldStop is true, and waits for those that it started.
func (e *executor) runItemsConcurrently(ctx workflow.Context, list *protocol.ChildInput, shouldStop func() bool) {
	ctx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	parallel := computeParallel(list)
	runningCount := 0
	var limiter taskLimiter
	for {
		_ = workflow.Await(detachedCtx, func() bool { return runningCount < parallel })
		if ctx.Err() != nil && list.Failure == nil && !isListFinished(list) {
			list.Failure = newCanceledError()
		}
		if isListFinished(list) || shouldStop() {
			break
		}
		position := list.StartedCount
		list.StartedCount++
		runningCount++
		workflow.Go(ctx, func(ctx workflow.Context) {
			defer func() { runningCount-- }()
			reply, stepErr := e.runItem(ctx, list, position)
			list.Undo = mergeUndoResults(list.Undo, reply.Undo)
			if stepErr != nil && list.Failure == nil {
				if list.Failure = stepErr; list.Saga || list.Step.HasWait() {
					cancel()
				}
			}
		})
		if parallel > protocol.ItemsPerTask {
			limiter.addItem(detachedCtx)
		}
	}
	_ = workflow.Await(detachedCtx, func() bool { return runningCount == 0 })
}

// taskLimiter counts the items that one workflow task has started.
type taskLimiter struct{ taskID, itemCount int }

// addItem counts an item and, if the task can take no more, waits for the next task.
func (l *taskLimiter) addItem(ctx workflow.Context) {
	if taskID := getTaskID(ctx); taskID != l.taskID {
		*l = taskLimiter{taskID: taskID}
	}
	if l.itemCount++; l.itemCount == protocol.ItemsPerTask {
		// The timer is for when no item ends first: however short, it takes the server about a second.
		_, _ = workflow.AwaitWithTimeout(ctx, time.Millisecond, func() bool { return getTaskID(ctx) != l.taskID })
	}
}

// runItem runs the item at a position in the order of execution, which is reversed for undos.
func (e *executor) runItem(ctx workflow.Context, list *protocol.ChildInput, position int) (protocol.Reply, *protocol.StepError) {
	if list.Call.Phase == protocol.PhaseUndo {
		return e.undoElement(ctx, list, list.ItemCount-1-position)
	}
	item := newNestedCall(list.Call, list.Call.BodyPath().WithItem(position))
	if list.Step.Steps != nil {
		item.EnclosingItemCount = max(item.EnclosingItemCount, 1) * list.ItemCount
	}
	return e.runPath(ctx, list.Step, item)
}
