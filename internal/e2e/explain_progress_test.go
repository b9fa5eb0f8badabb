package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/ops/explain"
)

// waitForReport returns the text of the first report of which isExpected is true.
func (w *testEnv) waitForReport(key string, isExpected func(explain.Report) bool) string {
	w.t.Helper()
	w.waitUntil("the expected report", func() bool {
		return isExpected(decodeJSON[explain.Report](w.t, w.runCommand("explain", w.workID(key), "--json")))
	})
	return w.runCommand("explain", w.workID(key))
}

func TestExplainAndStatusShowWhatARunningJobWaitsFor(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- {name: render, poll: {every: 100ms, for: 1h, until: "${ .output.done }"}, http: {url: "${ env.DOWNSTREAM }/render"}}
- {name: nap, needs: [render], sleep: 1h}
- {name: slow, needs: [render], poll: {every: 1h, for: 2h, until: "${ false }"}, jq: "1"}
- {name: flaky, needs: [render], retry: {initial: 1m}, exec: [sh, -c, "exit 1"]}
- {name: charge, needs: [render], http: {url: "${ env.DOWNSTREAM }/charge"}}`)+"    output: done\n")
	w.Downstream.Handle("/render", harness.Sequence(respondWith(`{"done":false}`), respondWith(`{"done":false}`), respondWith(`{"done":true}`)))
	w.Downstream.Handle("/charge", harness.Status(http.StatusUnauthorized))
	w.startWorker()
	w.sendMessages(`{"id":1}`)
	w.waitForCalls("/charge", 2)

	text := w.waitForReport("1", func(r explain.Report) bool {
		hasCircuit := slices.ContainsFunc(r.PendingActivities, func(a explain.PendingActivity) bool { return a.Circuit != nil })
		return hasCircuit && len(r.Polls) == 2 && !r.Polls[1].NextAt.IsZero()
	})
	for _, pattern := range []string{`render: 3 calls since .*, completed after`, `slow: 1 call since .*, the next at`, `wait nap .* sleep`, `charge waits for \S+, whose circuit opened at`} {
		require.Regexp(t, pattern, text)
	}
	output, exitCode := w.waitForStatus("retrying flaky after: step flaky: command sh ended with exit status 1", "1 of 1 active job")
	require.Equal(t, 1, exitCode, output)
}

func TestExplainShowsFailingWorkflowTask(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, `
queues:
  - {name: {{id}}, pipeline: {{id}}}
pipelines:
  {{id}}:
    key: ${ .input.id }
    workflow: {type: Ship, task_queue: {{id}}-own}
`)
	own := worker.New(w.Temporal, w.ID+"-own", worker.Options{})
	own.RegisterWorkflowWithOptions(func(workflow.Context, any) error { panic("no carrier") }, workflow.RegisterOptions{Name: "Ship"})
	require.NoError(t, own.Start())
	defer own.Stop()
	w.startWorker()
	w.sendMessages(`{"id":1}`)
	w.waitUntil("the run to start", func() bool {
		_, err := w.Temporal.DescribeWorkflowExecution(w.ctx, w.workID("1"), "")
		return err == nil
	})
	require.Regexp(t, `(?s)The workflow task of .* has failed .*no\s+carrier`, w.waitForReport("1", func(r explain.Report) bool { return len(r.StuckTasks) == 1 }))
}

func TestExplainCountsCacheHits(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- {name: lookup, each: "${ [1, 1, 1] }", parallel: 1, cache_ttl: 1h, http: {url: "${ env.DOWNSTREAM }/lookup/${ .item }"}}`))
	w.startWorker()
	w.sendMessages(`{"id":1}`)
	w.waitForResult("1")
	require.Regexp(t, `lookup +ok .*items: 3 ok  2 cache hits`, w.runCommand("explain", w.workID("1")))
}
