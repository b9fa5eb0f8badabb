package cli_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

// In labeledConfig, a job sleeps unless its text is "quick".
const labeledConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0, max_in_flight: 25000}
pipelines:
  echo:
    key: ${ .input.id }
    labels: {batch: "${ .input.text }"}
    steps:
      - name: pause
        when: ${ .input.text != "quick" }
        sleep: 1d
      - name: copy
        jq: .input.id
`

// waitForJobCount waits until Temporal lists the expected number of the pipeline's runs in a state.
func (env *testEnv) waitForJobCount(state jobs.State, expected int) {
	env.t.Helper()
	cfg := env.loadConfig()
	client := jobs.NewClient(env.stack.DialTemporal(env.t), env.stack.ClientOptions(), cfg, nil)
	require.Eventually(env.t, func() bool {
		counts, err := client.CountRuns(env.t.Context(), cfg.Pipelines[env.pipelineName])
		return err == nil && counts[state] == expected
	}, testTimeout, 250*time.Millisecond, "%d runs that are %s", expected, state)
}

func TestCancelByLabelResumesAfterInterrupt(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{}, labeledConfig)
	jobCount := selectSize(6, 10_000)
	env.startService()
	env.requireExit(0, buildJobLines(jobCount, "old")+`{"id":"other","text":"new"}`, "submit")
	env.waitForJobCount(jobs.Running, jobCount+1)

	require.Contains(t, env.requireExit(0, "", "cancel", "--label", "batch=old", "--dry-run").stderr, fmt.Sprintf("would cancel %d jobs", jobCount))
	require.Contains(t, env.requireExit(1, "", "cancel", "--label", "batch=old").stderr, "nothing was changed")
	require.Contains(t, env.requireExit(0, "", "cancel", "--label", "batch=old", "--since", "2999-01-01").stderr, "no job matches")
	env.runInterrupted(workflowservice.WorkflowService_RequestCancelWorkflowExecution_FullMethodName, int32(jobCount/2), "cancel", "--label", "batch=old", "--yes")
	require.Contains(t, env.requireExit(0, "yes\n", "cancel", "--label", "batch=old").stdout, "canceled echo.")

	env.waitForJobCount(jobs.Canceled, jobCount)
	listed := decodeJSON[[]jobs.Job](t, env.requireExit(0, "", "list", "--state", "running", "--json").stdout)
	require.Len(t, listed, 1)
	require.Equal(t, map[string]string{"batch": "new"}, listed[0].Labels)
}

func TestExportByLabelPrintsEachJobOnce(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{}, labeledConfig)
	jobCount := selectSize(4, 10_000)
	env.startService()
	env.requireExit(0, buildJobLines(jobCount, "quick")+`{"id":"other","text":"slow"}`, "submit")
	env.waitForJobCount(jobs.Completed, jobCount)

	env.runInterrupted(workflowservice.WorkflowService_ListWorkflowExecutions_FullMethodName, 1, "result", "--label", "batch=quick")
	output, exported := env.requireExit(0, "", "result", "--label", "batch=quick").stdout, map[string]bool{}
	for line := range strings.Lines(output) {
		row := decodeJSON[jobs.Job](t, line)
		require.Equal(t, `"`+strings.TrimPrefix(row.WorkID, "echo.")+`"`, string(row.Output))
		exported[row.WorkID] = true
	}
	require.Len(t, exported, jobCount)
	require.Equal(t, jobCount, strings.Count(output, "\n"))
}

func TestRerunByLabelKeepsLabelsAndResumesWithUntil(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{}, labeledConfig)
	env.startService()
	env.requireExit(0, buildJobLines(3, "quick"), "submit")
	env.waitForJobCount(jobs.Completed, 3)

	selection := []string{"rerun", "--label", "batch=quick", "--from", "copy", "--yes"}
	interrupted := env.runInterrupted(workflowservice.WorkflowService_StartWorkflowExecution_FullMethodName, 1, selection...)
	selection = append(selection, "--until", regexp.MustCompile(`--until (\S+)`).FindStringSubmatch(interrupted.stderr)[1])
	env.requireExit(0, "", "rerun", "echo.1", "--from", "copy")
	env.waitForJobCount(jobs.Completed, 4)
	require.ElementsMatch(t, []string{"completed echo.0", "completed echo.2"}, strings.Split(strings.TrimSpace(env.requireExit(0, "", selection...).stdout), "\n"))

	env.waitForJobCount(jobs.Completed, 6)
	require.Equal(t, 3, strings.Count(env.requireExit(0, "", "result", "--label", "batch=quick", "--json").stdout, `"revision":1`))
	completion := commandRunner{t: t, pipelineName: env.pipelineName}
	require.Contains(t, completion.requireExit(0, "", append(append([]string{"__complete", "rerun"}, env.flags...), "echo.")...).stdout, "echo.2\tcompleted")
}
