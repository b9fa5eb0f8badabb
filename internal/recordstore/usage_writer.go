package recordstore

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/results"
)

// ReadUsage returns the usage of a job in any state, or nil if it has called no model.
func (s *Store) ReadUsage(ctx context.Context, workID string) (*results.Usage, error) {
	record, err := s.ReadRecord[jobstate.UsageRecord](ctx, jobstate.UsageKey(workID))
	if errors.Is(err, results.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &record.Usage, nil
}

// UsageWriter adds to jobs' usage records. It has at most one write open for a job, and joins
// the additions that arrive meanwhile into the next, so only workers contend for a record.
type UsageWriter struct {
	store *Store
	id    string

	mu           sync.Mutex
	lastSequence int64
	queues       map[string]*usageQueue
}

// usageQueue exists while a call of Add for its job has not returned.
type usageQueue struct {
	// writeLock is held by the caller that writes. It is a channel so that a wait for it can be canceled.
	writeLock   chan struct{}
	callerCount int
	// writing may have been stored, so it is repeated unchanged until it succeeds. open accepts additions. Each may be nil.
	writing, open *usageBatch
}

type usageBatch struct {
	sequence int64
	usage    results.Usage
	stored   chan struct{}
}

// NewUsageWriter returns a writer for one worker.
func (s *Store) NewUsageWriter() *UsageWriter {
	return &UsageWriter{store: s, id: rand.Text()[:12], queues: map[string]*usageQueue{}}
}

// Add adds usage to a job's record at most once, however often retry repeats its write. It returns the error of retry.
func (w *UsageWriter) Add(ctx context.Context, workID string, usage results.Usage, retry func(ctx context.Context, write func(context.Context) error) error) error {
	queue, batch := w.joinBatch(workID, usage)
	defer w.leaveQueue(workID, queue)
	return retry(ctx, func(ctx context.Context) (err error) {
		for err == nil {
			select {
			case <-batch.stored:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			case queue.writeLock <- struct{}{}:
				err = w.writeNextBatch(ctx, workID, queue, batch)
				<-queue.writeLock
			}
		}
		return err
	})
}

func (w *UsageWriter) joinBatch(workID string, usage results.Usage) (*usageQueue, *usageBatch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue := w.queues[workID]
	if queue == nil {
		queue = &usageQueue{writeLock: make(chan struct{}, 1)}
		w.queues[workID] = queue
	}
	if queue.open == nil {
		w.lastSequence++
		queue.open = &usageBatch{sequence: w.lastSequence, stored: make(chan struct{})}
	}
	queue.callerCount, queue.open.usage = queue.callerCount+1, jobstate.SumUsage(queue.open.usage, usage)
	return queue, queue.open
}

func (w *UsageWriter) leaveQueue(workID string, queue *usageQueue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if queue.callerCount--; queue.callerCount == 0 {
		delete(w.queues, workID)
	}
}

// writeNextBatch is called with writeLock held. It does nothing if awaited has been stored.
func (w *UsageWriter) writeNextBatch(ctx context.Context, workID string, queue *usageQueue, awaited *usageBatch) error {
	w.mu.Lock()
	if queue.writing == nil && queue.open == awaited {
		queue.writing, queue.open = awaited, nil
	}
	w.mu.Unlock()
	batch := queue.writing
	if batch == nil || batch.sequence > awaited.sequence {
		return nil
	}
	ctx = memory.WithoutReservation(ctx) // the memory may be held by attempts that wait for writeLock
	_, err := w.store.UpdateRecord[jobstate.UsageRecord](ctx, jobstate.UsageKey(workID), func(record *jobstate.UsageRecord) error {
		record.AddOnce(w.id, batch.sequence, batch.usage)
		return nil
	})
	if err == nil {
		queue.writing = nil
		close(batch.stored)
	}
	return err
}
