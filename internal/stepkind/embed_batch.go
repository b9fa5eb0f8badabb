package stepkind

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

const (
	// batchDelay is how long a batch that is not full waits for more texts.
	batchDelay = 10 * time.Millisecond
	// With busyRequestCount requests in flight, a batch that is not full waits until one of them ends, for up to
	// maxBatchDelay. Batches therefore grow with the load, whatever the downstream's latency.
	busyRequestCount = 2
	maxBatchDelay    = time.Second
)

// batchKey is equal for the calls that may share a request.
type batchKey struct {
	spec          *embedSpec
	requestDigest [sha256.Size]byte
	// class keeps tenants apart, and keeps an urgent call out of a batch that waits behind others.
	class fairqueue.Class
}

// embedBatcher joins concurrent calls into batches. Its zero value is ready for use.
type embedBatcher struct {
	mu     sync.Mutex
	queues map[batchKey]*batchQueue
}

// batchQueue exists while its key has a batch.
type batchQueue struct {
	// open is the batch that accepts calls, or nil.
	open                      *embedBatch
	batchCount, inFlightCount int
}

type embedBatch struct {
	calls []*batchedCall
	texts []string
	// changed is signaled when the batch may have become ready to send.
	changed chan struct{}
	// admitted is closed when the batch has stopped waiting for a slot.
	admitted chan struct{}
	// finished is closed when the batch's goroutine ends. The last call to return waits for it.
	finished chan struct{}
	// cancel is called when waitingCount, the number of calls that have not returned, reaches 0.
	cancel       context.CancelFunc
	waitingCount int
}

type batchedCall struct {
	texts []string
	// ctx ends if the call returns before done is closed.
	ctx    context.Context
	done   chan struct{}
	result embeddings
	err    *failure.Error
}

func (b *embedBatch) signalChange() {
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// closeBatch makes the open batch accept no more calls.
func (q *batchQueue) closeBatch() {
	q.open.signalChange()
	q.open, q.inFlightCount = nil, q.inFlightCount+1
}

// embed takes texts that fit in one request. The end of ctx does not affect other calls. Tokens may accompany an error.
func (b *embedBatcher) embed(ctx context.Context, gate action.Gate, key batchKey, request *embedRequest, texts []string) (embeddings, error) {
	member := &batchedCall{texts: texts, ctx: ctx, done: make(chan struct{})}
	resumeTimeout := gate.PauseTimeout()
	batch := b.joinBatch(gate, key, request, member)
	defer func() {
		if isLast := b.leaveBatch(key, batch); isLast {
			<-batch.finished
		}
	}()
	select {
	case <-ctx.Done():
	case <-batch.admitted:
	}
	resumeTimeout()
	select {
	case <-ctx.Done():
		return embeddings{}, classifyModelError(ctx, request.model, ctx.Err())
	case <-member.done:
	}
	if member.err != nil {
		return member.result, member.err
	}
	return member.result, nil
}

func (b *embedBatcher) joinBatch(gate action.Gate, key batchKey, request *embedRequest, member *batchedCall) *embedBatch {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queues == nil {
		b.queues = map[batchKey]*batchQueue{}
	}
	queue := b.queues[key]
	if queue == nil {
		queue = &batchQueue{}
		b.queues[key] = queue
	}
	if queue.open != nil {
		if joined := slices.Concat(queue.open.texts, member.texts); request.countFittingTexts(joined) < len(joined) {
			queue.closeBatch()
		}
	}
	if queue.open == nil {
		ctx, cancel := context.WithCancel(context.Background())
		created := &embedBatch{changed: make(chan struct{}, 1), admitted: make(chan struct{}), finished: make(chan struct{}), cancel: cancel}
		queue.open, queue.batchCount = created, queue.batchCount+1
		go func() {
			defer close(created.finished)
			defer b.finishBatch(key, queue)
			b.waitUntilReady(queue, created)
			sendCalls(ctx, gate, request, func() []*batchedCall { return b.takeCalls(queue, created) })
		}()
	}
	batch := queue.open
	batch.calls, batch.texts, batch.waitingCount = append(batch.calls, member), append(batch.texts, member.texts...), batch.waitingCount+1
	if len(batch.texts) >= request.maxTextCount {
		queue.closeBatch()
	}
	return batch
}

func (b *embedBatcher) leaveBatch(key batchKey, batch *embedBatch) (isLast bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if batch.waitingCount--; batch.waitingCount > 0 {
		return false
	}
	batch.cancel()
	if queue := b.queues[key]; queue != nil && queue.open == batch {
		queue.closeBatch()
	}
	return true
}

// waitUntilReady returns when the batch should ask for a slot. Unless it is full, it accepts calls until it has one.
func (b *embedBatcher) waitUntilReady(queue *batchQueue, batch *embedBatch) {
	start, delay := time.Now(), batchDelay
	for isReady := false; !isReady; {
		select {
		case <-batch.changed:
		case <-time.After(delay - time.Since(start)):
			delay = maxBatchDelay
		}
		b.mu.Lock()
		age := time.Since(start)
		isReady = queue.open != batch || age >= maxBatchDelay || age >= batchDelay && queue.inFlightCount < busyRequestCount
		b.mu.Unlock()
	}
}

// takeCalls ends the batch's wait, and returns its calls.
func (b *embedBatcher) takeCalls(queue *batchQueue, batch *embedBatch) []*batchedCall {
	b.mu.Lock()
	defer b.mu.Unlock()
	if queue.open == batch {
		queue.closeBatch()
	}
	close(batch.admitted)
	return batch.calls
}

func (b *embedBatcher) finishBatch(key batchKey, queue *batchQueue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	queue.inFlightCount, queue.batchCount = queue.inFlightCount-1, queue.batchCount-1
	if queue.batchCount == 0 {
		delete(b.queues, key)
	} else if queue.open != nil {
		queue.open.signalChange()
	}
}
