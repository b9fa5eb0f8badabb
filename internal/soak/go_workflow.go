package soak

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/activities"
	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/internal/dev/must"
	"github.com/sqsflow/sqsflow/results"
	"github.com/sqsflow/sqsflow/workflows"
)

// These variables make a process run the Go workflows too.
const (
	goTaskQueueVariable = "SOAK_GO_TASK_QUEUE"
	goResultsVariable   = "SOAK_GO_RESULTS"
	goTaskQueue         = "go-{{id}}"
)

// Main runs one of a soak's processes, and exits. Environment.Program must call it if harness.IsChild reports true.
func Main() {
	if taskQueue := os.Getenv(goTaskQueueVariable); taskQueue != "" {
		if err := startGoWorker(context.Background(), taskQueue, os.Getenv(goResultsVariable)); err != nil {
			log.Fatal(err)
		}
	}
	cli.Main(cli.Options{})
}

func startGoWorker(ctx context.Context, taskQueue, location string) (err error) {
	defer must.Recover(&err)
	conn := must.Get(sqsflow.FromEnv(ctx))
	w := worker.New(must.Get(conn.Dial(ctx, nil)), taskQueue, worker.Options{WorkerStopTimeout: gracePeriod, DeadlockDetectionTimeout: time.Minute})
	must.Do(workflows.Register(w, must.Get(results.Open(conn.S3(), location)), goWorkflow, goSaga, firstStep, secondStep, reserveStep, chargeStep, shipStep))
	must.Do(w.Start())
	interrupted := worker.InterruptCh()
	go func() {
		<-interrupted
		w.Stop()
	}()
	return nil
}

func formatGoPipeline(workflowType string) string {
	return "workflow: {type: " + workflowType + ", task_queue: '" + goTaskQueue + "', stores_result: true}"
}

// responseBody is the body of a successful response.
type responseBody struct {
	Serial int `json:"serial"`
}

type goStep = activities.Definition[requestBody, responseBody]

var (
	regularOptions = activities.Options{Heartbeat: 6 * time.Second, MaxAttempts: 100, MaxDelay: 2 * time.Second}
	handoffOptions = activities.Options{Heartbeat: 10 * time.Second, MaxAttempts: 100, MaxDelay: 2 * time.Second}

	firstStep   = defineStep(firstPath, handoffOptions)
	secondStep  = defineStep(secondPath, handoffOptions)
	reserveStep = defineStep(reservePath, regularOptions).WithUndo(undoStep, regularOptions)
	chargeStep  = defineStep(chargePath, regularOptions).WithUndo(undoStep, regularOptions)
	shipStep    = defineStep(shipPath, regularOptions)

	goWorkflow = workflows.Define(kindGo, chainSteps(firstStep, secondStep))
	goSaga     = workflows.Define(kindGoSaga, chainSteps(reserveStep, chargeStep, shipStep))
)

// chainSteps returns a workflow that passes each step's serial number to the next, and returns the last.
func chainSteps(steps ...goStep) func(workflow.Context, job) ([]int, error) {
	return func(ctx workflow.Context, j job) (serials []int, _ error) {
		for _, step := range steps {
			response, err := workflows.ExecuteStep(ctx, step.Name(), step, requestBody{Job: j.ID, After: serials}).Get(ctx)
			if err != nil {
				return nil, err
			}
			serials = []int{response.Serial}
		}
		return serials, nil
	}
}

func defineStep(path string, options activities.Options) goStep {
	return activities.Define(path[1:], func(ctx context.Context, body requestBody) (responseBody, error) {
		return postRequest(ctx, path, body)
	}).WithOptions(options)
}

func undoStep(ctx context.Context, body requestBody, _ *responseBody) error {
	_, err := postRequest(ctx, undoPath, requestBody{Job: body.Job, Undoing: activities.GetInfo(ctx).UndoingKey})
	return err
}

func postRequest(ctx context.Context, path string, body requestBody) (output responseBody, err error) {
	defer must.Recover(&err)
	// net/http repeats a request with an idempotency key by itself, unless it cannot rewind the body.
	reader := io.NopCloser(bytes.NewReader(must.Get(json.Marshal(body))))
	request := must.Get(http.NewRequestWithContext(ctx, http.MethodPost, os.Getenv("DOWNSTREAM")+path, reader))
	request.Header.Set("Idempotency-Key", activities.GetInfo(ctx).IdempotencyKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return output, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&output)
		return output, err
	case http.StatusUnprocessableEntity:
		return output, activities.WithNoEffect(activities.Permanent(errors.New(response.Status)))
	}
	return output, errors.New(response.Status)
}
