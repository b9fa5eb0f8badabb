package cli_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
)

// In failingUndoConfig, /second is both the step that fails and the undo.
const failingUndoConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0}
pipelines:
  echo:
    key: ${ .input.id }
    steps:
      - name: charge
        http: {url: $DOWNSTREAM/charge, body: "${ .input }"}
        undo:
          http: {url: $DOWNSTREAM/second, body: "${ .input }"}
      - name: ship
        http: {url: $DOWNSTREAM/second, body: "${ .input }"}
`

func TestFailedUndoIsClosedByResolveAndDLQDelete(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{}, failingUndoConfig)
	env.downstream.setStatus("a", 400)
	env.startService()
	require.Contains(t, env.requireExit(1, buildJobLines(1, "a"), "submit", "--wait").stdout, "undo_failed")
	env.waitForDepth(env.queue.DeadLetterQueue, 1)

	require.Contains(t, env.requireExit(1, "", "delete", "echo.0").stderr, "sqsflow resolve echo.0 charge --undone")
	require.Contains(t, env.requireExit(1, "", "dlq", "delete", "--reason", "undo_failed", "--yes").stderr, "pending undo of step charge")
	require.Contains(t, env.requireExit(1, "", "resolve", "echo.0", "charge", "--no-effect").stderr, "whose outcome is unknown")
	env.requireExit(0, "", "resolve", "echo.0", "charge", "--undone")
	require.Contains(t, env.requireExit(0, "", "dlq", "delete", "echo.0").stderr, "deleted 1 message")

	require.Zero(t, env.queue.DeadLetterQueue.Depth(t)+env.queue.Depth(t))
	require.Equal(t, []int{1, 2}, []int{env.downstream.countCalls("/charge", 0), env.downstream.countCalls("/second", 0)})
}

// In unknownOutcomeConfig, a 500 from /second leaves the outcome unknown. Each job's text names its pipeline's shape.
const unknownOutcomeConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0}
pipelines:
  echo:
    key: ${ .input.id }
    steps:
      - name: reserve
        http: {url: $DOWNSTREAM/reserve, body: "${ .input }"}
        undo:
          http: {url: $DOWNSTREAM/release, body: "${ .input }"}
      - name: plain
        when: ${ .input.text == "plain" }
        retry: {unknown: fail}
        http: {url: $DOWNSTREAM/second, body: "${ .input }"}
      - name: items
        each: ${ [.input.text | select(. == "items")] }
        retry: {unknown: fail}
        http: {url: $DOWNSTREAM/second, body: "${ .input }"}
        undo:
          when: ${ .output != null }
          http: {url: $DOWNSTREAM/refund, body: "${ .input }"}
    output: ${ (.steps.plain // .steps.items[0]).text }
`

func TestUnknownOutcomeContinuesFromResolve(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{}, unknownOutcomeConfig)
	env.downstream.setStatus("plain", 500)
	env.downstream.setStatus("items", 500)
	env.startService()
	jobLines := buildJobLines(4, "plain", "items")
	require.Equal(t, 4, strings.Count(env.requireExit(1, jobLines, "submit", "--wait").stdout, "failed (unknown_outcome)"))
	env.downstream.setStatus("plain", 0)
	env.downstream.setStatus("items", 0)

	require.Contains(t, env.requireExit(1, "", "resolve", "echo.1", "items", "--output", "1").stderr, "as in items[0]")
	env.requireExit(0, "", "resolve", "echo.0", "plain", "--output", `{"text": "found"}`)
	env.requireExit(0, `{"text": "found"}`, "resolve", "echo.1", "items[0]", "--output", "-")
	env.requireExit(0, "", "resolve", "echo.2", "plain", "--no-effect")
	env.requireExit(0, "", "resolve", "echo.3", "items", "--no-effect")
	env.requireExit(1, "", "resolve", "echo.0", "plain", "--no-effect")

	require.Equal(t, "echo.0\t\"found\"\necho.1\t\"found\"\necho.2\t\"plain\"\necho.3\t\"items\"\n", env.requireExit(0, jobLines, "submit", "--wait").stdout)
	for id, expected := range []int{1, 1, 2, 2} {
		require.Equal(t, expected, env.downstream.countCalls("/second", id), "job %d", id)
		require.Zero(t, env.downstream.countCalls("/refund", id))
	}
	env.requireExit(0, "", "explain", "echo.1")
	env.requireExit(0, "", "explain", "echo.3")
}

const rejectedPivotConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0}
pipelines:
  echo:
    key: ${ .input.id }
    steps:
      - name: charge
        retry: {unknown: fail}
        http: {url: $DOWNSTREAM/second, body: "${ .input }"}
        undo:
          when: ${ .output != null }
          http: {url: $DOWNSTREAM/refund, body: "${ .input }"}
      - name: payout
        pivot: true
        expect: ${ .output.text == "paid" }
        http: {url: $DOWNSTREAM/payout, body: "${ .input }"}
    output: ${ [.steps.charge, .steps.payout] }
`

func TestResolveOutputContinuesStepWithUndoAndRejectedPivot(t *testing.T) {
	env := newTestEnv(t, awstest.QueueOptions{}, rejectedPivotConfig)
	env.downstream.setStatus("a", 500)
	env.startService()
	require.Contains(t, env.requireExit(1, buildJobLines(1, "a"), "submit", "--wait").stdout, "unknown_outcome")
	env.requireExit(0, "", "resolve", "echo.0", "charge", "--output", `"charged"`)
	require.Contains(t, env.requireExit(1, buildJobLines(1, "a"), "submit", "--wait").stdout, "rejected")
	env.requireExit(0, "", "resolve", "echo.0", "payout", "--output", `"paid"`)
	require.Equal(t, "echo.0\t[\"charged\",\"paid\"]\n", env.requireExit(0, buildJobLines(1, "a"), "submit", "--wait").stdout)
	for path, expected := range map[string]int{"/second": 1, "/payout": 1, "/refund": 0} {
		require.Equal(t, expected, env.downstream.countCalls(path, 0), path)
	}
}
