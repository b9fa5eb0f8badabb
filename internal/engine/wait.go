package engine

import (
	"fmt"
	"slices"
	"strings"

	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
)

const (
	// maxDescribedWaits bounds the waits that the UI lists.
	maxDescribedWaits = 20
	// maxSummaryBytes keeps a timer's summary, once it is encoded, within Temporal's 400 bytes.
	maxSummaryBytes = 200
)

// waitSet is the open waits of one workflow run. The zero value works.
type waitSet struct {
	// descriptions has a sentence for each wait, oldest first. instructions follows them in the UI.
	descriptions []string
	instructions string
	// The rest is set if the workflow receives users' signals. woken has the wake signals that it has sent itself.
	signals   workflow.ReceiveChannel
	isStoring bool
	woken     map[string]bool
}

// runWait takes a step that sleeps or waits for a signal to its outcome. While it waits, it holds only a timer.
func (e *executor) runWait(ctx workflow.Context, action protocol.Action, call protocol.Call) (protocol.Reply, *protocol.StepError) {
	wakeName := protocol.WakeSignal(call.Path)
	wakes := workflow.GetSignalChannel(ctx, wakeName)
	// A wake that arrives during the call is for a signal that the call may have missed, so it stays.
	checkWait := func() (protocol.Reply, *protocol.StepError) {
		delete(e.waits.woken, wakeName)
		for wakes.Len() > 0 {
			wakes.ReceiveAsync(nil)
		}
		call.Wait.Now = workflow.Now(ctx)
		return e.executeCall(ctx, asLocalAction(action), call)
	}
	reply, stepErr := checkWait()
	if stepErr != nil || reply.WaitUntil.IsZero() {
		return reply, stepErr
	}
	call.Path.Generation, call.HasNoRecords, call.Wait.Until = reply.Summary.Generation, false, reply.WaitUntil
	// The SDK's test environment gives no first run ID, and has no server to query.
	call.Wait.MustQueryJob = action.Wait == protocol.WaitSignal && e.waits.signals == nil && workflow.GetInfo(ctx).FirstRunID != ""

	description := jobstate.Wait{Path: call.Path, IsSleep: action.Wait == protocol.WaitSleep, Until: reply.WaitUntil}.Describe()
	removeWait := e.waits.add(ctx, description)
	defer e.trackOperation(1)()
	timerCtx, cancelTimer := workflow.WithCancel(ctx)
	summary, _, _ := strings.Cut(description, ": ")
	timer := workflow.NewTimerWithOptions(timerCtx, reply.WaitUntil.Sub(workflow.Now(ctx)), workflow.TimerOptions{Summary: truncate.Text(summary, maxSummaryBytes)})
	// A user's Temporal signal that arrived in time is stored before the timeout takes effect.
	isDue := func() bool { return timer.IsReady() && !e.waits.hasUnstoredSignal() }
	for stepErr == nil && !reply.WaitUntil.IsZero() {
		if workflow.Await(ctx, func() bool { return isDue() || wakes.Len() > 0 || e.waits.woken[wakeName] }) != nil || ctx.Err() != nil {
			stepErr = newCanceledError()
			break
		}
		call.Wait.IsDue = isDue()
		reply, stepErr = checkWait()
	}
	// These issue commands, so they are not deferred: that would also run them when the workflow leaves the worker's cache.
	cancelTimer()
	removeWait()
	return reply, stepErr
}

// add shows a wait in the UI and to the bridge, until the returned function is called.
func (s *waitSet) add(ctx workflow.Context, description string) func() {
	setWaiting := func(isWaiting bool) {
		if err := workflow.UpsertMemo(ctx, map[string]any{workflowrun.WaitingMemoKey: isWaiting}); err != nil {
			panic(fmt.Sprintf("the payload codec failed: %v", err)) // as in getResult
		}
	}
	if s.descriptions = append(s.descriptions, description); len(s.descriptions) == 1 {
		setWaiting(true)
	}
	s.updateDetails(ctx)
	return func() {
		i := slices.Index(s.descriptions, description)
		if s.descriptions = slices.Delete(s.descriptions, i, i+1); len(s.descriptions) == 0 {
			setWaiting(false)
		}
		s.updateDetails(ctx)
	}
}

// updateDetails sets the UI's current details, which are not part of the history.
func (s *waitSet) updateDetails(ctx workflow.Context) {
	var details strings.Builder
	for _, description := range s.descriptions[:min(len(s.descriptions), maxDescribedWaits)] {
		fmt.Fprintf(&details, "- %s\n", description)
	}
	if omittedCount := len(s.descriptions) - maxDescribedWaits; omittedCount > 0 {
		fmt.Fprintf(&details, "- and %d more\n", omittedCount)
	}
	workflow.SetCurrentDetails(ctx, strings.TrimSpace(details.String()+"\n"+s.instructions))
}
