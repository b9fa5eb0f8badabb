package sqsserver

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

type receiveInput struct {
	MaxMessages       *int     `json:"MaxNumberOfMessages"`
	Visibility        *int     `json:"VisibilityTimeout"`
	Wait              *int     `json:"WaitTimeSeconds"`
	AttemptID         *string  `json:"ReceiveRequestAttemptId"`
	LegacySystemNames []string `json:"AttributeNames"`
	SystemNames       []string `json:"MessageSystemAttributeNames"`
	AttributeNames    []string `json:"MessageAttributeNames"`
}

type receiveOutput struct {
	Messages []receivedMessage `json:",omitempty"`
}

type receivedMessage struct {
	ID               string `json:"MessageId"`
	ReceiptHandle    string
	Body             string
	BodyMD5          string            `json:"MD5OfBody"`
	SystemAttributes map[string]string `json:"Attributes,omitempty"`
	Attributes       messageAttributes `json:"MessageAttributes,omitempty"`
	AttributesMD5    string            `json:"MD5OfMessageAttributes,omitempty"`
}

// A delivery is the state of a message after a receive attempt.
type delivery struct {
	sequence                            uint64
	receiveCount, visibilityChangeCount int
}

// A receiveRequest is one ReceiveMessage call, with the queue's defaults filled in.
type receiveRequest struct {
	maxMessages int
	visibility  time.Duration
	attemptID   string
	startedAt   time.Time
	deadline    time.Time
}

func (q *queue) newReceiveRequest(now time.Time, in receiveInput) (receiveRequest, error) {
	visibility, wait := valueOr(in.Visibility, q.intAttribute(attrVisibility)), valueOr(in.Wait, q.intAttribute(attrWait))
	receive := receiveRequest{
		maxMessages: valueOr(in.MaxMessages, 1), visibility: secondsToDuration(visibility),
		startedAt: now, deadline: now.Add(secondsToDuration(wait)),
	}
	if q.isFIFO() {
		receive.attemptID = valueOr(in.AttemptID, "")
	}
	return receive, cmp.Or(
		validateRange("MaxNumberOfMessages", receive.maxMessages, 1, maxBatchSize),
		validateRange(attrVisibility, visibility, 0, maxVisibilitySeconds),
		validateRange("WaitTimeSeconds", wait, 0, maxWaitSeconds),
		validateToken("ReceiveRequestAttemptId", in.AttemptID),
	)
}

func (q *queue) receiveMessage(req request, in receiveInput) (out receiveOutput, err error) {
	receive, err := q.newReceiveRequest(req.now, in)
	if err != nil {
		return out, err
	}
	if !q.isFIFO() && receive.deadline.Equal(req.now) && q.depth[inFlight] >= maxInFlight {
		return out, errOverLimit
	}
	leased := q.leaseMessages(receive, req.now)
	for len(leased) == 0 && req.now.Before(receive.deadline) {
		if err := q.waitForWakeup(req, receive.deadline); err != nil {
			return out, err
		}
		req.now = time.Now()
		q.applyTimeouts(req.now)
		leased = q.leaseMessages(receive, req.now)
	}
	systemNames := slices.Concat(in.LegacySystemNames, in.SystemNames)
	for _, m := range leased {
		attrs := m.Attributes.filterByName(in.AttributeNames)
		handle := q.encodeReceipt(receipt{m.Sequence, int64(m.ReceiveCount), m.ReceivedAt.UnixNano()})
		out.Messages = append(out.Messages, receivedMessage{
			ID: m.ID, ReceiptHandle: handle, Body: m.Body, BodyMD5: m.BodyMD5,
			SystemAttributes: selectAttributes(q.buildSystemAttributes(m), systemNames), Attributes: attrs, AttributesMD5: attrs.md5(),
		})
	}
	return out, nil
}

// waitForWakeup releases the server's lock until wakeWaiter selects this poll or the deadline passes.
func (q *queue) waitForWakeup(req request, deadline time.Time) error {
	wake := make(chan struct{})
	waiter := q.waiters.PushBack(wake)
	q.wakeWaiter()

	var err error
	q.server.mu.Unlock()
	select {
	case <-wake:
	case <-time.After(time.Until(deadline)):
	case <-req.ctx.Done():
	case <-q.server.lifetime.Done():
		err = errUnavailable
	}
	q.server.mu.Lock()
	q.waiters.Remove(waiter)
	if q.isDeleted() {
		return errNoQueue
	}
	return cmp.Or(err, req.ctx.Err())
}

// leaseMessages puts messages in flight. From a FIFO group it leases the visible prefix.
func (q *queue) leaseMessages(receive receiveRequest, now time.Time) []*message {
	if replayed := q.replayAttempt(receive, now); replayed != nil {
		return replayed
	}
	var leased []*message
	var next *message // in the FIFO group of the last message
	for len(leased) < receive.maxMessages {
		m := next
		if m == nil || m.Status != visible {
			if m = q.selectMessage(); m == nil {
				break
			}
		}
		next = m.next
		if target := q.server.queues[q.Redrive.Target]; target != nil && m.ReceiveCount >= q.Redrive.MaxReceives {
			q.moveToDeadLetterQueue(m, target, now)
		} else {
			// In flight even if the timeout is zero, so that this loop does not lease it twice.
			q.setStatus(m, inFlight, now)
			leased = append(leased, m)
		}
	}
	var deliveries []delivery
	for _, m := range leased {
		if m.ReceiveCount++; m.ReceiveCount == 1 {
			m.FirstReceivedAt = now
		}
		m.ReceivedAt = receive.startedAt
		q.setVisibility(m, now, q.selectVisibility(receive.visibility))
		deliveries = append(deliveries, delivery{m.Sequence, m.ReceiveCount, m.visibilityChangeCount})
	}
	q.totals.Received += len(leased)
	if receive.attemptID != "" && len(leased) > 0 {
		q.receiveAttempts.put(receive.attemptID, deliveries, now)
	}
	return leased
}

// replayAttempt returns the messages of an earlier receive with the same attempt ID, and
// restarts their visibility timeouts. It returns nil if any of them has changed since.
func (q *queue) replayAttempt(receive receiveRequest, now time.Time) (replayed []*message) {
	for _, d := range q.receiveAttempts.values[receive.attemptID] {
		m := q.messages[d.sequence]
		if m == nil || d != (delivery{m.Sequence, m.ReceiveCount, m.visibilityChangeCount}) {
			return nil
		}
		replayed = append(replayed, m)
	}
	for _, m := range replayed {
		q.setVisibility(m, now, receive.visibility)
	}
	return replayed
}

func (q *queue) moveToDeadLetterQueue(m *message, target *queue, now time.Time) {
	moved := &message{content: m.content, lease: m.lease}
	moved.Sequence, moved.SourceARN = q.server.nextSequence(now), arnPrefix+q.name
	if q.isFIFO() {
		moved.DedupID, moved.SentAt = m.ID, now
	}
	// The copy is journalled first, so that no crash loses the message.
	target.insertMessage(moved)
	q.server.journal.Append(target.saveMessage(moved)...)
	target.wakeWaiter()
	q.removeMessage(m)
	q.totals.Redriven++
}

func (q *queue) buildSystemAttributes(m *message) map[string]string {
	attrs := map[string]string{
		"SenderId":                         Account,
		"SentTimestamp":                    strconv.FormatInt(m.SentAt.UnixMilli(), 10),
		"ApproximateFirstReceiveTimestamp": strconv.FormatInt(m.FirstReceivedAt.UnixMilli(), 10),
		"ApproximateReceiveCount":          strconv.Itoa(m.ReceiveCount),
		"MessageGroupId":                   m.GroupID,
		"DeadLetterQueueSourceArn":         m.SourceARN,
		traceHeader:                        m.TraceHeader,
	}
	if q.isFIFO() {
		attrs["MessageDeduplicationId"], attrs["SequenceNumber"] = m.DedupID, formatSequenceNumber(m.Sequence)
	}
	return attrs
}
