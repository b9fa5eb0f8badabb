package testrun

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"go.opentelemetry.io/otel/metric/noop"
	"go.temporal.io/sdk/testsuite"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/engine"
	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/redact"
	"github.com/sqsflow/sqsflow/internal/router"
	"github.com/sqsflow/sqsflow/internal/runner"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/pipeline"
)

// PipelineJob is one message for a pipeline.
type PipelineJob struct {
	Config   *pipeline.Config
	Pipeline *pipeline.Pipeline
	// Payload is what is inside the message's envelopes.
	Payload json.RawMessage
	Message pipeline.Message
	// GoSteps are called by the `go` steps that have no stub.
	GoSteps []stepkind.GoStep
}

// RunPipeline runs a job, as a bridge and a worker would. A failure of the job is in the result.
func RunPipeline(ctx context.Context, job PipelineJob, options Options) (*Result, error) {
	s := newSession(options)
	store := recordstore.New(s.Store, nil)
	routed, err := job.routeMessage(expr.WithTestEnv(ctx, s.Env), store, s.StartTime)
	if f, ok := failure.As(err); ok {
		s.result.Failure = f.ToPublic()
		return s.finishResult(), nil
	} else if err != nil {
		return nil, err
	}
	args, err := routed.Prepare(ctx, nil)
	if err != nil {
		return nil, err
	}
	if w := job.Pipeline.Workflow; w != nil {
		return s.stubWorkflow(routed.Options.ID, map[string]any{"type": w.Type, "task_queue": w.TaskQueue, "args": args}), nil
	}

	definitions, err := s.compileSteps(job)
	if err != nil {
		return nil, err
	}
	stepRunner, err := runner.NewRunner(definitions, store, zap.NewNop(), noop.NewMeterProvider())
	if err != nil {
		return nil, err
	}
	defer stepRunner.Close()
	return s.runJob(ctx, workflowStart{routed.Options, job.Pipeline.Name, args, func(env *testsuite.TestWorkflowEnvironment) error {
		stepRunner.Register(env)
		engine.Register(env, stepRunner)
		return nil
	}})
}

// routeMessage returns a *failure.Error if a bridge would dead-letter the message.
func (j PipelineJob) routeMessage(ctx context.Context, store *recordstore.Store, sentAt time.Time) (bridge.Job, error) {
	cfg := new(*j.Config)
	cfg.Queues = []*pipeline.Queue{{Name: "test", Pipeline: expr.NewLiteral(j.Pipeline.Name), Envelope: envelope.None}}
	queue := router.New(cfg, store, nil, zap.NewNop()).Configure(bridge.Config{}).Queues[0]
	message := bridge.Message{ID: j.Message.ID, Queue: queue.Name, Group: j.Message.Group, Attributes: j.Message.Attributes, SentAt: sentAt, ReceivedAt: sentAt, ReceiveCount: 1}
	if message.ID == "" {
		message.ID = "test-message"
	}
	return queue.Route(ctx, message, bridge.Payload{JSON: j.Payload, Event: j.Message.Event})
}

// stubWorkflow ends a job of a `workflow` pipeline, whose code is in another program, as its stub says.
func (s *session) stubWorkflow(workID string, fields map[string]any) *Result {
	s.result.WorkID = workID
	stub := s.selectStub(pendingCall{target: Target{Step: workflowStubName}, request: &action.Request{Kind: kindWorkflow, Fields: fields}})
	result := s.finishResult()
	if stub.Failure != nil {
		result.Failure = stub.Failure.ToPublic()
	} else {
		result.Output = stub.getOutput()
	}
	return result
}

// compileSteps binds the config's steps to clients that cannot reach the network.
func (s *session) compileSteps(job PipelineJob) (*action.Definitions, error) {
	goSteps := append([]stepkind.GoStep{}, job.GoSteps...)
	for _, step := range goSteps {
		s.goFunctions[step.Name()] = true
	}
	// A step whose function is missing could not evaluate its request.
	placeholders := map[string]bool{}
	for step := range job.Pipeline.AllSteps() {
		for _, a := range []*pipeline.Action{&step.Action, step.Undo} {
			if a != nil && a.GoFunc() != "" && !s.goFunctions[a.GoFunc()] && !placeholders[a.GoFunc()] {
				placeholders[a.GoFunc()], goSteps = true, append(goSteps, stepkind.NewGoStep(a.GoFunc(), failPlaceholder))
			}
		}
	}
	s3Client := s3.New(s3.Options{Region: "us-east-1", Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""), HTTPClient: emptyBuckets{}})
	clients, err := stepkind.NewClients(s3Client, goSteps)
	if err != nil {
		return nil, err
	}
	clients.StubResponse = buildHTTPResponse

	definitions := job.Config.CompileSteps(clients)
	definitions.Redactor = redact.NewRedactor(nil, false) // the process's variables are not the test's
	s.stubSteps(definitions.Pipelines[job.Pipeline.Name].Steps)
	return definitions, nil
}

func failPlaceholder(context.Context, *stepkind.StepContext, json.RawMessage) (struct{}, error) {
	return struct{}{}, errors.New("the function is not registered")
}

func (s *session) stubSteps(steps []*action.Step) {
	for _, step := range steps {
		for _, a := range []*action.Action{&step.Run, step.Undo} {
			if a != nil && a.Execute != nil {
				a.Execute, a.Cache = s.stubFunc(a.Execute), nil // a cache hit would bypass the stub
			}
		}
		s.stubSteps(step.Steps)
		s.stubSteps(step.Fallback)
	}
}

// emptyBuckets is an S3 client's transport, for which every object exists and is empty. An upload reads only metadata before it is sent.
type emptyBuckets struct{}

func (emptyBuckets) Do(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Etag": {`"test"`}, "Content-Length": {"0"}}, Body: http.NoBody, Request: req}, nil
}
