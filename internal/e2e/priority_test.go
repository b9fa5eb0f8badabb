package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	taskqueuepb "go.temporal.io/api/taskqueue/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/visibility"
)

// buildClassConfig is buildConfig with a priority, a tenant, and the pool `one`.
func buildClassConfig(steps string) string {
	return buildConfig(steps) + "    priority: ${ .input.priority }\n    tenant: ${ .input.tenant }\npools: {one: {concurrency: 1}}\n"
}

func (w *testEnv) waitForBacklog(pool string, taskCount int64) {
	w.t.Helper()
	w.waitUntil(fmt.Sprint(taskCount, " tasks in the pool's backlog"), func() bool {
		described, _ := w.Temporal.WorkflowService().DescribeTaskQueue(w.ctx, &workflowservice.DescribeTaskQueueRequest{
			Namespace: w.Connection().Temporal.Namespace, TaskQueue: &taskqueuepb.TaskQueue{Name: protocol.PoolQueue(w.ID, pool)},
			TaskQueueType: enumspb.TASK_QUEUE_TYPE_ACTIVITY, ReportStats: true,
		})
		return described.GetStats().GetApproximateBacklogCount() >= taskCount
	})
}

func TestPoolServesPriorityFirstAndTenantsInTurn(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildClassConfig(`
- {name: call, each: '${ [range(.input.n)] }', pool: one, http: {url: '${ env.DOWNSTREAM }/call?${ .input.id }', body: '${ .item }'}}`))
	release := make(chan struct{})
	w.Downstream.Handle("/call", harness.Until(release, harness.Echo))
	w.startWorker()
	w.sendMessages(`{"id":"large","tenant":"a","n":9}`)
	w.waitForCalls("/call", 1)
	w.sendMessages(`{"id":"small","tenant":"`+strings.Repeat("b", 100)+`","n":2}`, `{"id":"urgent","tenant":"a","priority":1,"n":1}`)
	w.waitForBacklog("one", 11)
	close(release)
	w.requireCompleted("large")

	var order []string
	for _, call := range w.getCalls("/call") {
		order = append(order, call.Query)
	}
	require.Equal(t, "urgent", order[1], order)
	require.False(t, slices.Contains(order[8:], "small"), order)
}

func TestPriorityAndTenantSurviveSubmitRedriveAndRerun(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildClassConfig(buildShortSteps("call")))
	w.Downstream.Handle("/call", harness.Sequence(harness.Status(400), harness.Status(400), harness.Echo))
	requireClass := func() {
		t.Helper()
		priority := w.describeRun("1").GetPriority()
		require.Equal(t, "2 acme", fmt.Sprint(priority.GetPriorityKey(), " ", priority.GetFairnessKey()))
	}
	path := filepath.Join(w.Dir, "jobs.jsonl")
	require.NoError(t, os.WriteFile(path, []byte(`{"id":1,"tenant":"acme","priority":2}`), 0o600))
	w.runCommand("submit", path)
	require.Equal(t, "acme", sqsx.MessageGroup(must[[]harness.DeadLetter](t)(w.queue.ReceiveAll(w.ctx))[0].Message))
	w.runCommand("submit", path)
	w.startWorker()
	w.waitUntilDrained()
	_, err := w.Output(w.ctx, "rerun", w.workID("1"), "--from", "call")
	require.ErrorContains(t, err, "400")
	requireClass()

	w.runCommand("dlq", "redrive")
	w.requireCompleted("1")
	requireClass()

	w.runCommand("rerun", w.workID("1"), "--from", "call")
	requireClass()
	result := w.waitForResult("1")
	require.Equal(t, []any{1, 2, "acme"}, []any{result.Revision, result.Priority, result.Tenant})
}

// A list of `activity` calls runs in a child workflow. No worker serves the task queue {{id}}-own.
func TestPriorityAndTenantReachWorkflowPipelineAndChildWorkflow(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, `
results: s3://{{id}}/jobs
task_queue: {{id}}
queues: [{name: {{id}}, pipeline: '{{id}}-${ .input.id }'}]
pipelines:
  {{id}}-own: {key: '${ .input.id }', priority: 1, tenant: acme, workflow: {type: Own, task_queue: {{id}}-own}}
  {{id}}-list:
    key: ${ .input.id }
    priority: 1
    tenant: acme
    steps: [{name: items, each: [1], activity: {type: Own, task_queue: {{id}}-own}}]
`)
	w.startWorker()
	w.sendMessages(`{"id":"own"}`, `{"id":"list"}`)
	must[int](t)(w.WaitForRuns(w.ctx, 3))
	listed, err := w.Temporal.ListWorkflow(w.ctx, &workflowservice.ListWorkflowExecutionsRequest{Query: "TaskQueue STARTS_WITH " + visibility.Quote(w.ID)})
	require.NoError(t, err)
	require.Len(t, listed.GetExecutions(), 3)
	for _, run := range listed.GetExecutions() {
		described, err := w.Temporal.DescribeWorkflowExecution(w.ctx, run.GetExecution().GetWorkflowId(), "")
		require.NoError(t, err)
		priority := described.GetWorkflowExecutionInfo().GetPriority()
		require.Equal(t, "1 acme", fmt.Sprint(priority.GetPriorityKey(), " ", priority.GetFairnessKey()), run.GetType().GetName())
	}
}

// The pool's one slot is held by an http call for longer than the embed step's timeout.
func TestEmbedRequestTakesOneSlotOfPoolAndWaitsOutsideItsTimeout(t *testing.T) {
	t.Parallel()
	const itemCount, timeout = 12, 2 * time.Second
	w := newTestEnv(t, buildClassConfig(`
- {name: hold, when: '${ .input.hold }', pool: one, http: '${ env.DOWNSTREAM }/hold'}
- name: vectors
  needs: []
  each: ${ .input.texts }
  pool: one
  timeout: `+timeout.String()+`
  retry: {attempts: 1}
  embed: {base_url: '${ env.DOWNSTREAM }', model: m, input: '${ .item }'}`))
	release := make(chan struct{})
	w.Downstream.Handle("/hold", harness.Until(release, harness.Echo))
	w.Downstream.Handle("/embeddings", func(_ context.Context, call harness.Call) harness.Response {
		var data []any
		for i := range strings.Count(call.Body, "text") {
			data = append(data, map[string]any{"index": i, "embedding": []int{i}})
		}
		return harness.JSON(map[string]any{"data": data})
	})
	w.startWorker()
	w.sendMessages(`{"id":1,"tenant":"a","hold":true,"texts":[]}`)
	w.waitForCalls("/hold", 1)
	w.sendMessages(`{"id":2,"tenant":"a","texts":["text"` + strings.Repeat(`,"text"`, itemCount-1) + `]}`)
	w.waitUntil("every item to start", func() bool {
		described, _ := w.Temporal.DescribeWorkflowExecution(w.ctx, w.workID("2"), "")
		items := described.GetPendingActivities()
		return len(items) >= itemCount && !slices.ContainsFunc(items, func(item *workflowpb.PendingActivityInfo) bool { return item.GetLastStartedTime() == nil })
	})
	require.NoError(t, harness.Sleep(w.ctx, timeout+500*time.Millisecond))
	require.Empty(t, w.getCalls("/embeddings"))
	close(release)

	w.requireCompleted("2")
	require.Less(t, len(w.getCalls("/embeddings")), itemCount/2)
	require.Equal(t, 1, w.Downstream.CallLog().PeakConcurrency())
}
