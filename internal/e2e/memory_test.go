package e2e

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/results"
)

func TestOnlyJobsThatExceedTheMemoryBudgetFail(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- {name: read, retry: {attempts: 1}, http: "${ env.DOWNSTREAM }/${ .input.path // \"small\" }"}
- {name: count, retry: {attempts: 1}, jq: "[range(if .input.id == \"unbounded\" then infinite else 1000 end), .steps.read] | length"}`))
	w.Downstream.Handle("/large", respondWithText(11<<20))
	w.Downstream.Handle("/small", respondWithText(2<<20)) // three or four of these fit at once
	w.startWorker("--memory-limit", "64MiB")
	w.sendMessages(append(buildJobBodies(8), `{"id":"unbounded"}`, `{"id":"large","path":"large"}`)...)

	details := map[string]string{}
	for _, deadLetter := range w.receiveDeadLetters() {
		require.Equal(t, results.ReasonTooLarge, deadLetter.Reason, deadLetter.Detail)
		details[deadLetter.WorkID] = deadLetter.Detail
	}
	require.Len(t, details, 2)
	require.Contains(t, details[w.workID("unbounded")], "one expression may use 21 MiB of the budget of 64 MiB")
	require.Contains(t, details[w.workID("large")], "one attempt may use 42 MiB of the budget of 64 MiB")
	require.JSONEq(t, "1001", string(w.waitForResult("7").Output))
	callCounts := map[string]int{}
	for _, call := range w.getCalls("/small") {
		callCounts[call.Key]++
		require.LessOrEqual(t, callCounts[call.Key], 2, "a download that must wait for memory is repeated once")
	}
	require.Len(t, callCounts, 9)
}

func respondWithText(size int) harness.Handler {
	response := harness.Response{Status: http.StatusOK, Header: http.Header{"Content-Type": {"text/plain"}}, Body: strings.Repeat("x", size)}
	return func(context.Context, harness.Call) harness.Response { return response }
}

func TestCallThatEndsWaitingForMemoryCountsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, fields := range map[string]string{
		"a download is closed": `http: "${ env.DOWNSTREAM }/document"`,
		"a POST times out":     `timeout: 6s, http: {url: "${ env.DOWNSTREAM }/document", body: {}}`,
	} {
		t.Run(name, func(t *testing.T) { testCallWaitsForMemory(t, fields) })
	}
}

func testCallWaitsForMemory(t *testing.T, fields string) {
	runSlowParallel(t)
	w := newTestEnv(t, buildConfig(`
- {name: read, retry: {attempts: 1, initial: 10ms}, `+fields+`}
- {name: hold, when: "${ .input.id == 0 }", http: {url: "${ env.DOWNSTREAM }/hold", body: "${ .steps.read | length }"}}`))
	released := make(chan struct{})
	w.Downstream.Handle("/document", respondWithText(7<<20)) // two do not fit at once
	w.Downstream.Handle("/hold", harness.Until(released, harness.Echo))
	worker := w.startWorker("--memory-limit", "64MiB")
	w.sendMessages(`{"id":0}`)
	w.waitForCalls("/hold", 1)
	w.sendMessages(`{"id":1}`)
	require.NoError(t, worker.WaitForLog(w.ctx, "the call waited for memory", 1))

	w.waitUntil("the next attempt to wait before it calls", func() bool {
		return strings.Contains(must[string](t)(worker.Get(w.ctx, "/metrics")), "\nsqsflow_memory_waiting_attempts 1\n")
	})
	require.Len(t, w.getCalls("/document"), 2)
	close(released)
	w.requireCompleted("1")
	require.Len(t, w.getCalls("/document"), 3)
}

func TestJobThatKillsWorkersIsIsolatedAndThenDeadLettered(t *testing.T) {
	runSlowParallel(t)
	w := newTestEnv(t, buildConfig(`
- {name: call, heartbeat: 3s, retry: {initial: 10ms}, http: "${ env.DOWNSTREAM }/${ .input.path }"}`))
	w.Downstream.Handle("/fatal", neverRespond())
	w.Downstream.Handle("/valid", harness.Sequence(neverRespond(), neverRespond(), harness.After(200*time.Millisecond, harness.Echo)))
	w.startWorker("--only", "bridge")
	w.sendMessages(`{"id":0,"path":"fatal"}`, `{"id":1,"path":"valid"}`)
	for crashCount := 1; crashCount <= 3; crashCount++ {
		worker := w.startWorker("--only", "worker")
		w.waitForCalls("/fatal", crashCount)
		w.waitForCalls("/valid", min(crashCount, 2))
		worker.Kill()
	}
	w.startWorker("--only", "worker")

	require.Equal(t, w.workID("0"), w.requireDeadLetter(results.ReasonWorkerCrashed).WorkID)
	w.waitForResult("1")
	fatalCalls, validCalls := w.getCalls("/fatal"), w.getCalls("/valid")
	require.Equal(t, []int{3, 3}, []int{len(fatalCalls), len(validCalls)})
	require.Equal(t, 1, harness.CallLog{fatalCalls[2], validCalls[2]}.PeakConcurrency())
}

func TestPoolRateSpacesCallsAndIgnoresSkippedSteps(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, "pools: {api: {rate: 60/m}}"+buildConfig(`
- {name: call, pool: api, each: "${ [range(20)] }", when: "${ .item % 8 == 0 }", http: {url: "${ env.DOWNSTREAM }/api", body: "${ .item }"}}`))
	w.startWorker()
	sentAt := time.Now()
	w.sendMessages(`{"id":1}`)
	w.requireCompleted("1")

	calls := w.getCalls("/api")
	require.Len(t, calls, 3)
	require.GreaterOrEqual(t, calls[2].Start.Sub(sentAt), 2*time.Second)
	pooledCount := 0
	for events := w.Temporal.GetWorkflowHistory(w.ctx, w.workID("1"), "", false, 0); events.HasNext(); {
		event, err := events.Next()
		require.NoError(t, err)
		if event.GetActivityTaskScheduledEventAttributes().GetTaskQueue().GetName() == w.ID+"-api" {
			pooledCount++
		}
	}
	require.Equal(t, 3, pooledCount)
}
