package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

// steps names the three calls of a job. Each sends the response of the previous one.
var steps = []string{"first", "second", "third"}

// counter is a job's input and each step's output. The downstream adds one to N.
type counter struct {
	ID int `json:"id"`
	N  int `json:"n"`
}

func incrementCounter(_ context.Context, call harness.Call) harness.Response {
	var c counter
	if err := json.Unmarshal([]byte(call.Body), &c); err != nil {
		return harness.Response{Status: http.StatusBadRequest, Body: "{}"}
	}
	c.N++
	return harness.JSON(c)
}

// newJobMessages returns jobCount messages with IDs from firstID.
func newJobMessages(firstID, jobCount int) []harness.Message {
	messages := make([]harness.Message, jobCount)
	for i := range messages {
		messages[i].Body = fmt.Sprintf(`{"id":%d,"n":%[1]d}`, firstID+i)
	}
	return messages
}

func formatWorkID(id int) string { return fmt.Sprint("job.", id) }

// stepMix is the options of a job's steps.
type stepMix struct {
	name string
	// stepFields precede each step's kind.
	stepFields       string
	disablesFastPath bool
}

var (
	defaultSteps = stepMix{name: "default settings"}
	allShort     = stepMix{name: "2 s timeouts", stepFields: "timeout: 2s, "}
	withUndos    = stepMix{name: "a saga", stepFields: "undo: {http: {url: '${ env.DOWNSTREAM }/undo', body: '${ .output }'}}, "}
	stepMixes    = []stepMix{defaultSteps, allShort, {name: "no fast path", disablesFastPath: true}}
)

// buildConfigHeader returns the start of a config with one queue, whose pipeline is named job.
func buildConfigHeader(queue string, inFlight int) string {
	return fmt.Sprintf(`results: s3://results/jobs
queues: [{name: %s, pipeline: job, max_in_flight: %d}]
pipelines:
  job:
`, queue, inFlight)
}

// buildStepsHeader returns a config up to the list of its pipeline's steps.
func buildStepsHeader(queue string, inFlight int) string {
	return buildConfigHeader(queue, inFlight) + "    key: ${ .input.id }\n    steps:\n"
}

func (m stepMix) buildConfig(queue string, inFlight int) string {
	return buildStepsHeader(queue, inFlight) + m.buildSequentialSteps(steps) + fmt.Sprintf("    fast_path: %t\n", !m.disablesFastPath)
}

// buildSequentialSteps returns steps that each send the response of the previous one.
func (m stepMix) buildSequentialSteps(names []string) string {
	var b strings.Builder
	body := ".input"
	for _, step := range names {
		fmt.Fprintf(&b, "      - {name: %s, %shttp: {url: '${ env.DOWNSTREAM }/step', body: '${ %s }'}}\n", step, m.stepFields, body)
		body = ".steps." + step
	}
	return b.String()
}

// outputReader fetches a job's final output from the bucket.
type outputReader func(ctx context.Context, f *fixture, id int) ([]byte, error)

func readSqsflowOutput(ctx context.Context, f *fixture, id int) ([]byte, error) {
	result, err := f.Store.Result(ctx, formatWorkID(id))
	if err != nil {
		return nil, err
	}
	return result.Output, nil
}

// verifyJobs checks the outputs of jobs 0 to jobCount-1, and that each step was called once.
func (f *fixture) verifyJobs(ctx context.Context, jobCount int, read outputReader) error {
	if callCount := len(f.Downstream.CallLog()); callCount != jobCount*len(steps) {
		return fmt.Errorf("%d jobs made %d calls, expected %d", jobCount, callCount, jobCount*len(steps))
	}
	return f.verifyOutputs(ctx, jobCount, read)
}

func (f *fixture) verifyOutputs(ctx context.Context, jobCount int, read outputReader) error {
	return forEachIndex(ctx, jobCount, func(ctx context.Context, id int) error {
		output, err := read(ctx, f, id)
		if err != nil {
			return err
		}
		var actual counter
		if err := json.Unmarshal(output, &actual); err != nil || actual != (counter{id, id + len(steps)}) {
			return fmt.Errorf("job %d has the output %s, expected n = %d", id, output, id+len(steps))
		}
		return nil
	})
}

// forEachIndex calls do for each index below count, several at a time.
func forEachIndex(ctx context.Context, count int, do func(context.Context, int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := range count {
		group.Go(func() error { return do(ctx, i) })
	}
	return group.Wait()
}

// waitForCompletedRuns waits until Temporal lists jobCount completed runs, which means that it has finished processing them.
func (f *fixture) waitForCompletedRuns(ctx context.Context, jobCount int) {
	if runCount := must.Get(f.WaitForRuns(ctx, jobCount, "ExecutionStatus = 'Completed'")); runCount > jobCount {
		must.Do(fmt.Errorf("%d jobs made %d runs", jobCount, runCount))
	}
}
