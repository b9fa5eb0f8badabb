package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/ops/status"
)

func TestBridgeThatStartsDuringPauseReceivesNothingUntilResume(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig("\n- {name: a, jq: '1'}"))
	require.Contains(t, w.runCommand("pause"), w.ID+": paused")
	w.sendMessages(`{"id":1}`)
	p := w.startWorker()
	w.waitUntil("the bridge to log the pause", func() bool { return strings.Contains(p.Log(), "queue paused by command") })
	output, exitCode := w.waitForStatus("`sqsflow resume " + w.ID + "`")
	require.Regexp(t, w.ID+` \(paused\) +1 +0 `, output)
	require.Equal(t, 1, exitCode)

	watch := w.Command(w.ctx, "status", "--watch", "--json")
	reports := json.NewDecoder(must[io.ReadCloser](t)(watch.StdoutPipe()))
	require.NoError(t, watch.Start())
	var report status.Report
	require.NoError(t, reports.Decode(&report))
	require.Equal(t, []string{"queue " + w.ID + " is paused"}, report.Problems)

	require.Contains(t, w.runCommand("resume", w.ID), "resumed")
	w.requireCompleted("1")
	for len(report.Problems) > 0 {
		require.NoError(t, reports.Decode(&report))
	}
	require.NoError(t, watch.Process.Signal(os.Interrupt))
	require.NoError(t, watch.Wait())
}

func TestStatusShowsPauseAfter(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, strings.Replace(buildConfig(`
- {name: a, retry: {outage_timeout: 1ms}, http: {url: "${ env.DOWNSTREAM }/a"}}`), "pipeline: {{id}}}", "pipeline: {{id}}, pause_after: 1}", 1))
	w.Downstream.Handle("/a", harness.Status(http.StatusUnauthorized))
	w.startWorker()
	w.sendMessages(`{"id":1}`)
	w.waitUntil("the bridge's report", func() bool {
		pause, err := w.Store.ReadPause(w.ctx, w.ID)
		return err == nil && len(pause.Bridges) > 0
	})
	_, exitCode := w.waitForStatus("is paused by pause_after in 1 bridge", "after failures of "+w.ID)
	require.Equal(t, 1, exitCode)
	require.Contains(t, w.runCommand("resume"), "pause_after has paused 1 bridge")
}
