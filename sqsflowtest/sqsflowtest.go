// Package sqsflowtest runs a pipeline, or a workflow of package workflows, inside a Go test, as `sqsflow test` does:
// with the real engine, an in-memory store and a clock that skips every wait. It needs no server.
//
// A Go function that the test provides is called unless its step has a stub. Any other step that calls out must have
// one. Steps run one at a time, in the order in which they become ready, and pass no circuit breaker.
package sqsflowtest

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"
	"time"

	"go.temporal.io/sdk/testsuite"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/testrun"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
	"github.com/sqsflow/sqsflow/workflows"
)

// Options are the settings of one run. The zero value works.
type Options struct {
	// Stubs replace calls. A key is a name such as "charge", "pages[3].facts", "undo charge" or "facts fallback 1".
	// One stub serves every call. With none or several, the step must make exactly one call for each.
	Stubs map[string][]Stub
	// Env is all that a pipeline's expressions see of the environment.
	Env map[string]string
	// Store defaults to an empty one. A second run with the same store is a redrive of the job.
	Store *results.Store
	// Configure, if set, is called before the workflow starts, and before each run that continues it as new.
	// It can register plain activities, and schedule signals or a cancel.
	Configure func(*testsuite.TestWorkflowEnvironment)
}

// Stub is how a call ends.
type Stub struct {
	// Output is encoded as JSON. For a `wait_for_signal` step it is the signal's value.
	Output any
	// Err fails the call as it would a Go step: it is retried unless it is marked, as by sqsflow.Permanent.
	Err error
}

// Result is what a job did.
type Result[Out any] struct {
	// Output is set if the job completed, and Failure if it did not.
	Output  Out
	Failure *results.Failure
	// Calls has each attempt of a step or an undo, in order.
	Calls []Call
	// Undone has the steps whose undo succeeded, in order.
	Undone []string
	// Duration is how long the job took on the time-skipping clock.
	Duration time.Duration
}

// Call is one attempt of a step or of an undo.
type Call struct {
	// Name is written as a key of Options.Stubs is, with every index.
	Name string
	// Request has the evaluated fields of the step's kind. A Go function's argument is its member "with".
	Request        json.RawMessage
	IdempotencyKey string
}

// RunFiles runs each test in the *.test.yaml files beside a config, as a subtest. A `go` step that has no stub calls its function in steps.
func RunFiles(t *testing.T, configPath string, steps ...sqsflow.GoStep) {
	t.Helper()
	cases, err := testrun.LoadCases(loadConfig(t, configPath), configPath, nil)
	requireNoError(t, err)
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			report, err := c.Run(t.Context(), steps)
			requireNoError(t, err)
			for _, m := range report.Mismatches {
				t.Errorf("%s:%d: %s", report.File, m.Line, m.Message)
			}
		})
	}
}

// RunPipeline runs one job of a config's pipeline, and decodes its output as Out. name may be empty if the config has one pipeline.
// input is the message's payload. It fails the test if a call has no stub, but not if the job fails.
func RunPipeline[Out any](t testing.TB, configPath, name string, input any, options Options, steps ...sqsflow.GoStep) Result[Out] {
	t.Helper()
	cfg := loadConfig(t, configPath)
	p, nameErr := testrun.FindPipeline(cfg, name)
	if nameErr != nil {
		t.Fatal(nameErr)
	}
	runOptions := options.convert(t)
	for _, list := range runOptions.Stubs {
		if _, err := list.Target.FindKind(p); err != nil {
			t.Fatal(err)
		}
	}
	payload, err := jsonvalue.Marshal(input)
	requireNoError(t, err)
	result, err := testrun.RunPipeline(t.Context(), testrun.PipelineJob{Config: cfg, Pipeline: p, Payload: payload, GoSteps: steps}, runOptions)
	requireNoError(t, err)
	return convertResult[Out](t, result)
}

// RunWorkflow runs one job of a workflow, whose work ID is its name and ".test". definitions are its steps and its
// child workflows. It fails the test if a stub's step is never called, but not if the job fails.
func RunWorkflow[In, Out any](t testing.TB, workflow workflows.Definition[In, Out], input In, options Options, definitions ...workflows.Registrable) Result[Out] {
	t.Helper()
	runOptions := options.convert(t)
	for _, list := range runOptions.Stubs {
		list.MustBeUsed = true // only the run shows whether its name is a step's
	}
	job := testrun.WorkflowJob{WorkID: workflow.Name() + ".test", Type: workflow.Name(), Input: input, Definitions: append(slices.Clip(definitions), workflow)}
	result, err := testrun.RunWorkflow(t.Context(), job, runOptions)
	requireNoError(t, err)
	return convertResult[Out](t, result)
}

func (o Options) convert(t testing.TB) testrun.Options {
	t.Helper()
	options := testrun.Options{Env: o.Env, Store: o.Store, Configure: o.Configure}
	for _, name := range slices.Sorted(maps.Keys(o.Stubs)) {
		target, nameErr := testrun.ParseTarget(name)
		if nameErr != nil {
			t.Fatal(nameErr)
		}
		list := &testrun.StubList{Target: target, IsSequence: len(o.Stubs[name]) != 1}
		for _, stub := range o.Stubs[name] {
			output, err := jsonvalue.Marshal(stub.Output)
			requireNoError(t, err)
			converted := testrun.Stub{Output: output}
			if stub.Err != nil {
				converted = testrun.Stub{Failure: gostep.ClassifyError(name, stub.Err)}
				converted.Failure.Detail = stub.Err.Error()
			}
			list.Stubs = append(list.Stubs, converted)
		}
		options.Stubs = append(options.Stubs, list)
	}
	return options
}

func convertResult[Out any](t testing.TB, result *testrun.Result) Result[Out] {
	t.Helper()
	for _, m := range result.Mismatches {
		t.Error(m.Message)
	}
	converted := Result[Out]{Failure: result.Failure, Undone: result.Undone, Duration: result.Duration}
	for _, call := range result.Calls {
		converted.Calls = append(converted.Calls, Call(call))
	}
	if result.Failure == nil {
		var err error
		converted.Output, err = gostep.Decode[Out](result.Output)
		requireNoError(t, err)
	}
	return converted
}

func loadConfig(t testing.TB, path string) *pipeline.Config {
	t.Helper()
	cfg, err := sqsflow.Load(path)
	requireNoError(t, err)
	return cfg
}

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
