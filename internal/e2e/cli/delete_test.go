package cli_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"google.golang.org/grpc"

	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/visibility"
)

// erasableConfig leaves a lock, a cache entry, a child workflow and, if /second fails, an undone step.
const erasableConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0}
pipelines:
  echo:
    key: ${ .input.id }
    labels: {customer: "${ .input.text }"}
    singleton: {key: "${ .input.text }", version: "${ .input.id }"}
    steps:
      - name: first
        cache_ttl: 1h
        http: {url: $DOWNSTREAM/first, body: "${ .input }"}
      - name: copies
        each: ${ [range(51)] }
        jq: .input.text
      - name: reserve
        http: {url: $DOWNSTREAM/reserve, body: "${ .input }"}
        undo:
          http: {url: $DOWNSTREAM/release, body: "${ .input }"}
      - name: second
        http: {url: $DOWNSTREAM/second, body: "${ .input }"}
`

// searchBucket returns the keys of the objects whose key or content has text.
func (env *testEnv) searchBucket(text string) (keys []string) {
	store, err := objectstore.Open(env.stack.S3, "s3://"+env.bucket)
	require.NoError(env.t, err)
	for key, err := range store.List(env.t.Context(), "") {
		require.NoError(env.t, err)
		data, _, err := store.Get(env.t.Context(), key, objectstore.NoLimit)
		require.NoError(env.t, err)
		if strings.Contains(key+string(data), text) {
			keys = append(keys, key)
		}
	}
	return keys
}

// searchTemporal returns the runs on the test's task queue whose history has text.
func (env *testEnv) searchTemporal(temporal client.Client, text string) (runs []jobs.Run) {
	for run, err := range jobs.ListRuns(env.t.Context(), temporal, visibility.OnTaskQueues([]string{env.taskQueue})) {
		require.NoError(env.t, err)
		var history strings.Builder
		for events := temporal.GetWorkflowHistory(env.t.Context(), run.WorkID, run.RunID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
			event, err := events.Next()
			require.NoError(env.t, err)
			history.WriteString(event.String())
		}
		if strings.Contains(history.String(), text) {
			runs = append(runs, run)
		}
	}
	return runs
}

// runInterrupted runs a command, and interrupts it in place of its requestNumber-th call of one of Temporal's methods.
func (env *testEnv) runInterrupted(method string, requestNumber int32, args ...string) commandResult {
	ctx, cancel := context.WithCancel(env.t.Context())
	defer cancel()
	var requestCount atomic.Int32
	interrupt := func(ctx context.Context, name string, request, response any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		if name == method && requestCount.Add(1) >= requestNumber {
			cancel()
			return context.Canceled
		}
		return invoke(ctx, name, request, response, cc, opts...)
	}
	runner := *env.commandRunner
	runner.options.ConfigureClient = func(options *client.Options) error {
		options.ConnectionOptions.DialOptions = append(options.ConnectionOptions.DialOptions, grpc.WithChainUnaryInterceptor(interrupt))
		return nil
	}
	result := runner.runCommand(ctx, "", args...)
	require.Equal(env.t, 1, result.code, result.stderr)
	require.Error(env.t, ctx.Err(), result.stderr)
	return result
}

func TestDeleteLeavesNothingOfJobEvenAfterInterrupt(t *testing.T) {
	const erased, kept = "customer-to-erase", "customer-to-keep"
	env := newTestEnv(t, awstest.QueueOptions{}, erasableConfig)
	temporal := env.stack.DialTemporal(t)
	env.downstream.setStatus(erased, 400)
	env.downstream.setStatus(kept, 400)
	env.startService()
	env.requireExit(1, buildJobLines(2, erased, kept), "submit", "--wait")
	env.requireExit(1, "", "rerun", "echo.0", "--from", "second")
	env.waitForDepth(env.queue.DeadLetterQueue, 2)
	require.Eventually(t, func() bool { return len(env.searchTemporal(temporal, erased)) == 3 }, testTimeout, pollInterval, "two runs and a child")
	for _, directory := range []string{".sqsflow/cache/", ".sqsflow/singletons/", "/run/"} {
		require.Contains(t, fmt.Sprint(env.searchBucket(erased)), directory)
	}
	keptKeys := env.searchBucket(kept)

	selection := []string{"delete", "--label", "customer=" + erased}
	require.Contains(t, env.requireExit(1, "n\n", selection...).stderr, "erase 1 job? [y/N]")
	env.runInterrupted(workflowservice.WorkflowService_DeleteWorkflowExecution_FullMethodName, 2, append(selection, "--yes")...)
	output := env.requireExit(0, "y\n", selection...)
	require.Contains(t, output.stdout, "deleted echo.0")
	require.Contains(t, output.stderr, "ID can run again")

	require.Empty(t, env.searchBucket(erased))
	require.Empty(t, env.searchTemporal(temporal, erased))
	require.Subset(t, env.searchBucket(kept), keptKeys)
	require.Len(t, env.searchTemporal(temporal, kept), 2)
	require.Equal(t, 1, env.queue.DeadLetterQueue.Depth(t))
	require.Contains(t, *env.queue.DeadLetterQueue.Receive(t, 1)[0].Body, kept)
}
