package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/recordstore"
)

func (w *testEnv) runJob(id int, fields string) json.RawMessage {
	w.t.Helper()
	w.sendMessages(fmt.Sprintf(`{"id":%d,%s}`, id, fields))
	return w.requireCompleted(fmt.Sprint(id)).Output
}

func (w *testEnv) listCacheKeys(key string) []string {
	w.t.Helper()
	return must[[]string](w.t)(w.Store.ListCacheKeys(w.ctx, w.workID(key)))
}

func TestCacheSharesOneAcceptedOutputWithinTenant(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- name: ask
  cache_ttl: 1h
  timeout: 5s
  expect: ${ .output.serial >= (.input.min_serial // 0) }
  http:
    url: ${ env.DOWNSTREAM }/ask
    headers: {Authorization: "Bearer ${ env.API_KEY }", X-Request-Id: "${ .idempotency_key }", Idempotency-Key: "${ .work_id }"}
    body: {question: same}`)+"    tenant: ${ .input.tenant }\n", "API_KEY=short-key")
	w.Downstream.Handle("/ask", harness.After(300*time.Millisecond, harness.Echo))
	w.startWorker()
	readSerial := func(output json.RawMessage) int { return decodeJSON[echoResponse](t, string(output)).Serial }

	w.sendMessages(`{"id":1,"tenant":"a"}`, `{"id":2,"tenant":"a"}`, `{"id":3,"tenant":"a"}`, `{"id":4,"tenant":"a"}`)
	var writtenKeys []string
	for _, key := range []string{"1", "2", "3", "4"} {
		require.Equal(t, 1, readSerial(w.requireCompleted(key).Output))
		writtenKeys = append(writtenKeys, w.listCacheKeys(key)...)
	}
	require.Len(t, writtenKeys, 1, "one job wrote the entry")
	require.NotContains(t, string(must[[]byte](t)(w.ReadObject(w.ctx, "jobs/"+writtenKeys[0]))), "short-key")

	require.Equal(t, 2, readSerial(w.runJob(5, `"tenant":"b"`)))
	require.Equal(t, 3, readSerial(w.runJob(6, `"tenant":"a","min_serial":2`)), "the entry does not pass this job's expect")
	require.Equal(t, 3, readSerial(w.runJob(7, `"tenant":"a"`)))

	w.runCommand("rerun", w.workID("7"), "--from", "ask")
	require.Equal(t, 4, readSerial(w.waitForResult("7").Output))
	require.Equal(t, writtenKeys, w.listCacheKeys("7"), "the rerun replaced its own tenant's entry")
	require.Equal(t, 4, readSerial(w.runJob(8, `"tenant":"a"`)))
	require.Equal(t, 2, readSerial(w.runJob(9, `"tenant":"b"`)))
	require.Len(t, w.getCalls("/ask"), 4)
}

func TestCacheHitsUseNoPoolRateAndCopyBinaryResponses(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, "pools: {slow: {concurrency: 1, rate: 1/h}}"+buildConfig(`
- {name: speech, cache_ttl: 1h, pool: slow, http: {url: "${ env.DOWNSTREAM }/speech", full_response: true}}`))
	const audio = "\x00\xff audio"
	w.Downstream.Handle("/speech", harness.After(300*time.Millisecond, func(context.Context, harness.Call) harness.Response {
		return harness.Response{Status: http.StatusOK, Header: http.Header{"Content-Type": {"audio/mpeg"}}, Body: audio}
	}))
	w.startWorker()
	w.sendMessages(buildJobBodies(4)...)
	for _, key := range []string{"0", "1", "2", "3"} {
		output := decodeJSON[struct{ Body recordstore.BlobReference }](t, string(w.requireCompleted(key).Output))
		require.Contains(t, output.Body.Key, "jobs/"+w.workID(key)+"/")
		require.Equal(t, "audio/mpeg", output.Body.ContentType)
		require.Equal(t, audio, string(must[[]byte](t)(w.ReadObject(w.ctx, output.Body.Key))))
	}
	require.Len(t, w.getCalls("/speech"), 1)
}

func TestCacheMissesAfterExpiryOrObjectReplacement(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- {name: upload, cache_ttl: 1h, http: {url: "${ env.DOWNSTREAM }/upload", file: "s3://{{id}}/doc.json"}}
- {name: link, cache_ttl: 1h, http: {url: "${ env.DOWNSTREAM }/link", body: {url: '${ "s3://{{id}}/doc.json" | presign }'}}}
- {name: brief, cache_ttl: 1s, when: "${ .input.brief }", http: "${ env.DOWNSTREAM }/brief"}`))
	putDocument := func(body string) {
		_, err := w.S3.PutObject(w.ctx, &s3.PutObjectInput{Bucket: &w.ID, Key: new("doc.json"), Body: strings.NewReader(body)})
		require.NoError(t, err)
	}
	putDocument("1")
	w.startWorker()
	w.runJob(1, `"brief":true`)
	time.Sleep(time.Second) // the TTL, and the resolution of a presigned URL's date
	w.runJob(2, `"brief":true`)
	putDocument("2")
	w.runJob(3, `"brief":false`)
	require.Equal(t, []string{"/upload", "/link", "/brief", "/brief", "/upload", "/link"}, w.getCallPaths())
}

func TestCacheCoversActivitiesAndEachFallback(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- name: quote
  cache_ttl: 1h
  http: ${ env.DOWNSTREAM }/quote
  fallback:
    - activity: {type: Quote, task_queue: {{id}}-own, with: "${ .input.product }"}`))
	w.Downstream.Handle("/quote", harness.Status(http.StatusBadRequest))
	var callCount atomic.Int32
	own := worker.New(w.Temporal, w.ID+"-own", worker.Options{})
	own.RegisterActivityWithOptions(func(context.Context, string) (int32, error) { return callCount.Add(1), nil }, activity.RegisterOptions{Name: "Quote"})
	require.NoError(t, own.Start())
	t.Cleanup(own.Stop)
	w.startWorker()

	require.JSONEq(t, "1", string(w.runJob(1, `"product":"a"`)))
	require.JSONEq(t, "1", string(w.runJob(2, `"product":"a"`)))
	require.JSONEq(t, "2", string(w.runJob(3, `"product":"b"`)))
	require.Equal(t, 1, w.waitForResult("2").Steps["quote"].Alternative)
	require.Len(t, w.getCalls("/quote"), 3, "a failure is not cached")
}

func TestActivityOutputIsNotCachedUnderEditedRequest(t *testing.T) {
	t.Parallel()
	config := buildConfig(`
- {name: quote, cache_ttl: 1h, activity: {type: Quote, task_queue: {{id}}-own, with: version-1}}`)
	w := newTestEnv(t, config)
	var callCount atomic.Int32
	release, own := make(chan struct{}), worker.New(w.Temporal, w.ID+"-own", worker.Options{})
	own.RegisterActivityWithOptions(func(ctx context.Context, version string) (string, error) {
		callCount.Add(1)
		select {
		case <-release:
		case <-ctx.Done():
		}
		return version, nil
	}, activity.RegisterOptions{Name: "Quote"})
	require.NoError(t, own.Start())
	t.Cleanup(own.Stop)
	older := w.startWorker()
	w.sendMessages(`{"id":1}`)
	w.waitUntil("the activity to start", func() bool { return callCount.Load() > 0 })

	require.NoError(t, older.Stop(w.ctx))
	require.NoError(t, w.WriteConfig(strings.Replace(config, "version-1", "version-2", 1)))
	w.startWorker()
	close(release)
	require.JSONEq(t, `"version-1"`, string(w.waitForResult("1").Output))
	require.JSONEq(t, `"version-2"`, string(w.runJob(2, `"product":"a"`)))
}

func TestEditedDocumentEmbedsOnlyChangedChunksAndStoresVectorsOnce(t *testing.T) {
	t.Parallel()
	w := newTestEnv(t, buildConfig(`
- {name: chunks, jq: '.input.text | split("\n\n")'}
- name: vectors
  each: ${ .steps.chunks }
  steps:
    - {name: vector, cache_ttl: 1h, embed: {base_url: "${ env.DOWNSTREAM }", model: m, input: "${ .item }"}}
- {name: save, http: {url: "${ env.DOWNSTREAM }/save", body: "${ [.steps.vectors[].vector[0]] }"}, undo: {http: "${ env.DOWNSTREAM }/remove"}}
- {name: all, jq: .steps.vectors}`))
	const dimensions = 10_000
	w.Downstream.Handle("/embeddings", func(_ context.Context, call harness.Call) harness.Response {
		var data []any
		for i, text := range decodeJSON[struct{ Input []string }](t, call.Body).Input {
			data = append(data, map[string]any{"index": i, "embedding": json.RawMessage(fmt.Sprintf("[%d%s]", len(text), strings.Repeat(",0.125", dimensions-1)))})
		}
		return harness.JSON(map[string]any{"model": "m", "data": data, "usage": map[string]int{"prompt_tokens": 10 * len(data)}})
	})
	w.startWorker()
	formatText := func(lengths ...int) string {
		var paragraphs []string
		for _, length := range lengths {
			paragraphs = append(paragraphs, strings.Repeat("x", length))
		}
		return fmt.Sprintf(`"text":%q`, strings.Join(paragraphs, "\n\n"))
	}
	w.runJob(1, formatText(1501, 1502, 1503))
	requestCount := len(w.getCalls("/embeddings"))
	output := w.runJob(2, formatText(1501, 1600, 1503))

	requests := w.getCalls("/embeddings")[requestCount:]
	require.Len(t, requests, 1)
	require.Equal(t, []string{strings.Repeat("x", 1600)}, decodeJSON[struct{ Input []string }](t, requests[0].Body).Input)
	require.JSONEq(t, "[1501,1600,1503]", w.getCalls("/save")[1].Body)
	require.Len(t, decodeJSON[[]struct{ Vector []float64 }](t, string(output))[2].Vector, dimensions)
	usage := w.waitForResult("2").Usage
	require.Equal(t, []int64{1, 2, 10}, []int64{usage.CallCount, usage.CacheHitCount, usage.InputTokens})

	objects, err := w.ListJobObjects(w.ctx)
	require.NoError(t, err)
	var storedBytes int64
	for _, object := range objects {
		if strings.Contains(*object.Key, w.workID("2")+"/") && !strings.HasSuffix(*object.Key, "/result.json") {
			storedBytes += *object.Size
		}
	}
	require.Less(t, float64(storedBytes), 1.2*float64(len(output)))

	require.Contains(t, w.runCommand("explain", w.workID("2")), "2 cache hits")
	w.runCommand("rerun", w.workID("2"), "--from", "all")
	require.Equal(t, output, w.waitForResult("2").Output)
}
