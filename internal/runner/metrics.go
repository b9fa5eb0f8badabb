package runner

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sqsflow/sqsflow/internal/downstream"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/results"
)

// metrics are labelled only with names from the worker's own config, which keeps them bounded.
type metrics struct {
	duration  metric.Float64Histogram
	throttled metric.Int64Counter
	tokens    metric.Int64Counter
	cost      metric.Float64Counter
	handoffs  metric.Int64Counter
}

func newMetrics(provider metric.MeterProvider, downstreams *downstream.Registry, budget *memory.Budget) (*metrics, error) {
	meter := provider.Meter("github.com/sqsflow/sqsflow/activities")
	duration, err1 := meter.Float64Histogram("sqsflow_step_duration_seconds", metric.WithDescription("Time of one attempt's call."))
	throttled, err2 := meter.Int64Counter("sqsflow_step_throttled_total", metric.WithDescription("Calls that a downstream throttled."))
	tokens, err3 := meter.Int64Counter("sqsflow_llm_tokens_total", metric.WithDescription("Tokens that model servers reported, for rejected responses too."))
	_, err4 := meter.Int64ObservableGauge("sqsflow_open_circuits", metric.WithDescription("Downstreams whose circuit is open for a step."),
		metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
			for step, count := range downstreams.CountOpenCircuits() {
				observer.Observe(count, metric.WithAttributes(attribute.String("pipeline", step.Pipeline), attribute.String("step", step.Name)))
			}
			return nil
		}))
	handoffs, err5 := meter.Int64Counter("sqsflow_step_handoffs_total", metric.WithDescription("Local attempts that ran long enough to need a regular activity."))
	observeUsage := func(observe func(reservedBytes int64, waitingCount int) int64) metric.Int64ObservableOption {
		return metric.WithInt64Callback(func(_ context.Context, observer metric.Int64Observer) error {
			observer.Observe(observe(budget.Usage()))
			return nil
		})
	}
	_, err6 := meter.Int64ObservableGauge("sqsflow_memory_reserved_bytes", metric.WithDescription("Bytes that attempts have reserved from the memory budget."),
		observeUsage(func(reservedBytes int64, _ int) int64 { return reservedBytes }))
	_, err7 := meter.Int64ObservableGauge("sqsflow_memory_waiting_attempts", metric.WithDescription("Attempts that wait for the memory budget."),
		observeUsage(func(_ int64, waitingCount int) int64 { return int64(waitingCount) }))
	cost, err8 := meter.Float64Counter("sqsflow_llm_cost_total", metric.WithDescription("Cost of those tokens, by the config's prices."))
	return &metrics{handoffs: handoffs, duration: duration, throttled: throttled, tokens: tokens, cost: cost}, errors.Join(err1, err2, err3, err4, err5, err6, err7, err8)
}

func (m *metrics) recordCall(ctx context.Context, a *attempt, f *failure.Error) {
	step, outcome := a.getStepLabels(), "ok"
	if f != nil {
		outcome = "error"
	}
	labels := func(more ...attribute.KeyValue) metric.MeasurementOption {
		return metric.WithAttributes(append(more, attribute.String("pipeline", step.Pipeline), attribute.String("step", step.Name))...)
	}
	m.duration.Record(ctx, a.record.End.Sub(a.record.Start).Seconds(), labels(attribute.String("outcome", outcome)))
	if f != nil && f.Classify() == failure.Throttled {
		m.throttled.Add(ctx, 1, labels())
	}
}

func (m *metrics) recordUsage(ctx context.Context, step downstream.Step, model string, usage results.Usage) {
	labels := metric.WithAttributes(attribute.String("pipeline", step.Pipeline), attribute.String("step", step.Name), attribute.String("model", model))
	m.tokens.Add(ctx, usage.InputTokens, labels, metric.WithAttributes(attribute.String("kind", "input")))
	m.tokens.Add(ctx, usage.OutputTokens, labels, metric.WithAttributes(attribute.String("kind", "output")))
	if usage.UnpricedCallCount == 0 {
		m.cost.Add(ctx, usage.Cost, labels)
	}
}

func (m *metrics) recordHandoff(isAdopted bool) {
	m.handoffs.Add(context.Background(), 1, metric.WithAttributes(attribute.Bool("adopted", isAdopted)))
}
