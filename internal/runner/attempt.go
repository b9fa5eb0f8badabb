package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// attempt is one execution of a Call.
type attempt struct {
	*Runner
	protocol.Call
	definitions *action.Definitions
	fence       *fence
	pipeline    *action.Pipeline
	step        *action.Step
	// action is the step's own, or its undo.
	action *action.Action
	record results.Attempt

	// state is what is known of the records that the call goes through. It is complete after reloadState.
	state jobstate.StepState
	// list is the generation whose items record is valid. It precedes state's if it was invalidated.
	list *jobstate.StepState
	// mayCall is set once jobstate has allowed a call in state's generation, and called once it was made.
	mayCall, called bool
	// output is what the call returned.
	output action.Output
	// preview has the call's request, once that has been evaluated.
	preview protocol.Preview
	// undone is the step that PhaseUndo reverses.
	undone *jobstate.StepState
	// storedValues has what the scope of a jq step loaded, to which its output may link.
	storedValues []jobstate.StoredValue
	cacheAccess
	downstreamAccess
	modelCall
}

// ExecuteStep runs one attempt of a step, an item or an undo, as a local or a regular activity.
func (r *Runner) ExecuteStep(ctx context.Context, call protocol.Call) (protocol.Reply, error) {
	return r.executeAttempt(ctx, call, nil)
}

// executeAttempt takes the step's definition, or nil to look it up in the runner's.
func (r *Runner) executeAttempt(ctx context.Context, call protocol.Call, step *action.Step) (protocol.Reply, error) {
	info := activity.GetInfo(ctx)
	// Temporal's timeout has been running since it sent the task, however late that arrived.
	if info.IsLocalActivity && call.TaskTime.Before(info.ScheduledTime) {
		info.ScheduledTime = call.TaskTime
	}
	progress, lost := resumeProgress(ctx, info, call)
	if _, taskLost := r.lostTasks.GetIfPresent(info.WorkflowExecution.RunID); taskLost && (call.Policy.MayHandOff || call.Policy.Timeout <= protocol.MaxLocalTimeout && !call.Shape.Undo) {
		progress.EffectUnknown = true
	}
	a := &attempt{Runner: r, Call: call, definitions: r.definitions.Load(), step: step}
	a.record = results.Attempt{ID: newAttemptID(info, info.Attempt), Worker: r.workerID, Start: time.Now().UTC()}
	if info.IsLocalActivity && !call.Handoff.LeaseEnd.IsZero() {
		return a.runUntilHandoff(ctx, info, progress)
	}
	ctx, a.fence = r.newFence(ctx, info, progress)
	return a.run(ctx, lost)
}

// run releases the attempt's fence. lost is the previous attempt, if that never reported its end.
func (a *attempt) run(ctx context.Context, lost *results.Attempt) (protocol.Reply, error) {
	memory.GrowStack()
	defer a.fence.release()
	a.fence.reservation.SetQueueKey(a.buildQueueKey())
	defer func() {
		if blob := a.output.Blob; blob != nil && blob.Release != nil {
			blob.Release()
		}
	}()
	if reply, isAdopted, err := a.adoptAttempt(ctx); isAdopted {
		return reply, err
	}
	if err := cmp.Or(a.checkLocation(a.Location), a.checkHandoff()); err != nil {
		return a.reportFailure(ctx, err)
	}
	if lost != nil && (a.Phase == protocol.PhaseRun || a.Phase == protocol.PhaseUndo) {
		a.recordAttemptEvent(ctx, jobstate.EventLost, *lost, "")
	}
	reply, err := a.runAdmitted(a.withPreviewHook(ctx), a.fence, a.withFlights(a.runWithTokens))
	if err != nil {
		return a.reportFailure(ctx, err)
	}
	return a.addCallPreview(reply), nil
}

func (a *attempt) runPhase(ctx context.Context) (protocol.Reply, error) {
	if a.Phase == protocol.PhaseListUndos {
		return a.listNestedUndos(ctx)
	}
	if err := a.findDefinition(); err != nil {
		return protocol.Reply{}, err
	}
	if a.Phase == protocol.PhaseUndo {
		return a.runUndo(ctx)
	}
	first := a.Path.Generation
	next, err := a.findGeneration(ctx, a.Path)
	switch {
	case err != nil:
		return protocol.Reply{}, err
	case next.Kind == jobstate.Reuse:
		return a.finishTransition(ctx, a.nextTransition)
	case next.Kind == jobstate.Switch:
		return a.buildSwitchReply(next.Alternative), nil
	case a.Phase == protocol.PhaseOpen:
		return a.openComposite(ctx, first)
	case a.Phase == protocol.PhaseClose, a.Phase == protocol.PhaseUntil:
		return a.closeComposite(ctx)
	case a.Phase == protocol.PhaseExpand:
		return a.expandList(ctx)
	case a.ConditionOnly && a.action.Cache == nil:
		return a.checkCondition(ctx, next.IdempotencyKey)
	case a.Phase == protocol.PhaseGather:
		return a.gatherOutputs(ctx)
	case a.Policy.Wait != "":
		return a.runWait(ctx, next.IdempotencyKey)
	}
	return a.runCall(ctx, next.IdempotencyKey)
}

// runCall evaluates `when`, writes the records that must precede the call, makes it and stores its output.
func (a *attempt) runCall(ctx context.Context, idempotencyKey string) (protocol.Reply, error) {
	scope, err := a.loadScope(ctx, a.action.Reads)
	if err != nil {
		return protocol.Reply{}, err
	}
	scope.IdempotencyKey = idempotencyKey
	if a.ExternalResult == nil {
		if run, err := evaluateCondition(ctx, a.action.When, scope); err != nil {
			return protocol.Reply{}, err
		} else if !run {
			return a.storeOutcome(ctx, jobstate.Outcome{Status: results.StatusSkipped})
		}
		if reply, isDone, err := a.useCache(ctx, scope); isDone {
			return reply, err
		}
		if err := a.checkPivotCancel(ctx); err != nil {
			return protocol.Reply{}, err
		}
		if err := a.acquirePermit(ctx, scope); err != nil {
			return protocol.Reply{}, err
		}
		next, err := a.writeIntentRecords(ctx)
		if err != nil {
			return protocol.Reply{}, err
		}
		if next.Kind == jobstate.Reuse {
			return a.buildReply(next.Outcome), nil
		}
		if next.Kind == jobstate.Switch {
			return a.buildSwitchReply(next.Alternative), nil
		}
		scope.IdempotencyKey = jobstate.PollKey(next.IdempotencyKey, a.Run, a.PollIteration)
		if a.Policy.External {
			return a.requestExternalActivity(ctx, scope)
		}
	}
	if err := a.invokeAction(ctx, scope); err != nil {
		return protocol.Reply{}, err
	}
	return a.acceptOutput(ctx, scope)
}

func newAttemptID(info activity.Info, number int32) string {
	if info.IsLocalActivity {
		return rand.Text()[:16] // a lost workflow task runs it again under the same activity ID
	}
	return fmt.Sprintf("%s/%s/%d", info.WorkflowExecution.RunID, info.ActivityID, number)
}

// parseRunID returns the run in the ID of a regular activity's attempt.
func parseRunID(attemptID string) string {
	runID, _, _ := strings.Cut(attemptID, "/")
	return runID
}

// resumeProgress returns the progress that this attempt starts from and, if the
// previous attempt never reported its end, what is known of that one.
func resumeProgress(ctx context.Context, info activity.Info, call protocol.Call) (protocol.Progress, *results.Attempt) {
	progress := call.Progress
	if !info.IsLocalActivity && activity.HasHeartbeatDetails(ctx) {
		progress = protocol.Progress{}
		if activity.GetHeartbeatDetails(ctx, &progress) != nil {
			progress = protocol.Progress{EffectUnknown: true}
		}
	}
	progress, lost := advanceProgress(progress, info.Attempt)
	if lost != nil {
		lost.ID, progress.OpenUntil = newAttemptID(info, info.Attempt-1), time.Now().UTC().Add(call.Policy.Heartbeat)
	}
	return progress, lost
}

// advanceProgress accounts for the attempts since the one that wrote p.
func advanceProgress(p protocol.Progress, attempt int32) (_ protocol.Progress, lost *results.Attempt) {
	if gap := int(attempt - p.Attempt - 1); gap > 0 {
		p.LostAttempts, p.CallCount, p.EffectUnknown = p.LostAttempts+gap, p.CallCount+gap, true
		lost = &results.Attempt{Number: p.CallCount}
	} else if !p.CallingSince.IsZero() {
		lost = &results.Attempt{Number: p.CallCount, Start: p.CallingSince}
	}
	p.EffectUnknown = p.EffectUnknown || p.IsOpen
	p.Attempt, p.IsOpen, p.CallingSince = attempt, true, time.Time{}
	return p, lost
}
