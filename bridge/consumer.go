package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"go.uber.org/zap"

	"golang.org/x/sync/semaphore"

	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/slots"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
)

const (
	sqsTimeout      = 10 * time.Second
	describeTimeout = 30 * time.Second
	// Each type of call has its own concurrency limit, so none can starve another.
	maxLeaseCalls      = 32
	maxDeadLetterCalls = 16
	maxPayloadReads    = 8
)

// consumer holds one queue's messages.
type consumer struct {
	bridge  *Bridge
	cfg     Queue
	name    string
	log     *zap.Logger
	metrics queueMetrics
	slots   *slots.Pool

	source, deadLetterQueue sqsx.Queue // set by describeQueues
	depth                   atomic.Pointer[queueDepth]

	leaseCalls, deadLetterCalls, payloadReads *semaphore.Weighted
	payloadBudget                             envelope.Budget

	// These wake the receive loop, the delete loop, and the waits at shutdown.
	receiveWakeup, deleteWakeup, dropWakeup signal

	mu   sync.Mutex
	held map[string]*delivery // by SQS MessageId
	// groups has each FIFO group's held messages in order. Only the first is processed.
	groups map[string][]*delivery
	// startingCount counts the messages that have not yet started or found their runs.
	startingCount int
	polls         pollState
	deletes       deleteState
	breaker       circuitBreaker
	pause         pauseState
	pending       []*delivery // not started, because the queue is paused
	pointerJobs   recentJobs
}

func newConsumer(b *Bridge, cfg Queue) *consumer {
	name := sqsx.QueueName(cfg.Name)
	return &consumer{
		bridge:          b,
		cfg:             cfg,
		name:            name,
		log:             b.log.With(zap.String("queue", name)),
		metrics:         b.metrics.forQueue(name),
		slots:           slots.NewPool(cfg.MaxInFlight, cfg.MaxWaiting),
		leaseCalls:      semaphore.NewWeighted(maxLeaseCalls),
		deadLetterCalls: semaphore.NewWeighted(maxDeadLetterCalls),
		payloadReads:    semaphore.NewWeighted(maxPayloadReads),
		payloadBudget:   envelope.NewBudget(),
		receiveWakeup:   newSignal(),
		deleteWakeup:    newSignal(),
		dropWakeup:      newSignal(),
		held:            map[string]*delivery{},
		groups:          map[string][]*delivery{},
		polls:           pollState{targetCalls: 1},
		breaker:         newCircuitBreaker(cfg.PauseAfter),
	}
}

// describeQueues looks up the queue and its dead-letter queue, and checks their settings.
func (c *consumer) describeQueues(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, describeTimeout)
	defer cancel()
	if c.source, err = sqsx.DescribeQueue(ctx, c.bridge.cfg.SQS, c.cfg.Name); err != nil {
		return err
	}
	if err := sqsx.CheckOrdering(c.source); err != nil {
		return err
	}
	if c.deadLetterQueue, err = sqsx.FindDeadLetterQueue(ctx, c.bridge.cfg.SQS, c.source, c.cfg.DeadLetter); err != nil {
		return err
	}
	c.recordDepth(c.source, c.deadLetterQueue)
	for _, w := range sqsx.CheckSettings(c.source, c.deadLetterQueue) {
		c.log.Warn(w.Problem, zap.String("fix", w.Fix))
	}
	return nil
}

// withoutRetries leaves retries to the bridge. The SDK's retries share one token
// bucket, which failing polls would empty for every other call.
func withoutRetries(o *sqs.Options) { o.Retryer = aws.NopRetryer{} }

// callSQS makes one SQS request, with a deadline, and counts it.
func (c *consumer) callSQS(ctx context.Context, operation string, timeout time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := fn(ctx)
	c.metrics.countRequest(operation)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.metrics.countRequestError(operation)
		if sqsx.IsThrottled(err) {
			c.metrics.countThrottle("sqs")
		}
	}
	return err
}

// admitMessage adds a received message to the held ones. The caller holds mu.
func (c *consumer) admitMessage(ctx context.Context, raw types.Message, l lease) {
	msg, body := parseMessage(c.name, raw)
	c.metrics.countReceive(msg)
	if d, ok := c.held[msg.SQSID]; ok {
		d.lease = l
		d.msg.ReceivedAt, d.msg.ReceiveCount, d.msg.Receipt = msg.ReceivedAt, msg.ReceiveCount, msg.Receipt
		c.metrics.add(c.metrics.duplicates, 1)
		c.reportEvent(d, Event{Kind: EventRedelivered, Detail: "received again while held"})
		return
	}
	d := newDelivery(ctx, c, raw, body, msg, l)
	c.held[msg.SQSID] = d
	if c.source.FIFO {
		c.groups[msg.Group] = append(c.groups[msg.Group], d)
		if len(c.groups[msg.Group]) > 1 {
			return
		}
	}
	c.scheduleDelivery(d)
}

// scheduleDelivery starts a delivery, or defers it while the queue is paused. The caller holds mu.
func (c *consumer) scheduleDelivery(d *delivery) {
	switch {
	case isClosed(c.bridge.stopping):
	case c.breaker.isOpen():
		c.pending = append(c.pending, d)
		c.receiveWakeup.notify()
	default:
		c.startDelivery(d)
	}
}

// startDelivery starts a delivery even if the queue is paused. The caller holds mu.
func (c *consumer) startDelivery(d *delivery) {
	d.starting, d.expiry = true, workflowrun.ComputeExpiry(d.msg.SentAt, time.Now(), c.depth.Load().source.Retention, c.source.FIFO)
	c.startingCount++
	c.bridge.tasks.spawn(d.startTasks)
}

// finishStarting removes d from startingCount.
func (c *consumer) finishStarting(d *delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if d.starting {
		d.starting = false
		c.startingCount--
		c.receiveWakeup.notify()
	}
}

// isHeld reports whether d is still held. The caller holds mu.
func (c *consumer) isHeld(d *delivery) bool { return c.held[d.msg.SQSID] == d }

// dropDelivery cancels all work on d and stops holding it. The caller holds mu.
func (c *consumer) dropDelivery(d *delivery) {
	delete(c.held, d.msg.SQSID)
	c.slots.RemoveMessage(d.msg.SQSID)
	c.pending = slices.DeleteFunc(c.pending, func(p *delivery) bool { return p == d })
	d.cancel()
	for _, t := range d.tasks {
		c.bridge.watcher.removeWaiter(&t.waiter)
	}
	d.span.End()
	c.receiveWakeup.notify()
	c.dropWakeup.notify()
}

// completeDelivery drops a deleted message and schedules the next of its group. The caller holds mu.
func (c *consumer) completeDelivery(d *delivery) {
	c.dropDelivery(d)
	if !c.source.FIFO {
		return
	}
	rest := slices.Delete(c.groups[d.msg.Group], 0, 1)
	c.setGroup(d.msg.Group, rest)
	if len(rest) > 0 {
		c.scheduleDelivery(rest[0])
	}
}

// abandonDelivery drops a message that another consumer may receive. Its followers
// in a FIFO group must not overtake it, so they are released. own, if given,
// releases the message itself after them. The caller holds mu.
func (c *consumer) abandonDelivery(d *delivery, own ...batchEntry) {
	c.dropDelivery(d)
	rounds := [][]batchEntry{own}
	if c.source.FIFO {
		group := c.groups[d.msg.Group]
		i := slices.Index(group, d)
		for _, follower := range group[i+1:] {
			c.dropDelivery(follower)
			rounds = append(rounds, []batchEntry{{receipt: follower.lease.receipt}})
		}
		c.setGroup(d.msg.Group, slices.Delete(group, i, len(group)))
	}
	c.bridge.tasks.spawn(func() {
		runWithStageTimeout(context.WithoutCancel(d.ctx), func(ctx context.Context) { c.releaseInReverse(ctx, rounds) })
	})
}

func (c *consumer) setGroup(name string, group []*delivery) {
	if len(group) == 0 {
		delete(c.groups, name)
	} else {
		c.groups[name] = group
	}
}

func (c *consumer) waitUntilEmpty(ctx context.Context) {
	c.dropWakeup.waitUntil(ctx, &c.mu, func() bool { return len(c.held) == 0 })
}

// reportEvent reports e for each of d's jobs. The caller holds mu.
func (c *consumer) reportEvent(d *delivery, e Event) {
	e.Message = d.msg
	d.span.AddEvent(string(e.Kind))
	if len(d.tasks) == 0 {
		c.bridge.observer.enqueueEvent(e)
	}
	for _, t := range d.tasks {
		e.WorkID, e.Label = t.job.Options.ID, t.job.Label
		c.bridge.observer.enqueueEvent(e)
	}
}
