package cli_test

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
	"github.com/sqsflow/sqsflow/results"
)

const clientConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0}
pipelines:
  echo:
    key: ${ .input.id }
    labels: {team: "${ .message.attributes.team }"}
    steps:
      - name: pause
        when: ${ .input.text == "slow" }
        sleep: 1d
      - name: second
        http: {url: $DOWNSTREAM/second, body: "${ .input }"}
    output: ${ .steps.second.text }
`

func TestClientSubmitsWaitsRerunsAndCancels(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{FIFO: true}, clientConfig)
	ctx, temporal := t.Context(), env.stack.DialTemporal(t)
	conn, err := sqsflow.FromEnvFile(filepath.Join(env.dir, ".sqsflow", "env"))
	require.NoError(t, err)
	jobClient, err := sqsflow.NewClient(env.loadConfig(), conn, temporal)
	require.NoError(t, err)
	submitJob := func(id, text string) sqsflow.Job {
		job, err := jobClient.Submit(ctx, map[string]string{"id": id, "text": text}, sqsflow.SubmitOptions{Attributes: map[string]string{"team": "billing"}})
		require.NoError(t, err)
		return job
	}
	requireFailure := func(job sqsflow.Job, reason string) {
		_, err := jobClient.Wait(ctx, job)
		failed, ok := errors.AsType[*sqsflow.JobError](err)
		require.True(t, ok, err)
		require.Equal(t, reason, failed.Reason)
	}
	env.options.ConfigureService = func(options *sqsflow.Options) {
		options.ConfigureStart = func(_ bridge.Message, payload bridge.Payload, start *client.StartWorkflowOptions) error {
			start.Memo["input"] = payload.JSON
			return nil
		}
	}
	env.startService()
	_, err = jobClient.Submit(ctx, map[string]string{}, sqsflow.SubmitOptions{})
	require.ErrorContains(t, err, "missing_key")

	env.downstream.setStatus("a", 400)
	requireFailure(submitJob("1", "a"), results.ReasonRefused)
	env.downstream.setStatus("a", 0)
	job := submitJob("1", "a")
	result, err := jobClient.Wait(ctx, job)
	require.NoError(t, err, "the earlier run's failure is not this submission's")
	require.JSONEq(t, `"a"`, string(result.Output))
	requireFailure(submitJob("1", "b"), results.ReasonConflict)

	env.requireExit(0, "", "rerun", "echo.1", "--from", "second")
	events := temporal.GetWorkflowHistory(ctx, job.WorkID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	require.True(t, events.HasNext())
	started, err := events.Next()
	require.NoError(t, err)
	memo := started.GetWorkflowExecutionStartedEventAttributes().GetMemo().GetFields()
	require.JSONEq(t, `{"id":"1","text":"a"}`, string(memo["input"].GetData()))
	require.Contains(t, string(started.GetUserMetadata().GetDetails().GetData()), "Labels: `team=billing`")
	result, err = jobClient.Result(ctx, job.WorkID)
	require.NoError(t, err)
	require.Equal(t, 1, result.Revision)

	slow := submitJob("2", "slow")
	_, err = jobClient.Result(ctx, slow.WorkID)
	require.ErrorIs(t, err, results.ErrNotFound)
	require.Eventually(t, func() bool { return jobClient.Cancel(ctx, slow.WorkID) == nil }, testTimeout, pollInterval)
	requireFailure(sqsflow.Job{WorkID: slow.WorkID}, results.ReasonCanceled)
}
