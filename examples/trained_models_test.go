package examples_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/devtest"
	"github.com/sqsflow/sqsflow/internal/dev/fakeservices"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
)

// hasTrainedModels is true under .ci/models, which starts the servers.
var hasTrainedModels = os.Getenv("SQSFLOW_TEST_CHAT_URL") != ""

// routeModelCalls returns services, with trained models in place of the fake ones if there are any.
func routeModelCalls(t *testing.T, services http.Handler) http.Handler {
	if !hasTrainedModels {
		return services
	}
	mux := http.NewServeMux()
	mux.Handle("/", services)
	for path, variable := range map[string]string{"/v1/chat/completions": "SQSFLOW_TEST_CHAT_URL", "/v1/embeddings": "SQSFLOW_TEST_EMBEDDING_URL"} {
		require.NoError(t, awstest.RequireLoopback(variable, os.Getenv(variable)))
		target, err := url.Parse(os.Getenv(variable))
		require.NoError(t, err)
		mux.Handle(path, httputil.NewSingleHostReverseProxy(target))
	}
	return mux
}

// startWithTrainedModels runs `dev` on config. requestCount counts the requests to the models.
func startWithTrainedModels(t *testing.T, config string) (_ *devtest.Terminal, requestCount *atomic.Int32) {
	if !hasTrainedModels {
		t.Skip("this test requires the servers that .ci/models starts")
	}
	models, requestCount := routeModelCalls(t, fakeservices.New(0)), new(atomic.Int32)
	terminal := copyExample(t, "agent", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount.Add(1)
		models.ServeHTTP(w, r)
	}))
	terminal.Write("sqsflow.yaml", config)
	terminal.StartDev("--in-memory")
	return terminal, requestCount
}

const protocolConfig = `
results: s3://example-results/protocol
queues: [{name: jobs, pipeline: "${ .input.pipeline }"}]
pipelines:
  extract:
    key: ${ .input.id }
    steps:
      - name: ask
        llm:
          base_url: ${ env.LLM_URL }
          api_key: ${ env.LLM_KEY }
          model: chat
          prompt: ${ .input.text }
          params: {max_tokens: "${ .input.max_tokens }"}
          schema: {type: object, required: [city], additionalProperties: false, properties: {city: {type: string}}}
    output: {json: "${ .steps.ask.json }", has_usage: "${ .steps.ask.usage.completion_tokens > 0 }"}
  embed:
    key: ${ .input.id }
    steps:
      - name: embed
        embed: {base_url: "${ env.LLM_URL }", api_key: "${ env.LLM_KEY }", model: embedding, input: "${ .input.text }"}
    output: ${ .steps.embed.vector | length }
`

func TestTrainedModelsFollowSchemaAndRefuseLongInput(t *testing.T) {
	t.Parallel()
	terminal, _ := startWithTrainedModels(t, protocolConfig)
	const question = "What is the capital of France?"
	longText := strings.Repeat("word ", 3000)
	cases := []struct {
		pipeline, text string
		maxTokens      int
		output, reason string
	}{
		{pipeline: "extract", text: question, maxTokens: 50, output: `{"json": {"city": "Paris"}, "has_usage": true}`},
		{pipeline: "extract", text: question, maxTokens: 2, reason: "truncated"},
		{pipeline: "extract", text: longText, maxTokens: 50, reason: "refused"},
		{pipeline: "embed", text: question, output: "384"},
		{pipeline: "embed", text: longText, reason: "refused"},
	}
	var jobs strings.Builder
	for i, tc := range cases {
		fmt.Fprintf(&jobs, `{"id": %d, "pipeline": %q, "text": %q, "max_tokens": %d}`+"\n", i, tc.pipeline, tc.text, tc.maxTokens)
	}
	terminal.Write("jobs.jsonl", jobs.String())
	outcomes := terminal.Submit()
	require.Len(t, outcomes, len(cases))
	for i, tc := range cases {
		assert.Equal(t, tc.reason, outcomes[i].Reason, "job %d: %s", i, outcomes[i].Detail)
		if tc.output != "" {
			assert.JSONEq(t, tc.output, string(outcomes[i].Output))
		}
	}
}

const batchingConfig = `
results: s3://example-results/batching
queues:
  - {name: unbatched, pipeline: unbatched}
  - {name: batched, pipeline: batched}
pipelines:
  unbatched:
    key: ${ .input.id }
    steps:
      - name: embed
        embed: {base_url: "${ env.LLM_URL }", api_key: "${ env.LLM_KEY }", model: embedding, input: "${ .input.text }", max_batch_size: 1}
    output: ${ .steps.embed.usage.prompt_tokens }
  batched:
    key: ${ .input.id }
    steps:
      - name: embed
        embed: {base_url: "${ env.LLM_URL }", api_key: "${ env.LLM_KEY }", model: embedding, input: "${ .input.text }"}
    output: ${ .steps.embed.usage.prompt_tokens }
`

// TestTrainedModelBatching logs the speed-up of batching. It is not parallel, so no other test competes for CPU.
func TestTrainedModelBatching(t *testing.T) {
	terminal, requestCount := startWithTrainedModels(t, batchingConfig)
	const textCount = 300
	var texts, singleTextJobs []string
	for i := range textCount {
		texts = append(texts, fmt.Sprintf(`"Parcel %d leaves the warehouse within two working days."`, i))
		singleTextJobs = append(singleTextJobs, fmt.Sprintf(`{"id": %d, "text": %s}`, i, texts[i]))
	}
	measureJobs := func(queue, jobs string) (elapsed time.Duration, requests int32, tokenCount int) {
		terminal.Write("jobs.jsonl", jobs)
		requestCount.Store(0)
		start := time.Now()
		for _, outcome := range terminal.Submit("--queue", queue) {
			var jobTokenCount int
			require.NoError(t, json.Unmarshal(outcome.Output, &jobTokenCount), outcome.Detail)
			tokenCount += jobTokenCount
		}
		return time.Since(start), requestCount.Load(), tokenCount
	}
	measureJobs("unbatched", `{"id": "warm-up", "text": "A first request."}`)
	for _, workload := range []struct{ name, jobs string }{
		{"in one job", `{"id": "list", "text": [` + strings.Join(texts, ",") + `]}`},
		{"in a job each", strings.Join(singleTextJobs, "\n")},
	} {
		unbatchedTime, unbatchedRequests, unbatchedTokens := measureJobs("unbatched", workload.jobs)
		batchedTime, batchedRequests, batchedTokens := measureJobs("batched", workload.jobs)
		t.Logf("%d texts %s: %d requests in %.1f s with max_batch_size 1, and %d in %.1f s by default (%.2fx)", textCount, workload.name,
			unbatchedRequests, unbatchedTime.Seconds(), batchedRequests, batchedTime.Seconds(), unbatchedTime.Seconds()/batchedTime.Seconds())
		require.Less(t, batchedRequests, unbatchedRequests)
		require.Equal(t, unbatchedTokens, batchedTokens, "the apportioned token counts add up")
	}
}
