package signals

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/log"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/sqsflow/sqsflow/activities"
	"github.com/sqsflow/sqsflow/internal/engine"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/runner"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

const (
	testWorkID = "p.1"
	day        = 24 * time.Hour
)

var startTime = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// fixture runs one job with the real engine and runner, on a time-skipping clock. It is also the Sender's Temporal client.
type fixture struct {
	client.Client
	t      *testing.T
	sender Sender
	runner *runner.Runner
	start  protocol.Start

	// The rest describes the latest run. The next one starts at now.
	env    *testsuite.TestWorkflowEnvironment
	runID  string
	status enumspb.WorkflowExecutionStatus
	now    time.Time

	mu sync.Mutex
	// calls has the argument of each call of `go: call`, which fails once for each argument in failures.
	calls    []string
	failures map[string]bool
}

// newFixture takes the steps of a pipeline, at the left margin.
func newFixture(t *testing.T, steps string) *fixture {
	t.Parallel()
	return newFixtureWithStore(t, steps, results.NewMemoryStore())
}

func newFixtureWithStore(t *testing.T, steps string, objects *results.Store) *fixture {
	cfg, err := pipeline.Parse("f.yaml", []byte("results: s3://memory\npipelines:\n  p:\n    key: ${ .input.id }\n    steps:"+strings.ReplaceAll(steps, "\n", "\n      ")))
	require.NoError(t, err)
	f := &fixture{t: t, now: startTime, failures: map[string]bool{}}
	clients, err := stepkind.NewClients(nil, []stepkind.GoStep{stepkind.NewGoStep("call", f.recordCall)})
	require.NoError(t, err)
	store := recordstore.New(objects, nil)
	f.runner, err = runner.NewRunner(cfg.CompileSteps(clients), store, zap.NewNop(), noop.NewMeterProvider())
	require.NoError(t, err)
	t.Cleanup(f.runner.Close)
	f.sender = Sender{Store: store, Temporal: f, Redactor: cfg.Redactor()}
	input := &jobstate.Input{Key: json.RawMessage("1"), Input: json.RawMessage(`{"id":1}`)}
	f.start = protocol.Start{
		Format: protocol.Format, Plan: cfg.Plan(cfg.Pipelines["p"]),
		Job: jobstate.Job{Pipeline: "p", WorkID: testWorkID, Digest: jobstate.DigestInput(input.Input), Location: store.Location(), Input: input},
	}
	return f
}

func (f *fixture) recordCall(_ context.Context, _ *stepkind.StepContext, name string) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.calls = append(f.calls, name); f.failures[name] {
		delete(f.failures, name)
		return "", activities.WithNoEffect(activities.Permanent(errors.New("declined")))
	}
	return name, nil
}

// schedule has what happens at each offset from the start of a run.
type schedule map[time.Duration]func()

// runJob runs the job once, and returns its output or its failure's reason, and how long the run took.
func (f *fixture) runJob(events schedule) (outputOrReason string, elapsed time.Duration) {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(log.NewStructuredLogger(slog.New(slog.DiscardHandler)))
	f.env, f.runID, f.status = suite.NewTestWorkflowEnvironment(), "", enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING
	f.env.SetStartTime(f.now)
	f.env.SetTestTimeout(time.Minute)
	f.env.SetStartWorkflowOptions(client.StartWorkflowOptions{ID: testWorkID})
	f.env.SetWorkerOptions(worker.Options{Interceptors: []interceptor.WorkerInterceptor{engine.Interceptor()}, DeadlockDetectionTimeout: time.Minute})
	f.env.SetOnLocalActivityCompletedListener(func(_ *activity.Info, result converter.EncodedValue, _ error) {
		var status protocol.JobStatus
		if f.runID == "" && result.Get(&status) == nil { // the first is protocol.BeginActivity
			f.runID = status.Run
		}
	})
	f.runner.Register(f.env)
	engine.Register(f.env, f.runner)
	for offset, event := range events {
		f.env.RegisterDelayedCallback(event, offset)
	}
	f.env.ExecuteWorkflow("p", f.start)
	elapsed, f.now = f.env.Now().Sub(f.now), f.env.Now()

	err := f.env.GetWorkflowError()
	if temporal.IsCanceledError(err) {
		f.status = enumspb.WORKFLOW_EXECUTION_STATUS_CANCELED
		return results.ReasonCanceled, elapsed
	} else if stepErr := protocol.FindStepError(err); stepErr != nil {
		f.status = enumspb.WORKFLOW_EXECUTION_STATUS_FAILED
		return stepErr.Reason + ": " + stepErr.Detail, elapsed
	}
	require.NoError(f.t, err)
	f.status = enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED
	result, err := f.sender.Store.Result(f.t.Context(), testWorkID)
	require.NoError(f.t, err)
	return string(result.Output), elapsed
}

// requireRun runs the job once. A failure need only start with expected.
func (f *fixture) requireRun(events schedule, expected string, expectedElapsed time.Duration) {
	f.t.Helper()
	actual, elapsed := f.runJob(events)
	if f.status == enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED || !strings.HasPrefix(actual, expected) {
		require.Equal(f.t, expected, actual)
	}
	require.Equal(f.t, expectedElapsed, elapsed.Round(time.Minute))
}

// sendMessage returns the reason for which the message is dead-lettered, or "".
func (f *fixture) sendMessage(id, step, value string) string {
	f.t.Helper()
	err := f.sender.SendMessage(f.t.Context(), id, time.Now(), fmt.Appendf(nil, `{"work_id": %q, "step": %q, "value": %s}`, testWorkID, step, value))
	if refusal, ok := failure.As(err); ok {
		return refusal.Reason
	}
	require.NoError(f.t, err)
	return ""
}

// sendFromQueue returns an event that requires a new message to be stored.
func (f *fixture) sendFromQueue(step, value string) func() {
	return func() { require.Empty(f.t, f.sendMessage(rand.Text(), step, value)) }
}

// sendFromTemporal returns an event that sends the Temporal signal.
func (f *fixture) sendFromTemporal(step, value string) func() {
	return func() {
		f.env.SignalWorkflow(protocol.SignalName, json.RawMessage(fmt.Sprintf(`{"step": %q, "value": %s}`, step, value)))
	}
}

func (f *fixture) cancelRun() { f.env.CancelWorkflow() }

// listStatuses returns the status of each stored signal.
func (f *fixture) listStatuses() (statuses []jobstate.SignalStatus) {
	states, err := f.sender.Store.ReadWaits(f.t.Context(), testWorkID, f.start.Job.Digest)
	require.NoError(f.t, err)
	for _, state := range states {
		for _, signal := range state.Signals {
			statuses = append(statuses, signal.Status)
		}
	}
	return statuses
}

func (f *fixture) DescribeWorkflowExecution(_ context.Context, workID, _ string) (*workflowservice.DescribeWorkflowExecutionResponse, error) {
	if workID != testWorkID || f.env == nil {
		return nil, serviceerror.NewNotFound("workflow not found")
	}
	return &workflowservice.DescribeWorkflowExecutionResponse{WorkflowExecutionInfo: &workflowpb.WorkflowExecutionInfo{
		Execution: &commonpb.WorkflowExecution{WorkflowId: workID, RunId: f.runID}, Status: f.status,
	}}, nil
}

func (f *fixture) SignalWorkflow(_ context.Context, workflowID, _, name string, arg any) error {
	return f.env.SignalWorkflowByID(workflowID, name, arg)
}

func (f *fixture) WorkflowService() workflowservice.WorkflowServiceClient {
	return historyService{start: f.start}
}

type historyService struct {
	workflowservice.WorkflowServiceClient
	start protocol.Start
}

func (s historyService) GetWorkflowExecutionHistory(context.Context, *workflowservice.GetWorkflowExecutionHistoryRequest, ...grpc.CallOption) (*workflowservice.GetWorkflowExecutionHistoryResponse, error) {
	input, err := converter.GetDefaultDataConverter().ToPayloads(s.start)
	started := &historypb.HistoryEvent_WorkflowExecutionStartedEventAttributes{
		WorkflowExecutionStartedEventAttributes: &historypb.WorkflowExecutionStartedEventAttributes{Input: input},
	}
	return &workflowservice.GetWorkflowExecutionHistoryResponse{History: &historypb.History{Events: []*historypb.HistoryEvent{{Attributes: started}}}}, err
}
