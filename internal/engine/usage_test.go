package engine_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/runner"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// usageFixture adds a model server. It bills a prompt at 100 input and 10 output tokens, and an embedding at 7 tokens.
type usageFixture struct {
	*fixture
	url     string
	metrics *sdkmetric.ManualReader
	meter   *sdkmetric.MeterProvider

	mu     sync.Mutex
	billed results.Usage
	// responses has the next responses to each prompt: an HTTP status, a finish reason, or "unreported". The default is "stop".
	responses map[string][]string
}

func newUsageFixture(t *testing.T, responses map[string][]string) *usageFixture {
	f := &usageFixture{fixture: newFixture(t, " [{name: a, jq: .input}]"), responses: responses, metrics: sdkmetric.NewManualReader()}
	server := httptest.NewServer(http.HandlerFunc(f.serveModel))
	t.Cleanup(server.Close)
	f.url, f.meter = server.URL, sdkmetric.NewMeterProvider(sdkmetric.WithReader(f.metrics))
	return f
}

func (f *usageFixture) serveModel(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Input    []string
		Messages []struct{ Content string }
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	f.mu.Lock()
	defer f.mu.Unlock()
	if count := len(request.Input); count > 0 {
		f.billed.InputTokens += 7 * int64(count)
		fmt.Fprintf(w, `{"data":[%s],"usage":{"prompt_tokens":%d}}`, strings.Repeat(`,{"embedding":[1]}`, count)[1:], 7*count)
		return
	}
	prompt, response := request.Messages[0].Content, "stop"
	if next := f.responses[prompt]; len(next) > 0 {
		response, f.responses[prompt] = next[0], next[1:]
	}
	switch response {
	case "500":
		w.WriteHeader(http.StatusInternalServerError)
	case "400":
		w.WriteHeader(http.StatusBadRequest)
	case "unreported":
		fmt.Fprint(w, `{"choices":[{"finish_reason":"stop","message":{"content":"12345678"}}]}`)
	default:
		f.billed.InputTokens, f.billed.OutputTokens, f.billed.CallCount = f.billed.InputTokens+100, f.billed.OutputTokens+10, f.billed.CallCount+1
		fmt.Fprintf(w, `{"model":"snapshot","choices":[{"finish_reason":%q,"message":{"content":"ok"}}],"usage":{"prompt_tokens":100,"completion_tokens":10}}`, response)
	}
}

// setConfig takes further fields of the pipeline, and its steps. In them, LARGE and SMALL are the endpoint fields of a model.
func (f *usageFixture) setConfig(fields, steps string) {
	steps = strings.NewReplacer("LARGE", "base_url: "+f.url+", model: large", "SMALL", "base_url: "+f.url+", model: small", "URL", f.url, "\n", "\n      ").
		Replace(callPattern.ReplaceAllString(steps, `go: {func: call, with: "$1"}`))
	cfg, err := pipeline.Parse("f.yaml", []byte(`
results: s3://memory
prices: {large: {input: 1000, output: 10000}, small: {input: 100, output: 1000}}
pools: {model: {token_rate: 100/s}}
pipelines:
  p:
    key: ${ .input.id }
    `+fields+`
    steps:`+steps))
	require.NoError(f.t, err)
	clients, err := stepkind.NewClients(nil, []stepkind.GoStep{stepkind.NewGoStep("call", f.recordCall)})
	require.NoError(f.t, err)
	f.runner, err = runner.NewRunner(cfg.CompileSteps(clients), f.store, zap.NewNop(), f.meter)
	require.NoError(f.t, err)
	f.t.Cleanup(f.runner.Close)
	f.runner.SetPoolTokenRate(protocol.PoolQueue(cfg.TaskQueue, "model"), cfg.Pools["model"].TokenRate)
	f.start.Plan = cfg.Plan(cfg.Pipelines["p"])
}

func (f *usageFixture) readUsage() *results.Usage {
	usage, err := f.store.ReadUsage(f.t.Context(), workID)
	require.NoError(f.t, err)
	return usage
}

// sumByModel returns a counter's total for each model of pipeline p.
func sumByModel[N int64 | float64](f *usageFixture, name string) map[string]N {
	var collected metricdata.ResourceMetrics
	require.NoError(f.t, f.metrics.Collect(f.t.Context(), &collected))
	totals := map[string]N{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name != name {
			continue
		}
		for _, point := range m.Data.(metricdata.Sum[N]).DataPoints {
			require.Contains(f.t, point.Attributes.ToSlice(), attribute.String("pipeline", "p"))
			model, _ := point.Attributes.Value("model")
			totals[model.AsString()] += point.Value
		}
	}
	return totals
}

func TestUsageAddsUpOverAllRuns(t *testing.T) {
	f := newUsageFixture(t, map[string][]string{
		"item-b": {"500", "malformed_response", "error"}, // a retry without tokens, a rejected output, and a retry with tokens
		"answer": {"length"},
		"last":   {"length", "400"},
	})
	f.setConfig("", `
- name: items
  each: [a, b, c]
  steps:
    - {name: ask, retry: {initial: 1ms}, llm: {LARGE, prompt: "item-${ .item }"}}
    - {name: refine, repeat: {until: "${ .iteration == 1 }", max_iterations: 2}, llm: {SMALL, prompt: refine}}
- {name: answer, llm: {LARGE, prompt: answer}, fallback: [{llm: {SMALL, prompt: answer}}]}
- {name: last, llm: {LARGE, prompt: last}}`)
	f.requireRun(results.ReasonTruncated)
	f.requireRun(results.ReasonRefused)
	require.EqualValues(t, 14, f.readUsage().CallCount, "a failed job has its usage")
	f.requireRun(`"text":"ok"`)

	expected := f.billed
	expected.Cost = 1.74 // 8 calls of large at 0.2, and 7 of small at 0.02
	require.Equal(t, &expected, f.readResult().Usage)
	require.Equal(t, map[string]int64{"large": 8 * 110, "small": 7 * 110}, sumByModel[int64](f, "sqsflow_llm_tokens_total"))
	require.InDeltaMapValues(t, map[string]float64{"large": 1.6, "small": 0.14}, sumByModel[float64](f, "sqsflow_llm_cost_total"), 1e-9)

	f.requireRerun("last", `"text":"ok"`)
	require.EqualValues(t, 16, f.readResult().Usage.CallCount)
}

func TestUsageOfEmbeddingsAddsUp(t *testing.T) {
	f := newUsageFixture(t, nil)
	f.setConfig("", "\n"+`- {name: vectors, each: [a, bb, ccc, dddd], embed: {SMALL, input: "${ .item }"}}`)
	f.requireRun(`"vector":[1]`)
	require.EqualValues(t, 28, f.readResult().Usage.InputTokens)
	require.Equal(t, 0.0028, f.readResult().Usage.Cost)
}

func TestUnreportedUsageIsEstimated(t *testing.T) {
	f := newUsageFixture(t, map[string][]string{"hello": {"unreported"}})
	f.setConfig("", "\n"+`- {name: ask, llm: {base_url: URL, model: "m${ .input.id }", prompt: hello}}`)
	f.requireRun("12345678")
	require.Equal(t, &results.Usage{InputTokens: 4, OutputTokens: 2, CallCount: 1, UnpricedCallCount: 1, Estimated: true}, f.readResult().Usage)
	require.Equal(t, map[string]int64{"other": 6}, sumByModel[int64](f, "sqsflow_llm_tokens_total"))
}

func TestUsageOutlivesItsStep(t *testing.T) {
	f := newUsageFixture(t, map[string][]string{"hello": {"length"}})
	f.setConfig("", "\n- {name: ask, llm: {LARGE, prompt: hello}}")
	f.requireRun(results.ReasonTruncated)
	f.setConfig("", "\n- {name: other, CALL(other)}")
	f.requireRun(`"other"`, "other")
	require.Equal(t, 0.2, f.readResult().Usage.Cost)
}

func TestJobWithoutModelCallHasNoUsage(t *testing.T) {
	f := newUsageFixture(t, nil)
	f.setConfig("", "\n"+`- {name: ask, pool: model, when: "${ .input.id == 2 }", llm: {LARGE, prompt: hello}}`)
	f.requireRun("null")
	require.Nil(t, f.readResult().Usage)
	require.Nil(t, f.readUsage())
	hasClaimedTokens, err := f.store.HasKey(t.Context(), jobstate.TokenScheduleKey(protocol.PoolQueue("sqsflow", "model")))
	require.NoError(t, err)
	require.False(t, hasClaimedTokens)
}

func TestTokenRateDelaysCallsByReportedTokens(t *testing.T) {
	f := newUsageFixture(t, nil)
	f.setConfig("", "\n- {name: ask, each: [a, b, c], parallel: 1, pool: model, retry: {attempts: 1}, llm: {LARGE, prompt: hello, params: {max_tokens: 1}}}")
	start := time.Now()
	f.requireRun(`"text":"ok"`)
	require.Greater(t, time.Since(start), 1200*time.Millisecond, "the third call follows 220 tokens at 100 a second, less a burst of one second")
	require.EqualValues(t, 3, f.billed.CallCount)
}

func TestBudgetStopsCallsUntilItIsRaised(t *testing.T) {
	const steps = `
- {name: ask, each: [a, b, c, d], parallel: 1, optional: true, llm: {LARGE, prompt: hello}, fallback: [{CALL(fallback)}]}
- {name: save, CALL(save)}`
	f := newUsageFixture(t, nil)
	f.setConfig("budget: {max_tokens: 110}", steps)
	f.requireRun("budget_exceeded: step ask[2]: the job has used 220 tokens, and max_tokens is 110")
	f.requireRun("budget_exceeded")
	require.EqualValues(t, 2, f.billed.CallCount)

	f.setConfig("budget: {max_cost: 0.6}", steps)
	f.requireRun("budget_exceeded: step save: the job has cost 0.8, and max_cost is 0.6")
	f.setConfig("budget: {max_cost: 0.8, max_tokens: 440}", steps)
	f.requireRun(`"save"`, "save")
	require.EqualValues(t, 4, f.billed.CallCount)
}

func TestBudgetAllowsUndosAndExpressions(t *testing.T) {
	const steps = `
- {name: charge, CALL(charge), undo: {CALL(refund)}}
- {name: ask, llm: {LARGE, prompt: hello}}
- {name: text, jq: .steps.ask.text}
- {name: ship, CALL(ship), undo: {CALL(recall)}}`
	f := newUsageFixture(t, nil)
	f.setConfig("budget: {max_tokens: 1}", steps)
	f.requireRun("budget_exceeded: step ship", "charge", "refund")
	f.setConfig("budget: {max_tokens: 1000}", steps)
	f.requireRun(`"ship"`, "charge", "ship")
}

func TestMaxCostRefusesComputedModelWithoutPrice(t *testing.T) {
	f := newUsageFixture(t, nil)
	f.setConfig("budget: {max_cost: 1}", "\n"+`- {name: ask, llm: {base_url: URL, model: "m${ .input.id }", prompt: hello}}`)
	f.requireRun(`max_cost needs a price for model "m1"`)
	require.Zero(t, f.billed)
}
