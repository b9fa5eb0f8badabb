// Package testrun runs one job in this process: the real engine, runner and expressions, with an in-memory store, a
// time-skipping clock and stubs in place of calls. `sqsflow test` and package sqsflowtest are built on it.
package testrun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/engine"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/runner"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// idleTimeout is how long a run may make no progress on the wall clock, as when a Go function blocks.
	idleTimeout = time.Minute
	// maxRuns ends a test whose workflow always continues as new.
	maxRuns = 1000
)

// Options are the settings that a pipeline and a Go workflow share. The zero value works.
type Options struct {
	Stubs []*StubList
	// Env is all that expressions see of the environment.
	Env map[string]string
	// StartTime defaults to now, and Store to an empty one.
	StartTime time.Time
	Store     *results.Store
	// Configure, if set, is called before each run starts.
	Configure func(*testsuite.TestWorkflowEnvironment)
}

// Result is what a job did.
type Result struct {
	WorkID string
	// Output is set if the job completed, and Failure if it did not.
	Output  json.RawMessage
	Failure *results.Failure
	// Calls has each attempt, and Undone the steps whose undo succeeded, in order.
	Calls  []Call
	Undone []string
	// Duration is measured on the time-skipping clock.
	Duration time.Duration
	// Mismatches has the calls that differed from their stubs, and the stubs that were not used.
	Mismatches []Mismatch
	// isAborted is set if a call had no stub, which is then the cause of Failure.
	isAborted bool
}

// Call is one attempt of a step or of an undo.
type Call struct {
	// Name is the Target, with every index.
	Name           string          `json:"name"`
	Request        json.RawMessage `json:"request"`
	IdempotencyKey string          `json:"-"`
}

// Mismatch is a difference between a test and its run. Line is 0 for a test that is written in Go.
type Mismatch struct {
	Line    int    `json:"line"`
	Message string `json:"message"`
}

// session is one job.
type session struct {
	Options
	env *testsuite.TestWorkflowEnvironment
	// goFunctions has the names of the Go functions that are called if their step has no stub.
	goFunctions map[string]bool

	mu     sync.Mutex
	result Result
	// useCounts counts the calls that each list has served.
	useCounts map[*StubList]int
	// externalCalls has the calls of `activity` steps. The argument of stubActivity is an index in it.
	externalCalls []pendingCall
}

func newSession(options Options) *session {
	options.StartTime = cmp.Or(options.StartTime, time.Now())
	if options.Store == nil {
		options.Store = results.NewMemoryStore()
	}
	return &session{Options: options, goFunctions: map[string]bool{}, useCounts: map[*StubList]int{}}
}

// workflowStart is how a job's first run starts. register adds the job's workflows and activities to each run's environment.
type workflowStart struct {
	options      client.StartWorkflowOptions
	workflowType string
	args         []any
	register     func(*testsuite.TestWorkflowEnvironment) error
}

// runJob runs a workflow, and each run that continues it. Its error means that the job did not close.
func (s *session) runJob(ctx context.Context, start workflowStart) (*Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s.result.WorkID = start.options.ID
	var previous *workflow.Info
	for range maxRuns {
		sequencer := &sequencer{}
		if err := s.prepareEnvironment(ctx, start, sequencer, previous); err != nil {
			return nil, err
		}
		if err := s.executeWorkflow(ctx, start); err != nil {
			return nil, err
		}
		next, isContinued := errors.AsType[*workflow.ContinueAsNewError](s.env.GetWorkflowError())
		if !isContinued {
			return s.readResult(ctx)
		}
		previous, start.workflowType, start.args = sequencer.rootInfo, next.WorkflowType.Name, nil
		for _, payload := range next.Input.GetPayloads() {
			start.args = append(start.args, converter.NewRawValue(payload))
		}
	}
	return nil, fmt.Errorf("the workflow continued as new %d times, which is the limit of a test", maxRuns)
}

// prepareEnvironment replaces s.env, which serves one run. previous is the run that this one continues, or nil.
func (s *session) prepareEnvironment(ctx context.Context, start workflowStart, sequencer *sequencer, previous *workflow.Info) error {
	now := s.StartTime
	if previous != nil {
		now = s.env.Now()
	}
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	s.env = suite.NewTestWorkflowEnvironment()
	s.env.RegisterActivityWithOptions(s.respondToExternalCall, activity.RegisterOptions{Name: stubActivity})
	s.env.SetStartTime(now)
	s.env.SetTestTimeout(idleTimeout)
	s.env.SetStartWorkflowOptions(start.options)
	s.env.SetWorkerOptions(worker.Options{
		Interceptors:              []interceptor.WorkerInterceptor{engine.Interceptor(), sequencer},
		BackgroundActivityContext: runner.WithoutCircuits(expr.WithTestEnv(ctx, s.Env)), DeadlockDetectionTimeout: idleTimeout,
	})
	if previous != nil {
		memo := map[string]any{}
		for name, payload := range previous.Memo.GetFields() {
			memo[name] = converter.NewRawValue(payload)
		}
		s.env.SetContinuedExecutionRunID(previous.WorkflowExecution.RunID)
		if err := s.env.SetMemoOnStart(memo); err != nil {
			return err
		}
	}
	err := start.register(s.env)
	if err == nil && s.Configure != nil {
		s.Configure(s.env)
	}
	return err
}

// executeWorkflow returns once the run has closed, or ctx has ended.
func (s *session) executeWorkflow(ctx context.Context, start workflowStart) error {
	done := make(chan error, 1)
	go func() {
		err := errors.New("the workflow's goroutine exited") // as t.FailNow in a callback makes it
		defer func() {
			if cause := recover(); cause != nil { // how the SDK reports a workflow that is stuck
				err = fmt.Errorf("the run did not close: %v", cause)
			}
			done <- err
		}()
		s.env.ExecuteWorkflow(start.workflowType, start.args...)
		err = nil
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		return err
	}
}

func (s *session) readResult(ctx context.Context) (*Result, error) {
	result, runErr := s.finishResult(), s.env.GetWorkflowError()
	result.Duration = s.env.Now().Sub(s.StartTime)
	if runErr != nil {
		var err error
		result.Failure, err = convertRunError(runErr)
		return result, err
	}
	stored, err := s.Store.Result(ctx, result.WorkID)
	if err != nil {
		return nil, fmt.Errorf("read the result of %s: %w", result.WorkID, err)
	}
	result.Output = stored.Output
	return result, nil
}

// finishResult returns a copy of the result, with a mismatch for each stub that should have been used.
func (s *session) finishResult() *Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	result := s.result
	for _, list := range s.Stubs {
		if mismatch := list.checkUseCount(s.useCounts[list]); mismatch != nil && !result.isAborted {
			result.Mismatches = append(slices.Clip(result.Mismatches), *mismatch)
		}
	}
	return &result
}

// convertRunError returns an error if the run has not closed its job.
func convertRunError(err error) (*results.Failure, error) {
	if stepErr := protocol.FindStepError(err); stepErr != nil {
		return stepErr.ToPublic(), nil
	}
	if temporal.IsCanceledError(err) {
		return &results.Failure{Reason: results.ReasonCanceled, Detail: "the workflow was canceled"}, nil
	}
	if app, ok := errors.AsType[*temporal.ApplicationError](err); ok {
		return &results.Failure{Reason: cmp.Or(app.Type(), workflowrun.Failed), Detail: app.Error()}, nil
	}
	return nil, fmt.Errorf("the run ended with no result and no failure: %w", err)
}
