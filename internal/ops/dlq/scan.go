package dlq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/sqsx/sqsbatch"
)

const (
	maxReceivers = 8
	// leaseDuration is how long messages stay hidden if the process is killed.
	leaseDuration  = time.Minute
	extendInterval = leaseDuration / 3
	// pollWait makes a receive query every SQS server. It can still return nothing, so
	// a scan that has seen fewer messages than the depth ends only after maxEmptyPolls in a row.
	pollWait      = time.Second
	maxEmptyPolls = 4
	// idleTimeout ends a scan that receives only messages newer than its start.
	idleTimeout = 5 * time.Second
	// maxLeased stays below SQS's limit on messages in flight.
	maxLeased = 100_000
)

// errLimitReached is returned by a visitor to end a scan early.
var errLimitReached = errors.New("the message limit is reached")

// Coverage is how much of a dead-letter queue a scan received.
type Coverage struct {
	Queue string `json:"queue"`
	// Depth is SQS's estimate of the queue's length before the scan.
	Depth int `json:"depth"`
	Seen  int `json:"seen"`
	// Partial is empty, or says why messages may have been missed.
	Partial string `json:"partial,omitempty"`
	// IsTransient is set if a later scan may be complete where this one is partial.
	IsTransient bool `json:"-"`
	// Undated counts the messages that only Filter.Since excluded, and whose time of
	// arrival is unknown: SQS moved them, and they keep their send time.
	Undated int `json:"undated,omitempty"`
}

// scan receives once each message that was in a queue when it started. SQS
// has no read-only listing, so the scan leases each message until it ends.
type scan struct {
	client  *sqs.Client
	queue   Queue
	started time.Time

	mu sync.Mutex
	// receipts maps a message's ID to its newest receipt.
	receipts      map[string]string
	seen, undated int
	full          bool
}

// visitor is called with each batch of messages, from several goroutines at once.
type visitor func(context.Context, *scan, []types.Message) error

func scanQueue(ctx context.Context, client *sqs.Client, q Queue, workers int, visit visitor) (Coverage, error) {
	skew, err := sqsbatch.MeasureClockSkew(ctx, client, q.URL)
	if err != nil {
		return Coverage{}, err
	}
	if skew != 0 {
		skew += time.Second // The estimate is up to a second early.
	}
	s := &scan{client: client, queue: q, started: time.Now().Add(skew), receipts: map[string]string{}}

	extendCtx, stopExtending := context.WithCancel(ctx)
	var extender sync.WaitGroup
	extender.Go(func() { s.extendLeases(extendCtx) })
	group, scanCtx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error { return s.receiveMessages(scanCtx, visit) })
	}
	err = group.Wait()
	stopExtending()
	extender.Wait()

	coverage := s.computeCoverage(err)
	if errors.Is(err, errLimitReached) {
		err = nil
	}
	if releaseErr := s.changeVisibility(context.WithoutCancel(ctx), 0); releaseErr != nil {
		err = errors.Join(err, fmt.Errorf("some messages in %s stay hidden for up to %s: %w", q.Name, leaseDuration, releaseErr))
	}
	return coverage, err
}

func (s *scan) queueDepth() int { return s.queue.Visible + s.queue.InFlight + s.queue.Delayed }

// computeCoverage summarizes a scan that ended with err, which may be nil.
func (s *scan) computeCoverage(err error) Coverage {
	c := Coverage{Queue: s.queue.Name, Depth: s.queueDepth(), Seen: s.seen, Undated: s.undated}
	switch {
	case err != nil && c.Seen < c.Depth:
		c.Partial = "the command stopped early"
	case s.full:
		c.Partial = fmt.Sprintf("one scan can hold at most %d messages", maxLeased)
	case s.queue.FIFO && len(s.receipts) > 0 && c.Seen != c.Depth:
		c.Partial = "a FIFO queue shows only the first messages of each group, and hides the rest until those are gone"
		c.IsTransient = s.queue.InFlight > 0
	case s.queue.InFlight > 0 && c.Seen < c.Depth:
		c.Partial, c.IsTransient = "another consumer was holding some messages", true
	case c.Seen < c.Depth:
		c.Partial, c.IsTransient = "SQS returned no more, though its count, which can lag by a minute, is higher; run the command again", true
	}
	return c
}

func (s *scan) receiveMessages(ctx context.Context, visit visitor) error {
	for lastProgress, emptyPolls := time.Now(), 0; time.Since(lastProgress) < idleTimeout; {
		if err := ctx.Err(); err != nil {
			return err
		}
		messages, err := sqsbatch.Receive(ctx, s.client, sqsx.NewReceiveInput(s.queue.URL, sqsx.MaxBatch, pollWait, leaseDuration))
		if err != nil {
			return fmt.Errorf("receive from %s: %w", s.queue.Name, err)
		}
		unvisited, full := s.trackMessages(messages)
		if len(unvisited) > 0 {
			if err := visit(ctx, s, unvisited); err != nil {
				return err
			}
			lastProgress = time.Now()
		}
		if emptyPolls++; len(messages) > 0 {
			emptyPolls = 0
		}
		if full || emptyPolls == maxEmptyPolls || (emptyPolls > 0 && s.hasSeenAll()) {
			break
		}
	}
	return nil
}

func (s *scan) hasSeenAll() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen >= s.queueDepth()
}

// matchFilter reports whether message matches filter. It counts a message that
// filter.Since excludes on a time that is not its arrival time.
func (s *scan) matchFilter(ctx context.Context, filter Filter, message Message, raw types.Message) bool {
	if !filter.matchesFields(message) {
		return false
	}
	if len(filter.WorkIDs) > 0 && !slices.ContainsFunc(s.queue.listWorkIDs(ctx, message, raw), func(workID string) bool { return filter.WorkIDs[workID] }) {
		return false
	}
	tooOld := message.At.Before(filter.Since)
	// A move to a FIFO queue resets the send time.
	if tooOld && message.Reason == ReasonMaxReceives && !s.queue.FIFO {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.undated++
	}
	return !tooOld
}

// trackMessages stores the receipts of messages, and returns those that the scan should visit.
func (s *scan) trackMessages(messages []types.Message) (unvisited []types.Message, full bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range messages {
		if _, isDuplicate := s.receipts[*m.MessageId]; !isDuplicate && !sqsx.SentAt(m).After(s.started) {
			unvisited = append(unvisited, m)
		}
		s.receipts[*m.MessageId] = *m.ReceiptHandle
	}
	s.seen += len(unvisited)
	s.full = s.full || len(s.receipts) >= maxLeased
	return unvisited, s.full
}

// deleteMessages deletes leased messages by their IDs.
func (s *scan) deleteMessages(ctx context.Context, ids []string) error {
	receipts := make([]string, len(ids))
	s.mu.Lock()
	for i, id := range ids {
		receipts[i] = s.receipts[id]
		delete(s.receipts, id)
	}
	s.mu.Unlock()
	return sqsbatch.Delete(ctx, s.client, s.queue.URL, receipts)
}

func (s *scan) extendLeases(ctx context.Context) {
	ticker := time.NewTicker(extendInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			// A message whose lease expires is received again, and trackMessages recognizes its ID.
			_ = s.changeVisibility(ctx, leaseDuration)
		}
	}
}

func (s *scan) changeVisibility(ctx context.Context, timeout time.Duration) error {
	s.mu.Lock()
	receipts := slices.Collect(maps.Values(s.receipts))
	s.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(4 * maxReceivers)
	for batch := range slices.Chunk(receipts, sqsx.MaxBatch) {
		group.Go(func() error { return sqsbatch.ChangeVisibility(ctx, s.client, s.queue.URL, batch, timeout) })
	}
	return group.Wait()
}
