package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	priorityCallDuration = 500 * time.Millisecond
	// backfillInFlight jobs are queued in Temporal or in the worker, and backfillBacklog more in SQS.
	backfillInFlight, backfillBacklog = 500, 20_000
	largeTenantJobCount               = 900
	// measuredJobCount is the number of urgent jobs, or of the small tenant's.
	measuredJobCount = 10
	// priorityConfig takes the backfill queue's max_in_flight, and the step's own fields.
	priorityConfig = `
results: s3://results/jobs
queues:
  - {name: jobs}
  - {name: backfill, max_in_flight: %d}
pools:
  model: {concurrency: 4}
pipelines:
  job:
    key: ${ .input.id }
    tenant: ${ .input.tenant }
    priority: ${ .input.priority }
    steps:
      - {name: call, %sllm: {base_url: "${ env.DOWNSTREAM }", model: fake, prompt: "${ .input.id }"}}
`
)

// newClassMessages returns jobs whose IDs, and so their prompts, start with prefix.
func newClassMessages(prefix, tenant string, priority, jobCount int) []harness.Message {
	messages := make([]harness.Message, jobCount)
	for i := range messages {
		messages[i].Body = fmt.Sprintf(`{"id":"%s-%d","tenant":%q,"priority":%d}`, prefix, i, tenant, priority)
	}
	return messages
}

func (b *inferenceBenchmark) newPriorityTable() downstreamTable {
	t := downstreamTable{header: "Calls of 500 ms, 4 at a time\tOther jobs still waiting\tSend to call, p50\tLongest"}
	for _, limit := range []struct{ name, stepFields string }{{"a pool", "pool: model, "}, {"the limiter", ""}} {
		addCase := func(name string, measure func(context.Context, *fixture, *modelServer) (string, error)) {
			config := fmt.Sprintf(priorityConfig, b.scaleCount(backfillInFlight), limit.stepFields)
			t.cases = append(t.cases, newFixtureCase(name+", in "+limit.name, config, func(ctx context.Context, f *fixture) (string, error) {
				model := &modelServer{latency: priorityCallDuration}
				if service := (&limitedService{slotCount: 4, slotDuration: priorityCallDuration}); limit.stepFields == "" {
					model.admit = func(int) *harness.Response {
						if service.acquireSlot() {
							return nil
						}
						return &harness.Response{Status: http.StatusTooManyRequests, Body: "{}"}
					}
				}
				model.register(f.Downstream)
				must.Get(f.Start(ctx))
				return measure(ctx, f, model)
			}))
		}
		addCase("priority 1 behind a backfill", b.measureUrgentJobs)
		addCase("a tenant's 10 jobs alone", func(ctx context.Context, f *fixture, model *modelServer) (string, error) {
			return measureSmallTenant(ctx, f, model, 0)
		})
		addCase("a tenant's 10 jobs behind another's 900", func(ctx context.Context, f *fixture, model *modelServer) (string, error) {
			return measureSmallTenant(ctx, f, model, b.scaleCount(largeTenantJobCount))
		})
	}
	return t
}

func (b *inferenceBenchmark) measureUrgentJobs(ctx context.Context, f *fixture, model *modelServer) (string, error) {
	inFlightCount := b.scaleCount(backfillInFlight)
	backfillCount := inFlightCount + b.scaleCount(backfillBacklog)
	must.Do(f.Queues[1].SendMessages(ctx, newClassMessages("backfill", "a", 3, backfillCount)...))
	must.Get(f.WaitForRuns(ctx, inFlightCount))
	var delays []float64
	for i := range measuredJobCount {
		// Each job arrives at another point of the calls that are open.
		must.Do(harness.Sleep(ctx, priorityCallDuration*time.Duration(i)/measuredJobCount))
		delays = append(delays, measureCallDelays(ctx, f, model, fmt.Sprint("urgent", i), "a", 1, 1)...)
	}
	return formatCallDelays(backfillCount+measuredJobCount-len(model.listTexts()), delays), nil
}

func measureSmallTenant(ctx context.Context, f *fixture, model *modelServer, otherJobCount int) (string, error) {
	must.Do(f.Queues[0].SendMessages(ctx, newClassMessages("large", "large", 3, otherJobCount)...))
	must.Get(f.WaitForRuns(ctx, otherJobCount))
	delays := measureCallDelays(ctx, f, model, "small", "small", 3, measuredJobCount)
	return formatCallDelays(otherJobCount+measuredJobCount-len(model.listTexts()), delays), nil
}

// measureCallDelays sends jobs together, and returns the seconds until the model admitted the call of each.
func measureCallDelays(ctx context.Context, f *fixture, model *modelServer, prefix, tenant string, priority, jobCount int) (delays []float64) {
	sentAt := time.Now()
	must.Do(f.Queues[0].SendMessages(ctx, newClassMessages(prefix, tenant, priority, jobCount)...))
	must.Do(harness.WaitUntil(ctx, "the calls of the jobs "+prefix, func() (bool, error) {
		delays = nil
		for _, served := range model.listTexts() {
			if strings.HasPrefix(served.text, prefix+"-") {
				delays = append(delays, served.at.Sub(sentAt).Seconds())
			}
		}
		return len(delays) >= jobCount, nil
	}))
	return delays
}

func formatCallDelays(waitingCount int, delays []float64) string {
	return fmt.Sprintf("%d\t%.2f s\t%.2f s", waitingCount, computeQuantile(delays, 0.5), computeQuantile(delays, 1))
}
