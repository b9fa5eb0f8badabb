package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/stretchr/testify/require"
	sdkpb "go.temporal.io/api/sdk/v1"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/results"
)

var approvalSteps = buildShortSteps("draft") + `
- name: approval
  wait_for_signal: {timeout: 3d}
  expect: ${ .output.approved | type == "boolean" }
- {name: pause, sleep: 10ms}
- {name: report, jq: .steps.approval}`

// waitUntilWaiting waits until the job's run says that one of its steps waits.
func (w *testEnv) waitUntilWaiting(key string) {
	w.t.Helper()
	w.waitUntil("job "+key+" to wait", func() bool {
		described, _ := w.Temporal.DescribeWorkflowExecution(w.ctx, w.workID(key), "") // the run may not have started
		isWaiting, err := workflowrun.Decoder{}.ReadMemoEntry[bool](w.workID(key), described.GetWorkflowExecutionInfo().GetMemo(), workflowrun.WaitingMemoKey)
		require.NoError(w.t, err)
		return isWaiting && len(described.GetPendingActivities()) == 0
	})
}

func (w *testEnv) requireSignalRefused(exitCode int, expected string, args ...string) {
	w.t.Helper()
	_, err := w.Output(w.ctx, append([]string{"signal"}, args...)...)
	require.ErrorContains(w.t, err, expected)
	var exitErr *exec.ExitError
	require.ErrorAs(w.t, err, &exitErr)
	require.Equal(w.t, exitCode, exitErr.ExitCode())
}

func TestSignalCommandRespondsToEachCase(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(approvalSteps))
	w.startWorker()
	workID := w.workID("1")
	w.requireSignalRefused(1, "job_not_found", workID, "approval", "1")
	w.sendMessages(`{"id":1}`)
	w.waitUntilWaiting("1")

	query, err := w.Temporal.QueryWorkflow(w.ctx, workID, "", "__temporal_workflow_metadata")
	require.NoError(t, err)
	var metadata sdkpb.WorkflowMetadata
	require.NoError(t, query.Get(&metadata))
	require.Regexp(t, "`approval` waits for a signal until .*`sqsflow signal "+workID+" approval JSON`", metadata.GetCurrentDetails())

	w.requireSignalRefused(2, "has no value", workID, "approval")
	w.requireSignalRefused(2, "invalid JSON", workID, "approval", "{approved}")
	w.requireSignalRefused(2, "it has approval", workID, "draft", "1")
	w.requireSignalRefused(1, "did not pass `expect`", workID, "approval", `{"approved": 1}`)
	command := w.Command(w.ctx, "signal", workID, "approval")
	command.Stdin = strings.NewReader(`{"approved": true}` + "\n")
	require.Contains(t, string(must[[]byte](t)(command.Output())), "accepted: ")
	require.JSONEq(t, `{"approved": true}`, string(w.requireCompleted("1").Output))
	require.Equal(t, sqsflow.SignalDuplicate, decodeJSON[sqsflow.SignalResult](t, w.runCommand("signal", "--json", workID, "approval", `{"approved":true}`)).Status)
	w.requireSignalRefused(1, "signal_late", workID, "approval", `{"approved": false}`)

	// A rerun from a later step keeps the signal, and one from an earlier step waits for another.
	require.JSONEq(t, `{"approved": true}`, w.runCommand("rerun", workID, "--from", "pause"))
	w.runCommand("rerun", workID, "--from", "draft", "--no-wait")
	client := must[*sqsflow.Client](t)(sqsflow.NewClient(w.Config, w.Connection(), w.Temporal))
	result := must[sqsflow.SignalResult](t)(client.Signal(w.ctx, workID, "approval", map[string]bool{"approved": false}))
	require.NotEqual(t, sqsflow.SignalDuplicate, result.Status)
	require.NoError(t, w.Temporal.GetWorkflow(w.ctx, workID, "").Get(w.ctx, nil))
	require.JSONEq(t, `{"approved": false}`, string(w.waitForResult("1").Output))

	_, err = client.Signal(w.ctx, workID, "approval", 1)
	var refusal *sqsflow.SignalError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, results.ReasonSignalLate, refusal.Reason)
	w.saveHistories("signal")
}

func TestSignalsSurviveKilledWorker(t *testing.T) {
	runSlowParallel(t)
	w := newTestEnv(t, strings.Replace(buildConfig(approvalSteps), "pipeline: {{id}}}", "pipeline: {{id}}, visibility: 2s}\n  - {name: {{id}}-signals, signals: true}", 1))
	signalQueue := w.Queues[1]
	formatMessage := func(key string) string {
		return `{"work_id": "` + w.workID(key) + `", "step": "approval", "value": {"approved": true}}`
	}
	first := w.startWorker()
	w.sendMessages(`{"id":1}`, `{"id":2}`)
	w.waitUntilWaiting("1")
	w.waitUntilWaiting("2")
	first.Kill()

	require.NoError(t, w.Temporal.SignalWorkflow(w.ctx, w.workID("1"), "", "sqsflow.signal", map[string]any{"step": "approval", "value": map[string]bool{"approved": true}}))
	require.NoError(t, signalQueue.Send(w.ctx, formatMessage("2"), formatMessage("2"), formatMessage("3"), `{"step": 1}`))
	w.startWorker()
	w.waitForResult("2")
	w.sendMessages(`{"id":3}`) // after its signal
	for _, key := range []string{"1", "2", "3"} {
		require.JSONEq(t, `{"approved": true}`, string(w.requireCompleted(key).Output))
	}
	require.Len(t, w.getCalls("/draft"), 3)
	require.NoError(t, signalQueue.WaitForDepth(w.ctx, 0))
	deadLetters := must[[]harness.DeadLetter](t)(signalQueue.DeadLetterQueue.ReceiveAll(w.ctx))
	require.Len(t, deadLetters, 1)
	require.Equal(t, results.ReasonBadSignal, deadLetters[0].Reason)
	w.saveHistories("temporal-signal")
}

func TestSignalsReachChildWorkflowUntilJobIsSuperseded(t *testing.T) {
	t.Parallel()
	// Only two items wait, but the list is long enough for a child workflow.
	w := newTestEnv(t, strings.Replace(buildConfig(`
- {name: votes, each: "${ [range(51)] }", when: "${ .item < 2 }", wait_for_signal: 3d}`), "    steps:", "    singleton: {key: '${ .input.ballot }', version: '${ .input.id }'}\n    steps:", 1))
	w.startWorker()
	client := must[*sqsflow.Client](t)(sqsflow.NewClient(w.Config, w.Connection(), w.Temporal))
	waitForItems := func(key string) {
		w.waitUntil("two items to wait", func() bool { return strings.Count(w.dumpBucket(), w.workID(key)+"/waits/") == 2 })
	}
	w.sendMessages(`{"id":1,"ballot":"a"}`)
	waitForItems("1")
	w.sendMessages(`{"id":2,"ballot":"a"}`)
	waitForItems("2")
	require.Error(t, w.Temporal.GetWorkflow(w.ctx, w.workID("1"), "").Get(w.ctx, nil))
	_, err := client.Signal(w.ctx, w.workID("1"), "votes[0]", "stale")
	require.ErrorContains(t, err, "signal_late: step votes[0] no longer waits for a signal: the job was superseded")

	must[sqsflow.SignalResult](t)(client.Signal(w.ctx, w.workID("2"), "votes[0]", "client"))
	require.NoError(t, w.Temporal.SignalWorkflow(w.ctx, w.workID("2"), "", "sqsflow.signal", map[string]any{"step": "votes[1]", "value": "temporal"}))
	require.JSONEq(t, fmt.Sprintf(`["client","temporal"%s]`, strings.Repeat(",null", 49)), string(w.requireCompleted("2").Output))
	w.saveHistories("child-signal")
}

func TestTimelySignalReachesChildWorkflowAfterWorkerOutage(t *testing.T) {
	runSlowParallel(t)
	const timeout = 4 * time.Second
	w := newTestEnv(t, buildConfig(fmt.Sprintf(`
- {name: votes, each: "${ [range(51)] }", when: "${ .item < 2 }", wait_for_signal: %s, optional: true}`, timeout)))
	w.startWorker("--only", "bridge")
	first := w.startWorker("--only", "worker", "--grace", "1s")
	w.sendMessages(`{"id":1}`)
	w.waitUntil("two items to wait", func() bool { return strings.Count(w.dumpBucket(), w.workID("1")+"/waits/") == 2 })
	require.NoError(t, first.Stop(w.ctx))
	if w.listStoredPaths("1")["votes[1]"] {
		t.Skip("the wait timed out before its worker had stopped")
	}

	// The job's workflow stores signals in order, so it reaches the last long after the child's timer has fired.
	for _, step := range append(slices.Repeat([]string{"unknown"}, 30), "votes[1]") {
		require.NoError(t, w.Temporal.SignalWorkflow(w.ctx, w.workID("1"), "", "sqsflow.signal", map[string]any{"step": step, "value": "timely"}))
	}
	time.Sleep(timeout)
	w.startWorker("--only", "worker")
	require.JSONEq(t, fmt.Sprintf(`[null,"timely"%s]`, strings.Repeat(",null", 49)), string(w.requireCompleted("1").Output))
}

func TestCheckRefusesSignalTimeoutPastRetention(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig("\n- {name: review, steps: [{name: approval, wait_for_signal: 3d}]}"))
	must[*sqs.SetQueueAttributesOutput](t)(w.SQS.SetQueueAttributes(w.ctx, &sqs.SetQueueAttributesInput{
		QueueUrl: &w.queue.URL, Attributes: map[string]string{"MessageRetentionPeriod": "86400"},
	}))
	output, err := w.Output(w.ctx, "check")
	require.Error(t, err)
	require.Contains(t, output, "waits up to 72h0m0s for a signal")
}
