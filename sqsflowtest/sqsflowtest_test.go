package sqsflowtest_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/activities"
	"github.com/sqsflow/sqsflow/results"
	"github.com/sqsflow/sqsflow/sqsflowtest"
	"github.com/sqsflow/sqsflow/workflows"
)

const engineConfig = "testdata/engine/sqsflow.yaml"

func TestEveryExamplePassesItsTests(t *testing.T) {
	t.Parallel()
	configs, err := filepath.Glob("../examples/*/sqsflow.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, configs)
	for _, config := range configs {
		t.Run(filepath.Base(filepath.Dir(config)), func(t *testing.T) { sqsflowtest.RunFiles(t, config) })
	}
}

func TestStubsDriveEveryKindOfStep(t *testing.T) {
	t.Setenv("OCR_URL", "http://127.0.0.1:1") // a test must not see it
	sqsflowtest.RunFiles(t, engineConfig)
}

func TestPipelineCallsGoStepThatHasNoStub(t *testing.T) {
	t.Parallel()
	confirm := sqsflow.Step("confirm", func(_ context.Context, step *sqsflow.StepContext, in struct{ ID int }) (int, error) {
		if in.ID == 2 {
			return 0, sqsflow.WithReason(errors.New("no seats"), "sold_out")
		}
		return in.ID * 10, nil
	})
	options := sqsflowtest.Options{Stubs: map[string][]sqsflowtest.Stub{"book": {{Output: "ticket"}}, "extra": {{}}}}
	require.Equal(t, 10, sqsflowtest.RunPipeline[int](t, engineConfig, "activities", map[string]int{"id": 1}, options, confirm).Output)

	result := sqsflowtest.RunPipeline[int](t, engineConfig, "activities", map[string]int{"id": 2}, options, confirm)
	require.Equal(t, "sold_out", result.Failure.Reason)
	require.Equal(t, []string{"book"}, result.Undone)
	require.JSONEq(t, `{"type": "Cancel", "task_queue": "travel", "with": "ticket"}`, string(result.Calls[3].Request))
}

var (
	charge = activities.Define("charge", func(_ context.Context, cents int) (string, error) { return fmt.Sprint("ch_", cents), nil }).
		WithUndo(func(context.Context, int, *string) error { return nil })
	ship  = activities.Define("ship", func(_ context.Context, payment string) (string, error) { return "shipped " + payment, nil })
	order = workflows.Define("order", func(ctx workflow.Context, cents int) (string, error) {
		payment, err := workflows.ExecuteStep(ctx, "charge", charge, cents).Get(ctx)
		if err == nil {
			err = workflow.Sleep(ctx, 24*time.Hour)
		}
		if err != nil {
			return "", err
		}
		return workflows.ExecuteStep(ctx, "ship", ship, payment).Get(ctx)
	})
)

func listCallNames(calls []sqsflowtest.Call) (names []string) {
	for _, call := range calls {
		names = append(names, call.Name)
	}
	return names
}

func TestWorkflowIsUndoneAndRedriven(t *testing.T) {
	t.Parallel()
	store := results.NewMemoryStore()
	stubs := map[string][]sqsflowtest.Stub{"ship": {{Err: activities.WithReason(errors.New("no carrier"), "undeliverable")}}}
	failed := sqsflowtest.RunWorkflow(t, order, 20, sqsflowtest.Options{Store: store, Stubs: stubs}, charge, ship)
	require.Equal(t, "undeliverable", failed.Failure.Reason)
	require.Equal(t, []string{"charge", "ship", "undo charge"}, listCallNames(failed.Calls))
	require.JSONEq(t, `{"func": "ship", "with": "ch_20"}`, string(failed.Calls[1].Request))

	redriven := sqsflowtest.RunWorkflow(t, order, 20, sqsflowtest.Options{Store: store}, charge, ship)
	require.Equal(t, "shipped ch_20", redriven.Output)
	require.Equal(t, 24*time.Hour, redriven.Duration)
	require.NotEqual(t, failed.Calls[0].IdempotencyKey, redriven.Calls[0].IdempotencyKey)
}

func TestWorkflowStepUsesAllItsAttempts(t *testing.T) {
	t.Parallel()
	result := sqsflowtest.RunWorkflow(t, order, 20, sqsflowtest.Options{Stubs: map[string][]sqsflowtest.Stub{"charge": {{Err: errors.New("down")}}}}, charge, ship)
	require.Equal(t, results.ReasonExhausted, result.Failure.Reason)
	require.Len(t, result.Calls, 21)
	require.Equal(t, []string{"charge"}, result.Undone)
}

func TestConfigureCanCancelWorkflow(t *testing.T) {
	t.Parallel()
	configure := func(env *testsuite.TestWorkflowEnvironment) {
		env.RegisterDelayedCallback(env.CancelWorkflow, time.Hour)
	}
	result := sqsflowtest.RunWorkflow(t, order, 20, sqsflowtest.Options{Configure: configure}, charge, ship)
	require.Equal(t, results.ReasonCanceled, result.Failure.Reason)
	require.Equal(t, []string{"charge"}, result.Undone)
}

func TestContinuedWorkflowUndoesStepsOfEarlierRuns(t *testing.T) {
	t.Parallel()
	installments := workflows.Define("installments", func(ctx workflow.Context, number int) (string, error) {
		payment, err := workflows.ExecuteStep(ctx, fmt.Sprint("charge-", number), charge, number).Get(ctx)
		if err != nil || number == 3 {
			return payment, err
		}
		if err := workflow.Sleep(ctx, time.Hour); err != nil {
			return "", err
		}
		return "", workflow.NewContinueAsNewError(ctx, "installments", number+1)
	})
	completed := sqsflowtest.RunWorkflow(t, installments, 1, sqsflowtest.Options{}, charge)
	require.Equal(t, "ch_3", completed.Output)
	require.Equal(t, 2*time.Hour, completed.Duration)

	stubs := map[string][]sqsflowtest.Stub{"charge-3": {{Err: sqsflow.Permanent(errors.New("declined"))}}}
	require.Equal(t, []string{"charge-3", "charge-2", "charge-1"}, sqsflowtest.RunWorkflow(t, installments, 1, sqsflowtest.Options{Stubs: stubs}, charge).Undone)
}

// errorRecorder keeps the errors that would fail a test.
type errorRecorder struct {
	testing.TB
	errors []string
}

func (r *errorRecorder) Error(args ...any) { r.errors = append(r.errors, fmt.Sprint(args...)) }

func TestMisspeltStubFailsWorkflowTest(t *testing.T) {
	t.Parallel()
	recorder := &errorRecorder{TB: t}
	sqsflowtest.RunWorkflow(recorder, order, 20, sqsflowtest.Options{Stubs: map[string][]sqsflowtest.Stub{"shpi": {{}}}}, charge, ship)
	require.Equal(t, []string{"shpi: expected a call, actual none"}, recorder.errors)
}

func TestReasonMakesErrorPermanent(t *testing.T) {
	t.Parallel()
	cause := errors.New("declined")
	for _, err := range []error{nil, cause, sqsflow.WithNoEffect(cause), sqsflow.RetryAfter(cause, time.Second), sqsflow.WithReason(nil, "declined")} {
		require.False(t, sqsflow.IsPermanent(err), err)
	}
	for expected, errs := range map[string][]error{
		"declined": {
			sqsflow.WithReason(cause, "declined"), sqsflow.WithReason(sqsflow.Permanent(cause), "declined"), sqsflow.WithReason(sqsflow.WithReason(cause, "inner"), "declined"),
			fmt.Errorf("charge: %w", sqsflow.Permanent(sqsflow.WithReason(sqsflow.RetryAfter(cause, time.Second), "declined"))),
		},
		results.ReasonRefused: {
			sqsflow.Permanent(cause), sqsflow.WithReason(cause, ""), sqsflow.WithReason(cause, "Not Valid"), sqsflow.WithReason(cause, "superseded"), sqsflow.WithReason(cause, "waiting"),
		},
	} {
		for _, err := range errs {
			require.True(t, sqsflow.IsPermanent(err), err)
			require.ErrorIs(t, err, cause)
			result := sqsflowtest.RunWorkflow(t, order, 20, sqsflowtest.Options{Stubs: map[string][]sqsflowtest.Stub{"charge": {{Err: sqsflow.WithNoEffect(err)}}}}, charge, ship)
			require.Equal(t, expected, result.Failure.Reason, err)
			require.Equal(t, []string{"charge"}, listCallNames(result.Calls))
		}
	}
}
