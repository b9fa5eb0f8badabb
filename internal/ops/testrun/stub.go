package testrun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.temporal.io/sdk/temporal"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// An `activity` step is sent to stubTaskQueue, where the sequencer changes its type to stubActivity.
	stubTaskQueue = "sqsflow.test"
	stubActivity  = "sqsflow.test_stub"
	// abandonTimeout is how long a Go function has to return once its context has ended.
	abandonTimeout = 10 * time.Second
)

// StubList has the stubs of one target.
type StubList struct {
	Target Target
	Stubs  []Stub
	// IsSequence gives each call its own stub. Otherwise there is one, for every call.
	IsSequence bool
	// MustBeUsed makes it a mismatch if the one stub serves no call.
	MustBeUsed bool
	Line       int
}

// Stub is how a call ends. At most one of Output, Failure and Response is set.
type Stub struct {
	Output   json.RawMessage
	Failure  *failure.Error
	Response *Response
	// Delay is how long after its wait began a signal arrives.
	Delay time.Duration
	// ExpectedRequest, if not nil, has fields that the request must have.
	ExpectedRequest any
	Line            int
}

func (s *Stub) getOutput() json.RawMessage {
	if s.Output == nil {
		return json.RawMessage("null")
	}
	return s.Output
}

func (l *StubList) checkUseCount(count int) *Mismatch {
	switch {
	case l.IsSequence && count < len(l.Stubs):
		return &Mismatch{l.Line, fmt.Sprintf("%s: expected %d calls, actual %d", l.Target, len(l.Stubs), count)}
	case !l.IsSequence && count == 0 && (l.MustBeUsed || l.Stubs[0].ExpectedRequest != nil):
		return &Mismatch{l.Line, fmt.Sprintf("%s: expected a call, actual none", l.Target)}
	}
	return nil
}

// pendingCall is a call whose request has been evaluated.
type pendingCall struct {
	target         Target
	request        *action.Request
	idempotencyKey string
}

// selectedStub is the stub of one call.
type selectedStub struct {
	Stub
	hasNext bool
}

// findStubList returns the list with the most indexes among those that match a call, or nil.
func (s *session) findStubList(call Target) (found *StubList) {
	for _, list := range s.Stubs {
		if list.Target.matches(call) && (found == nil || strings.Count(list.Target.Step, "[") > strings.Count(found.Target.Step, "[")) {
			found = list
		}
	}
	return found
}

// selectStub records a call, checks its request and returns its stub. It returns nil if a Go function is to be called.
func (s *session) selectStub(call pendingCall) *selectedStub {
	s.mu.Lock()
	defer s.mu.Unlock()
	request, _ := jsonvalue.Marshal(call.request.Fields) // a value that cannot be encoded is not sent either
	s.result.Calls = append(s.result.Calls, Call{call.target.String(), request, call.idempotencyKey})
	list := s.findStubList(call.target)
	function, _ := call.request.Fields["func"].(string)
	switch {
	case list != nil:
	case call.request.Kind == kindGo && s.goFunctions[function]:
		return nil
	case call.target.IsUndo:
		return &selectedStub{}
	case call.request.Kind == pipeline.KindWaitForSignal:
		return &selectedStub{Failure: &failure.Error{Reason: results.ReasonSignalTimeout}}
	default:
		return s.abortCall(Mismatch{Message: fmt.Sprintf("%s was called, and has no stub; add one, as in `%[1]s: {output: ...}`", call.target)})
	}

	index := 0
	if s.useCounts[list]++; list.IsSequence {
		index = s.useCounts[list] - 1
	}
	if index >= len(list.Stubs) {
		return s.abortCall(Mismatch{list.Line, fmt.Sprintf("%s: expected %d calls, actual %d or more", list.Target, len(list.Stubs), index+1)})
	}
	stub := list.Stubs[index]
	if stub.ExpectedRequest != nil {
		actual, _ := jsonvalue.DecodeStored(request) // it has just been encoded
		s.result.addMismatches(stub.Line, "request of "+call.target.String(), findDifferences("", stub.ExpectedRequest, actual, matchSubset))
	}
	return &selectedStub{stub, index+1 < len(list.Stubs)}
}

// abortCall returns a failure that neither `optional` nor `fallback` hides. It is called with mu held.
func (s *session) abortCall(mismatch Mismatch) *selectedStub {
	if !s.result.isAborted {
		s.result.isAborted, s.result.Mismatches = true, append(s.result.Mismatches, mismatch)
	}
	return &selectedStub{Failure: failure.New(results.ReasonInterrupted, "the call has no stub")}
}

func (s *session) recordSuccess(target Target) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if target.IsUndo {
		s.result.Undone = append(s.result.Undone, target.Step)
	}
}

// stubFunc returns a function that evaluates its request as execute does, and then takes its result from a stub.
func (s *session) stubFunc(execute action.Func) action.Func {
	return func(ctx context.Context, in *action.Invocation) (action.Output, error) {
		in = new(*in)
		in.Heartbeat = abandonTimeout // adaptCall has shortened it
		call := pendingCall{target: newTarget(getCall(ctx)), idempotencyKey: in.Scope.IdempotencyKey}
		for {
			output, stub, err := s.executeWithStub(ctx, execute, in, call)
			// A worker waits for such a failure to pass, and counts no attempt.
			if f, ok := failure.As(err); ok && stub != nil && stub.hasNext && (f.Classify() == failure.Throttled || f.Classify() == failure.AuthOrQuota) {
				continue
			}
			return output, err
		}
	}
}

var errStubbed = errors.New("the call has a stub, and was not sent")

// executeWithStub makes one call. stub is nil if it used none.
func (s *session) executeWithStub(ctx context.Context, execute action.Func, in *action.Invocation, call pendingCall) (output action.Output, stub *selectedStub, err error) {
	var response Response
	ctx = context.WithValue(ctx, responseKey{}, &response)
	output, err = execute(action.WithRequestHook(ctx, func(_ context.Context, request *action.Request) error {
		if call.request = request; request.Kind == pipeline.KindActivity {
			return nil // each of its attempts takes a stub
		}
		switch stub = s.selectStub(call); {
		case stub == nil:
		case stub.Response != nil:
			response = *stub.Response
		case request.Kind == kindLLM && stub.Failure == nil:
			response = buildCompletion(stub.Output)
		default:
			return errStubbed
		}
		return nil
	}), in)

	switch {
	case errors.Is(err, errStubbed) && stub.Failure != nil:
		return action.Output{}, stub, new(*stub.Failure)
	case errors.Is(err, errStubbed):
		if output = (action.Output{JSON: stub.getOutput()}); call.request.Kind == kindEmbed {
			output.InputTokens = readPromptTokens(stub.Output)
		}
	case err != nil:
		return output, stub, err
	case output.ExternalRequest != nil:
		s.redirectExternalCall(call, output.ExternalRequest)
		return output, nil, nil
	case getCall(ctx).Policy.Wait == protocol.WaitSignal:
		s.scheduleSignal(call)
	}
	s.recordSuccess(call.target)
	return output, stub, nil
}

// scheduleSignal sends a wait its signal, unless its stub is a failure.
func (s *session) scheduleSignal(call pendingCall) {
	call.request = &action.Request{Kind: pipeline.KindWaitForSignal}
	if stub := s.selectStub(call); stub.Failure == nil {
		message := protocol.SignalMessage{Step: call.target.Step, Value: stub.getOutput()}
		s.env.RegisterDelayedCallback(func() { s.env.SignalWorkflow(protocol.SignalName, message) }, max(stub.Delay, time.Nanosecond))
	}
}

func (s *session) redirectExternalCall(call pendingCall, request *protocol.ExternalActivityRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request.TaskQueue, request.With = stubTaskQueue, fmt.Append(nil, len(s.externalCalls))
	s.externalCalls = append(s.externalCalls, call)
}

// respondToExternalCall is stubActivity.
func (s *session) respondToExternalCall(_ context.Context, index int) (json.RawMessage, error) {
	s.mu.Lock()
	call := s.externalCalls[index]
	s.mu.Unlock()
	stub := s.selectStub(call)
	if f := stub.Failure; f != nil {
		return nil, temporal.NewApplicationErrorWithOptions(f.Detail, "", temporal.ApplicationErrorOptions{NonRetryable: !f.IsRetryable()})
	}
	s.recordSuccess(call.target)
	return stub.getOutput(), nil
}
