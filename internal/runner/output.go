package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// acceptOutput tests the call's output and stores it.
func (a *attempt) acceptOutput(ctx context.Context, scope *action.Scope) (protocol.Reply, error) {
	outcome, pending, err := a.checkOutput(ctx, scope)
	switch {
	case err != nil:
		return protocol.Reply{}, err
	case pending:
		reply := a.buildInterimReply()
		reply.Pending = true
		return reply, nil
	case a.action.Cache != nil:
		return a.storeAndCacheOutcome(ctx, scope, outcome)
	}
	outcome.Link = jobstate.FindLink(outcome.Output, a.storedValues...)
	return a.storeOutcome(ctx, outcome)
}

// checkOutput stores any blob of a.output, and returns the outcome if that passes the step's tests or is pending.
func (a *attempt) checkOutput(ctx context.Context, scope *action.Scope) (outcome jobstate.Outcome, pending bool, err error) {
	if blob := a.output.Blob; blob != nil {
		err := a.retryWrite(ctx, func(ctx context.Context) error {
			reference, err := a.store.PutBlob(ctx, a.Path, blob.Body, blob.Size, blob.ContentType)
			if err == nil {
				a.output.JSON, err = json.Marshal(reference)
			}
			return err
		})
		if err != nil {
			return outcome, false, err
		}
		if blob.WrapReference != nil {
			a.output.JSON = blob.WrapReference(a.output.JSON)
		}
	}
	outcome = a.buildOutcome()
	if err := jsonvalue.Validate(outcome.Output); err != nil {
		return outcome, false, newOutputError(results.ReasonTooLarge, "its output cannot be stored: %v", err)
	}
	// The call has taken effect, so its output is tested even if the attempt must stop.
	pending, err = a.testOutput(context.WithoutCancel(ctx), scope, outcome.Output)
	if f, ok := failure.As(err); ok && f.Reason == results.ReasonExpression && ctx.Err() != nil {
		err = context.Cause(ctx) // an evaluation that waits for memory ends with the attempt
	}
	return outcome, pending, err
}

// buildOutcome returns the call's output with its secrets redacted.
func (a *attempt) buildOutcome() jobstate.Outcome {
	output := a.definitions.Redactor.JSON(a.output.JSON)
	return jobstate.Outcome{Status: results.StatusOK, Model: a.output.Model, Redacted: !bytes.Equal(output, a.output.JSON), Output: output}
}

// newOutputError is the failure of a call that returned success.
func newOutputError(reason, format string, args ...any) error {
	return &failure.Error{Reason: reason, Detail: fmt.Sprintf(format, args...), Effect: failure.EffectApplied}
}

// testOutput applies `poll` and `expect` to output.
func (a *attempt) testOutput(ctx context.Context, scope *action.Scope, output json.RawMessage) (pending bool, err error) {
	var failed, done, passed bool
	if a.step.PollUntil != nil || a.step.Expect != nil {
		if scope.Output, err = decodeRetained(ctx, output); err != nil {
			return false, newOutputError(results.ReasonTooLarge, "its output cannot be tested: %v", err)
		}
	}
	if a.step.PollFailWhen != nil && !a.output.IsPending {
		failed, err = evaluateCondition(ctx, a.step.PollFailWhen, scope)
	}
	if err == nil && !failed && !a.output.IsPending {
		done, err = evaluateCondition(ctx, a.step.PollUntil, scope)
	}
	if done {
		passed, err = evaluateCondition(ctx, a.step.Expect, scope)
	}
	switch {
	case errors.Is(err, memory.ErrUnavailable):
		return false, err
	case err != nil:
		return false, newOutputError(results.ReasonExpression, "its output cannot be tested: %v", err)
	case failed:
		return false, newOutputError(results.ReasonPollFailed, "`fail_when` is true of the response")
	case !done && a.LastPoll:
		return false, newOutputError(results.ReasonPollTimeout, "`until` was still false when `for` ran out")
	case done && !passed:
		return false, newOutputError(results.ReasonRejected, "its output did not pass `expect`")
	}
	return !done, nil
}
