package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

// previewSteps has a local call, a regular one with an undo, items, and a call that fails. No input or output holds a whole request.
const previewSteps = `
- {name: local, timeout: 2s, http: {url: "${ env.DOWNSTREAM }/ok", body: "to-local-${ .input.id }"}}
- name: regular
  http: {url: "${ env.DOWNSTREAM }/ok", headers: {X-Api-Key: literal-credential}, body: "to-regular-${ .input.id }"}
  undo: {http: {url: "${ env.DOWNSTREAM }/ok", body: "to-undo-${ .input.id }"}}
- name: pages
  each: ${ [7, 8] }
  steps:
    - {name: read, jq: .item * 2}
    - {name: facts, http: {url: "${ env.DOWNSTREAM }/item", body: "to-item-${ .steps.read }"}}
    - {name: done, jq: "true"}
- {name: last, timeout: 2s, http: {url: "${ env.DOWNSTREAM }/refuse", body: {text: "to-last-${ .steps.regular.ok }"}}}`

func runPreviewJob(t *testing.T, pipelineFields string) *testEnv {
	w := newTestEnv(t, buildConfig(previewSteps)+pipelineFields)
	w.Downstream.Handle("/ok", respondWith(`{"ok":true}`))
	w.Downstream.Handle("/item", respondWith(`"from-item"`))
	w.Downstream.Handle("/refuse", harness.Status(http.StatusBadRequest))
	w.startWorker()
	w.sendMessages(`{"id":1}`)
	w.requireDeadLetter("refused")
	return w
}

var previewTexts = []string{"to-local-1", "to-regular-1", "to-undo-1", "to-item-16", "from-item", "to-last-true", "/last/g0/outcome.json"}

func TestHistoryAndShowHaveWhatEachStepSent(t *testing.T) {
	t.Parallel()
	w := runPreviewJob(t, "")
	histories, id := w.dumpHistories(), w.workID("1")
	for _, text := range previewTexts {
		require.True(t, strings.Contains(histories, text), "history lacks %q", text)
	}
	require.False(t, strings.Contains(histories, "literal-credential"))

	require.JSONEq(t, `"from-item"`, w.runCommand("show", id, "pages[1].facts"))
	require.JSONEq(t, `[1,8,16,"from-item",true]`, w.runCommand("show", id, "pages[1].facts", "--eval", "[.input.id, .item, .steps.read, .output, .steps.regular.ok]"))
	// An operator need not have the worker's variables.
	show := w.Command(w.ctx, "show", id, "regular", "--request")
	show.Env = slices.DeleteFunc(show.Env, func(entry string) bool { return strings.HasPrefix(entry, "DOWNSTREAM=") })
	require.JSONEq(t, fmt.Sprintf(`{"method":"POST","url":"[env.DOWNSTREAM]/ok","headers":{"X-Api-Key":"[redacted]"},"body":"to-regular-1","idempotency_key":%q}`,
		w.getCalls("/ok")[1].Header.Get("Idempotency-Key")), string(must[[]byte](t)(show.Output())))
	w.requireCommandFailure("failed as refused", "show", id, "last")
	w.requireCommandFailure("name one, as in pages[0].facts", "show", id, "pages.facts")
	require.Len(t, w.getCallPaths(), 6)

	report := w.runCommand("explain", id)
	require.Contains(t, report, "sqsflow show "+id+" last --request\n")
	require.True(t, strings.HasSuffix(report, "sqsflow dlq redrive "+id+"\n"), report)
}

func TestHistoryPreviewsFalseKeepsRequestsOutOfHistory(t *testing.T) {
	t.Parallel()
	histories := runPreviewJob(t, "    history_previews: false\n").dumpHistories()
	for _, text := range previewTexts {
		require.False(t, strings.Contains(histories, text), "history has %q", text)
	}
}
