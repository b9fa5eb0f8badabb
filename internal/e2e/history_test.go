package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	"go.temporal.io/api/temporalproto"
	"google.golang.org/protobuf/proto"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/historytest"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// dumpHistories is every history as text: once as JSON, and once with its payloads readable.
func (w *testEnv) dumpHistories() string {
	w.t.Helper()
	var text strings.Builder
	for _, history := range historytest.Fetch(w.t, w.Temporal, w.ID) {
		text.Write(must[[]byte](w.t)(temporalproto.CustomJSONMarshalOptions{}.Marshal(history)))
		text.Write(must[[]byte](w.t)(proto.Marshal(history)))
	}
	return text.String()
}

// saveHistories adds the histories to the replay test of package workflows, under -save-histories.
func (w *testEnv) saveHistories(name string) {
	historytest.Save(w.t, w.Temporal, w.ID, fmt.Sprint("../../workflows/testdata/format", protocol.Format), name)
}

func (w *testEnv) dumpBucket() string {
	w.t.Helper()
	var text strings.Builder
	for _, object := range must[*s3.ListObjectsV2Output](w.t)(w.S3.ListObjectsV2(w.ctx, &s3.ListObjectsV2Input{Bucket: &w.ID})).Contents {
		out := must[*s3.GetObjectOutput](w.t)(w.S3.GetObject(w.ctx, &s3.GetObjectInput{Bucket: &w.ID, Key: object.Key}))
		text.WriteString(*object.Key + "\n")
		must[int64](w.t)(io.Copy(&text, out.Body))
		require.NoError(w.t, out.Body.Close())
	}
	return text.String()
}

func TestSecretReachesOnlyDownstream(t *testing.T) {
	t.Parallel()
	const core = "c0ffee5ecre7"
	w := newTestEnv(t, buildConfig(`
- name: echo
  timeout: 2s
  retry: {initial: 10ms}
  http: {url: "${ env.DOWNSTREAM }/echo?key=${ env.API_KEY }", headers: {Authorization: "Bearer ${ env.API_KEY }"}}
- name: hold
  heartbeat: 6s
  retry: {initial: 10ms}
  http: {url: "${ env.DOWNSTREAM }/echo?key=${ env.API_KEY }", body: "${ .steps.echo }"}
  undo:
    retry: {initial: 10ms}
    http: {url: "${ env.DOWNSTREAM }/echo?undo=${ env.API_KEY }"}
- name: script
  optional: true
  exec: {command: [sh, -c, 'echo "bad key $0" >&2; exit 65', "${ env.API_KEY }"]}
- name: ask
  when: ${ .input.id == 2 }
  retry: {outage_timeout: 2s}
  llm: {base_url: "${ env.DOWNSTREAM }", api_key: "${ env.API_KEY }", model: m, prompt: hello}`), "API_KEY=sk/"+core+"+x")
	// The downstream repeats the secret in its errors and in its responses.
	echoSecret := func(status int) harness.Handler {
		return func(_ context.Context, call harness.Call) harness.Response {
			r := harness.JSON(map[string]string{"query": call.Query, "auth": call.Header.Get("Authorization")})
			r.Status = status
			return r
		}
	}
	w.Downstream.Handle("/echo", harness.Sequence(echoSecret(http.StatusServiceUnavailable), loseResponse, echoSecret(http.StatusOK)))
	w.Downstream.Handle("/chat/completions", echoSecret(http.StatusUnauthorized))
	p := w.startWorker("--log-level", "debug")
	w.sendMessages(`{"id":1}`, `{"id":2}`)
	deadLetter := w.requireDeadLetter("unauthorized")
	must[int](t)(w.WaitForRuns(w.ctx, 2, "ExecutionStatus != 'Running'"))

	require.Contains(t, w.getCalls("/echo")[0].Query, core)
	for location, text := range map[string]string{"log": p.Log(), "histories": w.dumpHistories(), "bucket": w.dumpBucket(), "dead-letter message": deadLetter.Detail} {
		require.NotContains(t, text, core, location)
		require.Contains(t, text, "[env.API_KEY]", "the %s should have had a chance to leak", location)
	}
}
