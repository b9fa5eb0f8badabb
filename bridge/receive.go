package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"uuid"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/retry"
	"github.com/sqsflow/sqsflow/internal/sqsx"
)

const (
	pollWait = 20 * time.Second
	// pollMargin is added to a receive's wait time to give its timeout.
	pollMargin = 5 * time.Second
	// maxPolls is the maximum number of concurrent receives.
	maxPolls = 8
	// maxStarting stops receiving while that many messages wait for their start.
	maxStarting = 128
	// refillLinger is how long a receive waits for enough free capacity for a full batch.
	refillLinger   = 100 * time.Millisecond
	maxPollBackoff = 10 * time.Second
	// fifoPollAttempts is the number of times one FIFO receive is sent under its attempt ID.
	fifoPollAttempts = 3
)

// pollState is the state of the receive loop.
type pollState struct {
	openCalls, targetCalls int
	reserved               int       // the messages that the open calls may return
	partialSince           time.Time // when the free capacity was first found too small for a batch

	err       error
	failures  int
	notBefore time.Time
}

// runReceiveLoop receives a message for each free slot until ctx ends.
func (c *consumer) runReceiveLoop(ctx context.Context) {
	var polls sync.WaitGroup
	defer polls.Wait()
	for ctx.Err() == nil {
		select {
		case <-c.bridge.temporal.health.whenReachable():
		case <-ctx.Done():
			return
		}
		c.mu.Lock()
		n, until := c.planPoll(time.Now())
		wait := pollWait
		if c.polls.err != nil {
			wait = time.Second // so that Ready recovers soon on an empty queue
		} else if c.cfg.CheckPause != nil {
			wait = pausablePollWait
		}
		if n > 0 {
			c.polls.openCalls++
			c.polls.reserved += n
		}
		c.mu.Unlock()

		if n > 0 {
			polls.Go(func() { c.pollQueue(ctx, n, wait) })
		} else {
			c.receiveWakeup.wait(ctx, until)
		}
	}
}

// planPoll returns how many messages to request now. If none, until is when
// that may change without a wakeup. The caller holds mu.
func (c *consumer) planPoll(now time.Time) (n int, until time.Time) {
	if !c.mayReceive() {
		return 0, time.Time{}
	}
	p := &c.polls
	free := min(c.cfg.MaxInFlight+c.slots.CountReleased()-len(c.held)-p.reserved, sqsx.MaxBatch)
	if c.breaker.isOpen() {
		if len(c.pending) > 0 && !now.Before(c.breaker.nextProbeAt) {
			c.startProbe(now)
		}
		if now.Before(c.breaker.nextProbeAt) {
			return 0, c.breaker.nextProbeAt
		}
		if p.openCalls > 0 {
			return 0, time.Time{}
		}
		free = min(free, 1)
	}
	if free <= 0 || p.openCalls >= p.targetCalls || c.startingCount >= maxStarting {
		return 0, time.Time{}
	}
	if now.Before(p.notBefore) {
		return 0, p.notBefore
	}
	if free < sqsx.MaxBatch && 2*free < c.cfg.MaxInFlight {
		if p.partialSince.IsZero() {
			p.partialSince = now
		}
		if due := p.partialSince.Add(refillLinger); now.Before(due) {
			return 0, due
		}
	}
	p.partialSince = time.Time{}
	return free, time.Time{}
}

// pollQueue receives up to n messages, for which capacity is reserved.
func (c *consumer) pollQueue(ctx context.Context, n int, wait time.Duration) {
	requestedAt := time.Now()
	messages, err := c.receiveBatch(ctx, n, wait)
	now := time.Now()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, raw := range messages {
		c.admitMessage(ctx, raw, newLease(aws.ToString(raw.ReceiptHandle), requestedAt, now.Add(c.cfg.Visibility)))
	}
	p := &c.polls
	p.openCalls--
	p.reserved -= n
	c.receiveWakeup.notify()
	switch {
	case ctx.Err() != nil:
	case err != nil:
		p.err, p.targetCalls = err, 1
		p.failures++
		p.notBefore = now.Add(retry.ComputeDelay(p.failures, initialBackoff, maxPollBackoff))
		c.log.Warn("receive failed; backing off", zap.Error(err))
	default:
		p.err, p.failures = nil, 0
		if len(messages) == n {
			p.targetCalls = min(p.targetCalls+1, maxPolls)
		} else if 2*len(messages) < n {
			p.targetCalls = max(p.targetCalls/2, 1)
		}
	}
}

func (c *consumer) receiveBatch(ctx context.Context, n int, wait time.Duration) (messages []types.Message, err error) {
	in := sqsx.NewReceiveInput(c.source.URL, n, wait, c.cfg.Visibility)
	attempts := 1
	if c.source.FIFO {
		// A lost response would block its groups for a whole lease. A retry with
		// the same attempt ID returns the same messages.
		in.ReceiveRequestAttemptId, attempts = aws.String(uuid.New().String()), fifoPollAttempts
	}
	for range attempts {
		err = c.callSQS(ctx, "ReceiveMessage", wait+pollMargin, func(ctx context.Context) error {
			out, err := c.bridge.cfg.SQS.ReceiveMessage(ctx, in, withoutRetries)
			if err == nil {
				messages = out.Messages
			}
			return err
		})
		if err == nil || ctx.Err() != nil {
			break
		}
	}
	return messages, err
}

func (c *consumer) receiveError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cfg.CheckPause != nil && !c.pause.isKnown {
		return errors.Join(fmt.Errorf("it is not yet known whether %s is paused", c.name), c.pause.err)
	}
	if c.polls.err != nil && c.mayReceive() {
		return fmt.Errorf("receive from %s: %w", c.name, c.polls.err)
	}
	return nil
}
