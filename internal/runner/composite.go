package runner

import (
	"context"
	"encoding/json"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// openComposite evaluates the `when` of a block or a repeat that has no output yet. body is its first usable generation.
func (a *attempt) openComposite(ctx context.Context, body int) (protocol.Reply, error) {
	reply, err := a.checkCondition(ctx, "")
	if err == nil && reply.Pending {
		reply = a.buildInterimReply()
		reply.Body = &body
	}
	return reply, err
}

// closeComposite stores the output of a block's last step as the block's. It does so for a repeat's iteration if `until` is true of it.
func (a *attempt) closeComposite(ctx context.Context) (protocol.Reply, error) {
	last, err := a.store.ReadOutcome(ctx, *a.Last)
	if err != nil {
		return protocol.Reply{}, err
	}
	if a.Phase == protocol.PhaseUntil {
		switch done, err := a.testIteration(ctx, last.Output); {
		case err != nil:
			return protocol.Reply{}, err
		case !done && a.LastPoll:
			return protocol.Reply{}, failure.New(results.ReasonMaxIterations, "`until` was still false after %d iterations; raise max_iterations, and redrive the job", *a.Last.Iteration()+1)
		case !done:
			return protocol.Reply{Pending: true}, nil
		}
	}
	link := jobstate.FindLink(last.Output, jobstate.StoredValue{Key: a.Last.Key(jobstate.RecordOutcome), Value: last.Output, Link: last.Link})
	return a.storeJoinedOutcome(ctx, jobstate.Outcome{Status: results.StatusOK, Model: last.Model, Redacted: last.Redacted, Link: link, Output: last.Output})
}

func (a *attempt) testIteration(ctx context.Context, output json.RawMessage) (bool, error) {
	scope, err := a.loadScopeAt(ctx, *a.Last, a.step.RepeatUntil.Reads())
	if err == nil {
		scope.Output, err = decodeRetained(ctx, output)
	}
	if err != nil {
		return false, err
	}
	return evaluateCondition(ctx, a.step.RepeatUntil, scope)
}

// storeJoinedOutcome stores an outcome that is made of nested ones.
func (a *attempt) storeJoinedOutcome(ctx context.Context, outcome jobstate.Outcome) (protocol.Reply, error) {
	// Without MayBeInvalidated, a late attempt can only write to a generation that the rollback has invalidated.
	if a.MayBeInvalidated {
		if err := a.checkNoRollback(ctx); err != nil {
			return protocol.Reply{}, err
		}
	}
	return a.storeOutcome(ctx, outcome)
}

// checkNoRollback refuses the work of a run that has been rolled back. A reset or a child workflow can outlive that.
func (a *attempt) checkNoRollback(ctx context.Context) error {
	if a.Decision == nil {
		return nil
	}
	isRolledBack, err := a.store.IsRolledBack(ctx, a.Path.WorkID, *a.Decision)
	if isRolledBack {
		return reportedError{jobstate.NewRolledBackError()}
	}
	return err
}

func (a *attempt) listNestedUndos(ctx context.Context) (protocol.Reply, error) {
	undos, err := a.store.ListNestedUndos(ctx, a.Path)
	return protocol.Reply{PendingUndos: undos}, err
}
