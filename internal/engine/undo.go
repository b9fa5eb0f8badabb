package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// runPendingUndo undoes a step, or the items or iterations of one. step is the zero value if the plan lacks it.
func (e *executor) runPendingUndo(ctx workflow.Context, step protocol.Step, undo jobstate.PendingUndo, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	if call.Path = undo.Path; !step.HasUndo() {
		return protocol.Reply{}, newMissingUndoError(call.Path)
	}
	if undo.ItemCount == 0 && undo.IterationCount == 0 {
		return e.undoCall(ctx, step, call)
	}
	if step.Undo != nil {
		call.Policy = step.Undo.Policy
	}
	call.Shape = protocol.Shape{Block: step.Steps != nil, Repeat: step.MaxIterations > 0}
	return e.runItems(ctx, protocol.ChildInput{Step: step, Call: call, ItemCount: max(undo.ItemCount, undo.IterationCount), Pending: undo})
}

// undoElement runs the pending undos of one of a list's items or iterations, later steps first.
func (e *executor) undoElement(ctx workflow.Context, list *protocol.ChildInput, index int) (reply protocol.Reply, firstErr *protocol.StepError) {
	call := list.Call
	if call.Path = list.Call.Path.WithItem(index); list.Pending.IterationCount > 0 {
		call.Path = list.Call.Path.WithIteration(index)
	}
	if !list.Pending.IsNested {
		return e.undoCall(ctx, list.Step, call)
	}
	request := call
	request.Phase = protocol.PhaseListUndos
	listed, firstErr := e.executeCall(ctx, protocol.Action{Local: true}, request)
	plan := protocol.Plan{Steps: []protocol.Step{list.Step}}
	findName := func(undo jobstate.PendingUndo) string {
		return list.Step.Name + strings.TrimPrefix(undo.Path.DefinitionName(), call.Path.DefinitionName())
	}
	slices.SortStableFunc(listed.PendingUndos, func(a, b jobstate.PendingUndo) int { return comparePositions(plan, findName(b), findName(a)) })
	for _, undo := range listed.PendingUndos {
		step, _ := plan.FindStep(findName(undo))
		undone, stepErr := e.runPendingUndo(ctx, step, undo, call)
		reply.Undo, firstErr = mergeUndoResults(reply.Undo, undone.Undo), cmp.Or(firstErr, stepErr)
	}
	return reply, firstErr
}

// undoCall runs the undo of the alternative that was called at call.Path. Only the runner knows which that is.
func (e *executor) undoCall(ctx workflow.Context, step protocol.Step, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	if step.Undo == nil {
		call.Alternative = 1 + slices.IndexFunc(step.Fallback, func(a protocol.Alternative) bool { return a.Undo != nil })
	}
	for {
		alternative, _ := step.SelectAlternative(call.Alternative)
		if alternative.Undo == nil {
			return protocol.Reply{}, newMissingUndoError(call.Path)
		}
		call.Policy = alternative.Undo.Policy
		reply, stepErr := e.runAction(ctx, *alternative.Undo, call)
		if stepErr != nil || reply.Switch == nil {
			return reply, stepErr
		}
		call.Alternative = *reply.Switch
	}
}

// newUndoCall returns the undo of a call that this run has just seen fail.
func newUndoCall(of protocol.Call, step protocol.Step, cause failure.Error) protocol.Call {
	return protocol.Call{
		Pipeline: of.Pipeline, Location: of.Location, Class: of.Class, Path: of.Path, Run: of.Run, Alternative: of.Alternative,
		Phase: protocol.PhaseUndo, Policy: step.Undo.Policy, Cause: &cause,
	}
}

func newMissingUndoError(path jobstate.StepPath) *protocol.StepError {
	return &protocol.StepError{Step: path.Step, Detail: fmt.Sprintf("step %s has a pending undo, but the pipeline no longer has one for it", path.Name())}
}

// comparePositions orders two steps as the config lists them. A step that the plan lacks is first.
func comparePositions(plan protocol.Plan, a, b string) int {
	_, positionA := plan.LocateStep(a)
	_, positionB := plan.LocateStep(b)
	return slices.Compare(positionA, positionB)
}

// mergeUndoResults returns the result of several undos, which is deferred if any was.
func mergeUndoResults(merged, next jobstate.UndoResult) jobstate.UndoResult {
	if merged == jobstate.UndoDeferred {
		return merged
	}
	return cmp.Or(next, merged)
}
