// Package bridge runs a Temporal workflow for each job in an SQS queue, and
// holds the job's message until that workflow has closed.
//
// A message is deleted only when all its work has completed or its copy is in
// the dead-letter queue. The workflow ID is the work's identity, so a second
// delivery joins the first one's run, in this process or any other.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"
)

const (
	scopeName = "github.com/sqsflow/sqsflow/bridge"

	// stageTimeout bounds each stage of shutdown that follows the grace period.
	stageTimeout = 3 * time.Second
)

var (
	errNotRunning = errors.New("the bridge is not running")
	errStopping   = errors.New("the bridge is stopping")
)

// Bridge consumes queues. Create one with New.
type Bridge struct {
	cfg       Config
	log       *zap.Logger
	tracer    trace.Tracer
	metrics   *metrics
	temporal  *temporal
	watcher   *watcher
	observer  *observer
	consumers []*consumer

	// tasks runs the goroutines of all deliveries. A message that is waiting for its workflow has none.
	tasks *goroutineGroup
	// stopping is closed when no more runs may start, and closing when no operation may be retried.
	stopping, closing chan struct{}

	started, receiving atomic.Bool
}

// New validates cfg and returns a bridge. It makes no request.
func New(cfg Config) (*Bridge, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("bridge: %w", err)
	}
	m, err := newMetrics(cfg.Meter)
	if err != nil {
		return nil, fmt.Errorf("bridge: %w", err)
	}
	b := &Bridge{
		cfg:      cfg,
		log:      cfg.Logger,
		tracer:   cfg.Tracer.Tracer(scopeName),
		metrics:  m,
		temporal: newTemporal(cfg, m),
		observer: newObserver(cfg),
		tasks:    newGoroutineGroup(),
		stopping: make(chan struct{}),
		closing:  make(chan struct{}),
	}
	b.watcher = newWatcher(b.temporal, cfg.Hints, b.log)
	for _, q := range cfg.Queues {
		b.consumers = append(b.consumers, newConsumer(b, q))
	}
	return b, nil
}

// Run consumes the queues until ctx ends, then shuts down and returns nil. It
// returns an error only at start-up, for a queue that it cannot use, and retries
// through later outages. It never cancels a workflow, and may be called once.
func (b *Bridge) Run(ctx context.Context) error {
	if b.started.Swap(true) {
		return errors.New("bridge: Run was already called")
	}
	for _, c := range b.consumers {
		if err := c.describeQueues(ctx); err != nil {
			if ctx.Err() != nil {
				return nil
			}
			return err
		}
	}
	gauges, err := b.metrics.registerGauges(b.consumers)
	if err != nil {
		return err
	}

	// Settling must outlive ctx, so these stages are stopped in order below.
	base := context.WithoutCancel(ctx)
	observing := startStage(base, b.observer.run)
	probing := startStage(base, b.temporal.runProbeLoop)
	watching := startStage(base, b.watcher.run)
	extending := startStage(base, b.forEachQueue((*consumer).runLeaseLoop))
	deleting := startStage(base, b.forEachQueue((*consumer).runDeleteLoop))
	measuring := startStage(base, b.forEachQueue((*consumer).runDepthLoop))
	reviewing := startStage(base, b.forEachQueue((*consumer).runSlotLoop))
	checking := startStage(base, b.forEachQueue((*consumer).runPauseLoop))

	b.receiving.Store(true)
	b.forEachQueue((*consumer).runReceiveLoop)(ctx)
	b.receiving.Store(false)

	close(b.stopping)
	checking.stop()
	measuring.stop()
	reviewing.stop()
	b.waitUntilDrained(base)
	close(b.closing)
	watching.stop()
	runWithStageTimeout(base, b.watcher.checkNewestRuns)
	runWithStageTimeout(base, b.tasks.waitUntilIdle)
	runWithStageTimeout(base, b.forEachQueue((*consumer).waitForDeletes))
	deleting.stop()
	extending.stop()
	runWithStageTimeout(base, b.forEachQueue((*consumer).releaseAll))
	b.tasks.close()
	probing.stop()
	runWithStageTimeout(base, b.observer.waitUntilIdle)
	observing.stop()
	return gauges.Unregister()
}

// Ready returns nil while the bridge is running and can reach both Temporal and
// every queue. A queue that is full or paused is still ready.
func (b *Bridge) Ready() error {
	if !b.receiving.Load() {
		return errNotRunning
	}
	errs := []error{b.temporal.health.err()}
	for _, c := range b.consumers {
		errs = append(errs, c.receiveError())
	}
	return errors.Join(errs...)
}

// waitUntilDrained waits until Config.Drained is closed, no message is held, or Config.Grace expires.
func (b *Bridge) waitUntilDrained(ctx context.Context) {
	if b.cfg.Drained == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, b.cfg.Grace)
	defer cancel()
	emptying := startStage(ctx, b.forEachQueue((*consumer).waitUntilEmpty))
	defer emptying.stop()
	select {
	case <-b.cfg.Drained:
	case <-emptying.done:
	}
}

// forEachQueue returns a function that calls fn for every queue concurrently and waits for all calls.
func (b *Bridge) forEachQueue(fn func(*consumer, context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		var wg sync.WaitGroup
		for _, c := range b.consumers {
			wg.Go(func() { fn(c, ctx) })
		}
		wg.Wait()
	}
}

// stage is a loop that runs until it is stopped.
type stage struct {
	cancel context.CancelFunc
	done   chan struct{}
}

func startStage(ctx context.Context, loop func(context.Context)) stage {
	ctx, cancel := context.WithCancel(ctx)
	s := stage{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(s.done)
		loop(ctx)
	}()
	return s
}

func (s stage) stop() {
	s.cancel()
	<-s.done
}

func runWithStageTimeout(ctx context.Context, fn func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, stageTimeout)
	defer cancel()
	fn(ctx)
}
