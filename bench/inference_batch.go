package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	embedJobCount  = 2000
	singleJobCount = 30
	// embedConfig takes the step's own fields, and then those of its kind.
	embedConfig = `
results: s3://results/jobs
queues: [{name: jobs}]
pools:
  model: {concurrency: 4}
pipelines:
  job:
    key: ${ .input.id }
    fast_path: false
    steps:
      - {name: vector, %sembed: {%sbase_url: "${ env.DOWNSTREAM }", model: fake, input: "text ${ .input.id }"}}
`
)

func (b *inferenceBenchmark) newBatchTable() downstreamTable {
	newCase := func(name, stepFields string) downstreamCase {
		return newFixtureCase(name, fmt.Sprintf(embedConfig, stepFields, ""), b.measureBatches)
	}
	return downstreamTable{"One-text jobs; 500 ms a request, 4 at a time\tJobs\tRequests\tJobs a request\tPeak requests open\tTime", []downstreamCase{
		newCase("batches with no pool", ""),
		newCase("batches in a pool of concurrency 4", "pool: model, "),
	}}
}

func (b *inferenceBenchmark) measureBatches(ctx context.Context, f *fixture) (string, error) {
	model, jobCount := &modelServer{latency: 500 * time.Millisecond, concurrency: 4, dimensions: 16}, b.scaleCount(embedJobCount)
	model.register(f.Downstream)
	must.Get(f.Start(ctx))
	elapsed := must.Get(f.sendAndDrain(ctx, newJobMessages(0, jobCount)))
	if textCount := len(model.listTexts()); textCount != jobCount {
		return "", fmt.Errorf("%d texts were embedded for %d jobs", textCount, jobCount)
	}
	for id := range jobCount {
		var output struct{ Vector []float32 }
		must.Do(json.Unmarshal(must.Get(f.WaitForResult(ctx, formatWorkID(id))).Output, &output))
		if !slices.Equal(output.Vector, computeVector(fmt.Sprint("text ", id), model.dimensions)) {
			return "", fmt.Errorf("job %d has the vector of another text", id)
		}
	}
	requests := f.Downstream.CallLog()
	return fmt.Sprintf("%d\t%d\t%.1f\t%d\t%s", jobCount, len(requests), float64(jobCount)/float64(len(requests)), requests.PeakConcurrency(), formatSeconds(elapsed)), nil
}

func (b *inferenceBenchmark) newSingleJobTable() downstreamTable {
	return downstreamTable{"From the start of the call to its request\tp50\tLongest", []downstreamCase{
		newFixtureCase("a single job waits for a batch", fmt.Sprintf(embedConfig, "pool: model, ", ""), b.measureSingleJobs),
		newFixtureCase("a single job with max_batch_size: 1", fmt.Sprintf(embedConfig, "pool: model, ", "max_batch_size: 1, "), b.measureSingleJobs),
	}}
}

func (b *inferenceBenchmark) measureSingleJobs(ctx context.Context, f *fixture) (string, error) {
	model := &modelServer{}
	model.register(f.Downstream)
	must.Get(f.Start(ctx))
	var waitMillis []float64
	for id := range b.scaleCount(singleJobCount) {
		must.Get(f.sendAndDrain(ctx, newJobMessages(id, 1)))
		calledAt := must.Get(f.WaitForResult(ctx, formatWorkID(id))).Steps["vector"].Attempt.Start
		waitMillis = append(waitMillis, 1000*model.listTexts()[id].at.Sub(calledAt).Seconds())
	}
	return fmt.Sprintf("%.1f ms\t%.1f ms", computeQuantile(waitMillis, 0.5), computeQuantile(waitMillis, 1)), nil
}
