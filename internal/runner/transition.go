package runner

import (
	"context"
	"errors"
	"reflect"
	"time"

	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/retry"
)

const (
	// listingTTL is how long a local attempt trusts the listing that its own workflow task made.
	listingTTL = 2 * time.Second
	// finalWriteTimeout is how long an attempt that must stop still tries to store the result of its call.
	finalWriteTimeout = 10 * time.Second
)

var writeRetry = retry.Policy{Initial: 100 * time.Millisecond, Max: 5 * time.Second}

func (a *attempt) buildRequest() jobstate.Request {
	request := jobstate.Request{
		Run: a.Run, Attempt: a.record, Definition: a.step.Digest, Input: a.Input, Function: a.Function, Earlier: a.Earlier.Generations(), Heartbeat: a.Policy.Heartbeat,
		HasUndo: a.Shape.Undo && a.Phase == protocol.PhaseRun, IsRerun: a.IsRerun,
		FailUnknown: a.Policy.FailUnknown && (a.Phase == protocol.PhaseRun || a.Phase == protocol.PhaseUndo),
	}
	request.Alternative, request.FollowsRejection = a.Alternative, a.FollowsRejection
	if a.Phase == protocol.PhaseRun {
		request.IsPivot, request.HasFallback, request.NoSideEffects = a.Shape.Pivot, a.Shape.Fallback, a.Policy.NoSideEffects
	}
	if a.Phase == protocol.PhaseWaive {
		request.Waive, request.Attempt.End = a.Cause, time.Now().UTC()
	}
	return request
}

func (a *attempt) nextTransition() jobstate.Transition {
	return a.state.NextTransition(a.buildRequest())
}

// isKnownEmpty reports whether the step is known to have no records but this attempt's own.
func (a *attempt) isKnownEmpty() bool {
	info := a.fence.info
	if info.IsLocalActivity {
		return a.HasNoRecords && time.Since(a.ListedAt) < listingTTL
	}
	// A reset replays the listing in a run with another ID.
	return a.HasNoRecords && info.Attempt == 1 && info.WorkflowExecution.RunID == a.Run
}

// findGeneration reads upward from path to the generation in use, and returns its transition without applying it.
func (a *attempt) findGeneration(ctx context.Context, path jobstate.StepPath) (next jobstate.Transition, err error) {
	var types []jobstate.RecordType
	if !a.isKnownEmpty() {
		types = append(types, jobstate.RecordOutcome)
		if a.Phase == protocol.PhaseExpand {
			types = append(types, jobstate.RecordItems)
		}
		if a.MayBeInvalidated {
			types = append(types, jobstate.RecordInvalidated)
		}
		if a.Shape.Fallback && a.Phase == protocol.PhaseRun {
			types = append(types, jobstate.RecordAlternative)
		}
	}
	for next.Path = path; ; {
		if a.Phase != protocol.PhaseUndo {
			a.Path = next.Path
		}
		if a.state, err = a.store.ReadStepState(ctx, next.Path, types...); err != nil {
			return next, err
		}
		if items := a.state.Items; items != nil && items.Needs.IsComputedFrom(a.Earlier.Generations()) {
			a.list = new(a.state)
		}
		switch next = a.nextTransition(); next.Kind {
		case jobstate.NextGeneration:
			continue
		case jobstate.Refuse:
			return next, reportedError{next.Failure}
		}
		a.mayCall = next.Kind == jobstate.Call
		return next, nil
	}
}

// reloadState reads every record of the generation.
func (a *attempt) reloadState(ctx context.Context) error {
	state, err := a.store.LoadStepState(ctx, a.state.Path)
	if previous := a.state.Previous; err == nil && previous != nil {
		state.Previous, err = a.store.LoadLatestStarted(ctx, previous.Path)
	}
	if err == nil {
		a.state = state
	}
	return err
}

// loadPrevious finds the latest earlier generation that was started, unless it was for another item.
func (a *attempt) loadPrevious(ctx context.Context) (*jobstate.StepState, error) {
	for limit := range a.Path.Predecessors() {
		previous, err := a.store.LoadLatestStarted(ctx, limit)
		if err != nil {
			return nil, err
		}
		if previous == nil {
			continue
		}
		previousAncestors := previous.Path.Ancestors()
		for i, path := range a.Path.Ancestors() {
			if path.Index() == nil || path.Parent().Prefix() == previousAncestors[i].Parent().Prefix() {
				continue
			}
			item, err := a.loadItem(ctx, path)
			previousItem, previousErr := a.loadItem(ctx, previousAncestors[i])
			if err = errors.Join(err, previousErr); err != nil || !reflect.DeepEqual(item, previousItem) {
				return nil, err
			}
		}
		return previous, nil
	}
	return nil, nil
}

// applyTransition applies the writes of the transition that decide returns. If one
// finds its key taken, it reads the records and decides again.
func (a *attempt) applyTransition(ctx context.Context, decide func() jobstate.Transition) (next jobstate.Transition, err error) {
	if next = decide(); len(next.Writes) == 0 {
		return next, nil
	}
	err = a.retryWrite(ctx, func(ctx context.Context) error {
		for {
			if applied, err := a.store.Apply(ctx, next.Writes...); applied || err != nil {
				return err
			}
			if err := a.reloadState(ctx); err != nil {
				return err
			}
			next = decide()
		}
	})
	return next, err
}

var errGenerationClosed = errors.New("an attempt from an earlier run closed this generation first")

// applyOrRefuse is applyTransition, with an error for any transition but Call, Reuse and Switch.
func (a *attempt) applyOrRefuse(ctx context.Context, decide func() jobstate.Transition) (jobstate.Transition, error) {
	next, err := a.applyTransition(ctx, decide)
	switch {
	case err != nil:
		return next, err
	case next.Kind == jobstate.NextGeneration:
		return next, errGenerationClosed
	case next.Kind == jobstate.Refuse:
		return next, reportedError{next.Failure}
	}
	return next, nil
}

// finishTransition applies a transition that ends in an accepted outcome.
func (a *attempt) finishTransition(ctx context.Context, decide func() jobstate.Transition) (protocol.Reply, error) {
	next, err := a.applyOrRefuse(ctx, decide)
	if stored := a.state.Outcome; a.called && stored != nil && stored.Attempt.ID != a.record.ID {
		a.recordAttemptEvent(ctx, jobstate.EventLate, a.record, "another attempt's outcome was stored first")
	}
	if err != nil {
		return protocol.Reply{}, err
	}
	return a.buildReply(next.Outcome), nil
}

// storeOutcome offers an accepted outcome, and replies with whichever was stored first.
func (a *attempt) storeOutcome(ctx context.Context, outcome jobstate.Outcome) (protocol.Reply, error) {
	if a.record.End.IsZero() {
		a.record.End = time.Now().UTC()
	}
	outcome.OpenUntil = a.computeOpenUntil()
	return a.finishTransition(ctx, func() jobstate.Transition { return a.state.Accept(a.buildRequest(), outcome) })
}

// computeOpenUntil returns Outcome.OpenUntil, which only an undo reads.
func (a *attempt) computeOpenUntil() time.Time {
	if !a.Shape.Undo {
		return time.Time{}
	}
	return a.fence.readProgress().OpenUntil
}

// writeIntentRecords writes the records that must precede the call.
func (a *attempt) writeIntentRecords(ctx context.Context) (next jobstate.Transition, err error) {
	if err := a.checkMayStart(ctx); err != nil {
		return next, err
	}
	request := a.buildRequest()
	if (request.HasUndo || request.HasFallback) && !a.isKnownEmpty() {
		if err := a.loadUndoState(ctx); err != nil {
			return next, err
		}
	}
	if request.IsPivot {
		if err := a.decidePivot(ctx); err != nil {
			return next, err
		}
	}
	if next, err = a.applyOrRefuse(ctx, a.nextTransition); err == nil && next.EarlierCallUnknown {
		a.fence.updateProgress(func(p *protocol.Progress) {
			if p.EffectUnknown = true; a.state.Started != nil && a.PollIteration == 0 {
				p.OpenUntil = time.Now().UTC().Add(a.state.Started.Heartbeat)
			}
		})
	}
	return next, err
}

// loadUndoState reads whether the run's rollback has begun, and which effect an earlier generation has left.
func (a *attempt) loadUndoState(ctx context.Context) (err error) {
	// An item's child workflow outlives a reset, so it must notice the rollback of the run that replaced its parent.
	var step jobstate.StepState
	if a.Path.IsInComposite() {
		err = a.checkNoRollback(ctx)
	} else {
		step, err = a.store.ReadStepState(ctx, a.Path.TopLevel(), jobstate.RecordRetired)
	}
	if a.state.Retired = step.Retired; err != nil {
		return err
	}
	if a.state.Previous, err = a.loadPrevious(ctx); a.state.Previous == nil || !a.ReplacesResult {
		return err
	}
	job, err := a.store.LoadJobState(ctx, a.Path.WorkID)
	a.state.Previous.IsCommitted = err == nil && job.IsCommitted(a.state.Previous.Path)
	return err
}

// retryWrite repeats write until it succeeds, because failing would repeat the call. It ends finalWriteTimeout after ctx.
func (a *attempt) retryWrite(ctx context.Context, write func(context.Context) error) error {
	writeCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finalWriteTimeout, cancel) })()
	return writeRetry.Do(writeCtx, func() error {
		err := write(writeCtx)
		if err != nil {
			a.log.Warn("cannot write to the results store; trying again", zap.String("work_id", a.Path.WorkID), zap.String("step", a.Path.Name()), zap.Error(err))
		}
		return err
	})
}

// buildReply reports an accepted outcome to the workflow.
func (a *attempt) buildReply(outcome *jobstate.Outcome) protocol.Reply {
	reply, omitted := protocol.Reply{Summary: outcome.Summary}, outcome.Output
	if a.Path.IsNested() {
		reply = a.buildInterimReply()
	} else if len(outcome.Output) <= jobstate.InlineBytes {
		reply.Output, omitted = outcome.Output, nil
	}
	reply.Preview = a.buildPreview(omitted, &a.Path)
	return reply
}

// buildInterimReply reports only which generation is in use.
func (a *attempt) buildInterimReply() (reply protocol.Reply) {
	reply.Summary.Generation = a.Path.Generation
	return reply
}
