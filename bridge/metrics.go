package bridge

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/sqsx"
)

const (
	depthInterval = 30 * time.Second
	// maxReasons bounds the reason label, whose values come from users' errors.
	maxReasons = 50
)

// metrics has the bridge's instruments. A Prometheus exporter adds _total to
// the counters' names and _seconds to the histogram's.
type metrics struct {
	meter metric.Meter

	received, deleted, deadLettered, released, ignored metric.Int64Counter
	duplicates, lapsed, deleteErrors, retries          metric.Int64Counter
	requests, requestErrors, throttled, jobs           metric.Int64Counter
	age                                                metric.Float64Histogram
	held, waiting, paused, pausedByCommand             metric.Int64ObservableGauge
	visible, inFlight, deadLetterDepth                 metric.Int64ObservableGauge

	mu      sync.Mutex
	reasons map[string]bool
}

func newMetrics(provider metric.MeterProvider) (*metrics, error) {
	if provider == nil {
		provider = noop.NewMeterProvider()
	}
	m := &metrics{meter: provider.Meter(scopeName), reasons: map[string]bool{}}
	var errs []error
	counter := func(name, help string) metric.Int64Counter {
		c, err := m.meter.Int64Counter(name, metric.WithDescription(help))
		errs = append(errs, err)
		return c
	}
	gauge := func(name, help string) metric.Int64ObservableGauge {
		g, err := m.meter.Int64ObservableGauge(name, metric.WithDescription(help))
		errs = append(errs, err)
		return g
	}
	m.received = counter("sqsflow_messages_received", "Messages received, redeliveries included.")
	m.deleted = counter("sqsflow_messages_deleted", "Deletes that SQS confirmed.")
	m.deadLettered = counter("sqsflow_messages_dead_lettered", "Messages copied to the dead-letter queue.")
	m.released = counter("sqsflow_messages_released", "Messages released without being settled.")
	m.ignored = counter("sqsflow_messages_ignored", "Messages with no job in them, such as S3's test event.")
	m.duplicates = counter("sqsflow_duplicates", "Deliveries that found their job already started.")
	m.lapsed = counter("sqsflow_leases_lapsed", "Leases that ended while the message was held.")
	m.deleteErrors = counter("sqsflow_delete_errors", "Deletes of one message that failed or were refused.")
	m.requests = counter("sqsflow_sqs_requests", "Requests to receive, extend, release, delete or dead-letter.")
	m.requestErrors = counter("sqsflow_sqs_errors", "SQS requests that failed.")
	m.throttled = counter("sqsflow_throttled", "Calls refused by a rate or concurrency limit.")
	m.retries = counter("sqsflow_bridge_retries", "Failed calls to a dependency or a callback that the bridge retries.")
	m.jobs = counter("sqsflow_jobs", "Jobs that closed or were rejected.")
	m.held = gauge("sqsflow_messages_held", "Messages held by this process.")
	m.waiting = gauge("sqsflow_messages_waiting", "Held messages that occupy no max_in_flight slot.")
	m.paused = gauge("sqsflow_queue_paused", "1 while repeated failures have the queue paused.")
	m.pausedByCommand = gauge("sqsflow_queue_paused_by_command", "1 while an operator has the queue paused.")
	m.visible = gauge("sqsflow_queue_visible", "Messages waiting in the queue.")
	m.inFlight = gauge("sqsflow_queue_in_flight", "Messages held by any consumer.")
	m.deadLetterDepth = gauge("sqsflow_dead_letter_depth", "Messages in the queue's dead-letter queue.")
	var err error
	m.age, err = m.meter.Float64Histogram("sqsflow_message_age", metric.WithUnit("s"),
		metric.WithDescription("Time from a message's send to its receive."),
		metric.WithExplicitBucketBoundaries(0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4*3600, 24*3600, 4*24*3600))
	return m, errors.Join(append(errs, err)...)
}

func (m *metrics) countThrottle(service string) {
	m.throttled.Add(context.Background(), 1, metric.WithAttributes(attribute.String("service", service)))
}

func (m *metrics) countRetry(dependency string) {
	m.retries.Add(context.Background(), 1, metric.WithAttributes(attribute.String("dependency", dependency)))
}

// registerGauges reports the consumers' gauges until the result is unregistered.
func (m *metrics) registerGauges(consumers []*consumer) (metric.Registration, error) {
	return m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, c := range consumers {
			c.mu.Lock()
			held, paused, pausedByCommand := len(c.held), 0, 0
			if c.breaker.isOpen() {
				paused = 1
			}
			if c.pause.isPaused {
				pausedByCommand = 1
			}
			c.mu.Unlock()
			d, labels := c.depth.Load(), c.metrics.labels
			o.ObserveInt64(m.held, int64(held), labels)
			o.ObserveInt64(m.waiting, int64(c.slots.CountReleased()), labels)
			o.ObserveInt64(m.paused, int64(paused), labels)
			o.ObserveInt64(m.pausedByCommand, int64(pausedByCommand), labels)
			o.ObserveInt64(m.visible, int64(d.source.Visible), labels)
			o.ObserveInt64(m.inFlight, int64(d.source.InFlight), labels)
			o.ObserveInt64(m.deadLetterDepth, int64(d.deadLetterQueue.Visible+d.deadLetterQueue.InFlight), labels)
		}
		return nil
	}, m.held, m.waiting, m.paused, m.pausedByCommand, m.visible, m.inFlight, m.deadLetterDepth)
}

// queueMetrics records with one queue's label.
type queueMetrics struct {
	*metrics
	queue  attribute.KeyValue
	labels metric.MeasurementOption
}

func (m *metrics) forQueue(name string) queueMetrics {
	q := queueMetrics{metrics: m, queue: attribute.String("queue", name)}
	q.labels = metric.WithAttributeSet(attribute.NewSet(q.queue))
	// A series that starts at zero lets an alert see its first increase.
	for _, c := range []metric.Int64Counter{m.received, m.deleted, m.released, m.ignored, m.duplicates, m.lapsed, m.deleteErrors} {
		q.add(c, 0)
	}
	return q
}

func (q queueMetrics) add(c metric.Int64Counter, n int) {
	c.Add(context.Background(), int64(n), q.labels)
}

func (q queueMetrics) increment(c metric.Int64Counter, labels ...attribute.KeyValue) {
	c.Add(context.Background(), 1, metric.WithAttributes(append(labels, q.queue)...))
}

func (q queueMetrics) countReceive(msg Message) {
	q.add(q.received, 1)
	q.age.Record(context.Background(), max(msg.ReceivedAt.Sub(msg.SentAt).Seconds(), 0), q.labels)
}

func (q queueMetrics) countRequest(operation string) {
	q.increment(q.requests, attribute.String("operation", operation))
}

func (q queueMetrics) countRequestError(operation string) {
	q.increment(q.requestErrors, attribute.String("operation", operation))
}

func (q queueMetrics) countJob(label, outcome string) {
	q.increment(q.jobs, attribute.String("pipeline", label), attribute.String("outcome", outcome))
}

func (q queueMetrics) countDeadLetter(reason string) {
	q.mu.Lock()
	if q.reasons[reason] || len(q.reasons) < maxReasons {
		q.reasons[reason] = true
	} else {
		reason = "other"
	}
	q.mu.Unlock()
	q.increment(q.deadLettered, attribute.String("reason", reason))
}

// queueDepth is the latest reading of a queue and its dead-letter queue.
type queueDepth struct {
	source, deadLetterQueue sqsx.Queue
}

func (c *consumer) recordDepth(source, deadLetterQueue sqsx.Queue) {
	c.depth.Store(&queueDepth{source: source, deadLetterQueue: deadLetterQueue})
	c.slots.SetInFlightCount(source.InFlight)
}

// runDepthLoop describes the queues periodically until ctx ends.
func (c *consumer) runDepthLoop(ctx context.Context) {
	runPeriodically(ctx, depthInterval, func() {
		call, cancel := context.WithTimeout(ctx, sqsTimeout)
		defer cancel()
		source, sourceErr := sqsx.DescribeQueue(call, c.bridge.cfg.SQS, c.source.URL)
		deadLetterQueue, deadLetterErr := sqsx.DescribeQueue(call, c.bridge.cfg.SQS, c.deadLetterQueue.URL)
		if err := errors.Join(sourceErr, deadLetterErr); err == nil {
			c.recordDepth(source, deadLetterQueue)
		} else if ctx.Err() == nil {
			c.log.Warn("could not read the queue's depth", zap.Error(err))
		}
	})
}
