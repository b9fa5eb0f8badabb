package bridge

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
)

// delivery is one held message, from its receive until it is deleted or its lease ends.
type delivery struct {
	consumer *consumer
	raw      types.Message // as received
	body     string        // as first sent
	span     trace.Span
	// ctx ends when the message is no longer held, not when Run's context ends.
	ctx    context.Context
	cancel context.CancelFunc
	expiry workflowrun.Expiry // set before its tasks start

	// The remaining fields are guarded by consumer.mu.
	msg                Message
	lease              lease
	tasks              []*task
	finishedCount      int // of tasks
	starting, deleting bool
	isProbe            bool // started while the queue was paused
}

// parseMessage returns a received message and its body as they were first sent,
// since the job's identity may depend on them.
func parseMessage(queue string, raw types.Message) (_ Message, body string) {
	original, record := sqsx.RestoreMessage(raw)
	digest := sha256.Sum256([]byte(aws.ToString(raw.ReceiptHandle)))
	m := Message{
		ID:           aws.ToString(raw.MessageId),
		SQSID:        aws.ToString(raw.MessageId),
		Queue:        queue,
		Group:        sqsx.MessageGroup(raw),
		Attributes:   envelope.MergeAttributes(original, nil),
		SentAt:       sqsx.SentAt(raw),
		ReceivedAt:   time.Now(),
		ReceiveCount: sqsx.ReceiveCount(raw),
		Receipt:      hex.EncodeToString(digest[:6]),
	}
	if record != nil {
		m.ID = cmp.Or(record.MessageID, m.ID)
		m.ResumeCanceled = record.ResumeCanceled || record.Reason == ReasonRetentionExpiring && sqsx.IsFIFO(queue)
	}
	return m, aws.ToString(original.Body)
}

func newDelivery(ctx context.Context, c *consumer, raw types.Message, body string, msg Message, l lease) *delivery {
	d := &delivery{consumer: c, raw: raw, body: body, msg: msg, lease: l}
	ctx, d.span = startSpan(context.WithoutCancel(ctx), c.bridge.tracer, msg, envelope.FindSpanContext(body, msg.Attributes, sqsx.TraceHeader(raw)))
	d.ctx, d.cancel = context.WithCancel(ctx)
	return d
}

func (d *delivery) getMessage() Message {
	d.consumer.mu.Lock()
	defer d.consumer.mu.Unlock()
	return d.msg
}

// startTasks builds the message's tasks and starts them.
func (d *delivery) startTasks() {
	memory.GrowStack()
	c := d.consumer
	defer c.finishStarting(d)
	reservation := c.payloadBudget.NewReservation()
	defer reservation.Release()
	tasks, err := d.buildTasks(reservation)
	if err != nil {
		return
	}
	c.mu.Lock()
	d.tasks = tasks
	if d.msg.ReceiveCount > 1 {
		c.reportEvent(d, Event{Kind: EventRedelivered})
	}
	c.mu.Unlock()

	switch {
	case len(tasks) == 0:
		c.metrics.add(c.metrics.ignored, 1)
		c.enqueueDelete(d)
	case c.source.FIFO:
		tasks[0].advanceState() // finishTask starts each of the others
	default:
		for _, t := range tasks {
			t.advanceState()
		}
	}
}

// buildTasks returns a task for each payload. A rejected payload becomes a task
// that has already failed. An error means that the message is no longer held.
func (d *delivery) buildTasks(reservation *envelope.Reservation) ([]*task, error) {
	var payloads []Payload
	err := d.retryOperation(dependencyPayloadBucket, func(ctx context.Context) (err error) {
		payloads, err = d.readPayloads(ctx, reservation)
		return err
	})
	if rejection := asRejection(err); rejection != nil {
		job, ok := d.identifyJob(rejection)
		t := newTask(d, 0, job, "")
		if !ok {
			t.failure = rejection
		}
		return []*task{t}, nil
	}
	if err != nil {
		return nil, err
	}

	msg, tasks := d.getMessage(), make([]*task, 0, len(payloads))
	for i, payload := range payloads {
		var job Job
		err := d.retryOperation(dependencyRoute, func(ctx context.Context) (err error) {
			job, err = d.routePayload(ctx, payload)
			return err
		})
		if errors.Is(err, ErrHandled) {
			continue
		}
		rejection := asRejection(err)
		if err != nil && rejection == nil || isRelease(err) && d.consumer.tryRelease(d, rejection) {
			return nil, err
		}
		t := newTask(d, i, job, payload.Event[envelope.EventType])
		t.failure, t.prepare, t.startFirst = rejection, job.getPrepareFunc(), msg.ReceiveCount <= 1 && msg.ID == msg.SQSID
		tasks = append(tasks, t)
	}
	if len(tasks) == 1 && tasks[0].failure == nil {
		d.cacheJob(tasks[0].job)
	}
	return tasks, nil
}

func (d *delivery) readPayloads(ctx context.Context, reservation *envelope.Reservation) ([]Payload, error) {
	c := d.consumer
	payloads, snsAttributes, err := envelope.Open(d.body, envelope.Options{
		Envelope: string(c.cfg.Envelope), Text: c.cfg.Body == BodyText, Attributes: d.getMessage().Attributes,
		ReadPointer: func(p envelope.Pointer) ([]byte, error) { return c.readPointer(ctx, p, reservation) },
		Reserve:     func(byteCount int64) error { return reservation.Grow(ctx, byteCount) },
	})
	if err != nil {
		reservation.Release()
	}
	if len(snsAttributes) > 0 {
		merged := maps.Clone(snsAttributes)
		c.mu.Lock()
		maps.Copy(merged, d.msg.Attributes)
		d.msg.Attributes = merged
		c.mu.Unlock()
	}
	return toPublicPayloads(payloads), err
}

func (d *delivery) routePayload(ctx context.Context, payload Payload) (Job, error) {
	job, err := d.consumer.cfg.Route(ctx, d.getMessage(), payload)
	if err != nil {
		return Job{}, err
	}
	if job.Options.ID == "" || job.Options.TaskQueue == "" || job.Workflow == "" {
		// The SDK would generate a random ID, and every redelivery would start a new run.
		return Job{}, Reject(ReasonStartRefused, "Job.Options.ID, Job.Options.TaskQueue and Job.Workflow must not be empty")
	}
	return job, nil
}

// finishTask settles the message after its last task.
func (d *delivery) finishTask() {
	c := d.consumer
	c.mu.Lock()
	d.finishedCount++
	rest := d.tasks[d.finishedCount:]
	c.mu.Unlock()
	switch {
	case len(rest) == 0:
		d.settleMessage()
	case c.source.FIFO:
		c.bridge.tasks.spawn(rest[0].advanceState)
	}
}

func (d *delivery) settleMessage() {
	var failed []*task
	for _, t := range d.tasks {
		if t.failure != nil {
			failed = append(failed, t)
		}
	}
	if len(failed) > 0 && d.sendToDeadLetterQueue(failed) != nil {
		return
	}
	d.consumer.enqueueDelete(d)
}

// sendToDeadLetterQueue returns nil once SQS has confirmed the copy.
func (d *delivery) sendToDeadLetterQueue(failed []*task) error {
	c, msg := d.consumer, d.getMessage()
	record := newDeadLetterRecord(msg, failed, len(d.tasks))
	record.SourceARN = c.source.ARN
	in := sqsx.NewSendInput(c.deadLetterQueue.URL, record.BuildEntry(d.raw, c.deadLetterQueue))
	err := d.retryOperation(dependencyDeadLetterQueue, func(ctx context.Context) error {
		return callWithPermit(ctx, c.deadLetterCalls, func() error {
			return c.callSQS(ctx, "SendMessage", sqsTimeout, func(ctx context.Context) error {
				_, err := c.bridge.cfg.SQS.SendMessage(ctx, in, withoutRetries)
				return err
			})
		})
	})
	if err != nil {
		return err
	}
	c.metrics.countDeadLetter(record.Reason)
	c.log.Warn("message dead-lettered", zap.String("message_id", msg.ID), zap.String("work_id", record.WorkID),
		zap.String("reason", record.Reason), zap.String("detail", truncate.Text(record.Detail, sqsx.MaxDetailBytes)))
	d.span.SetAttributes(attribute.String("error.type", record.Reason))
	d.span.SetStatus(codes.Error, record.Reason)
	for _, t := range failed {
		t.reportEvent(Event{Kind: EventDeadLettered, Failure: t.failure, Detail: t.failure.Detail})
	}
	return nil
}

func newDeadLetterRecord(msg Message, failed []*task, jobCount int) sqsx.DeadLetter {
	first := failed[0]
	record := sqsx.DeadLetter{
		Reason:      cmp.Or(first.failure.Reason, ReasonFailed),
		Detail:      first.failure.Detail,
		WorkID:      first.job.Options.ID,
		Step:        first.failure.Step,
		SourceQueue: msg.Queue,
		MessageID:   msg.ID,
		At:          time.Now().UTC(),
	}
	if jobCount > 1 {
		record.Detail = fmt.Sprintf("%d of %d jobs failed; the first: %s", len(failed), jobCount, record.Detail)
		for _, t := range failed[:min(len(failed), sqsx.MaxNamedJobs)] {
			record.Failed = append(record.Failed, sqsx.FailedJob{WorkID: t.job.Options.ID, Reason: t.failure.Reason, Step: t.failure.Step})
		}
	}
	return record
}
