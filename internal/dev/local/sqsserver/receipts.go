package sqsserver

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
	"time"
)

// maxLeaseDuration is how long one receive can keep a message in flight, and how long its handle is valid.
const maxLeaseDuration = maxVisibilitySeconds * time.Second

var errExpiredReceipt = errInvalidParameter.withMessage("Value for parameter ReceiptHandle is invalid. Reason: The receipt handle has expired.")

// A receipt is a decoded handle. It identifies one receive of one message.
type receipt struct {
	Sequence                      uint64
	ReceiveCount, ReceivedAtNanos int64
}

func (r receipt) computeAge(now time.Time) time.Duration {
	return now.Sub(time.Unix(0, r.ReceivedAtNanos))
}

// encodeReceipt appends a checksum that includes the queue name, so that a handle is invalid on another queue.
func (q *queue) encodeReceipt(r receipt) string {
	fields, _ := binary.Append(nil, binary.BigEndian, r) // a receipt has a fixed size
	checksum := crc32.ChecksumIEEE(append([]byte(q.name), fields...))
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(fields, checksum))
}

func (q *queue) decodeReceipt(handle string) (r receipt, err error) {
	if handle == "" {
		return r, newMissingParameterError("ReceiptHandle")
	}
	err = binary.Read(base64.NewDecoder(base64.StdEncoding, strings.NewReader(handle)), binary.BigEndian, &r)
	if err != nil || q.encodeReceipt(r) != handle {
		return r, errInvalidReceipt
	}
	return r, nil
}

// findByReceipt returns the message if r is still valid for it. A Standard receipt
// is valid until the next receive, and a FIFO receipt while the message is in flight.
func (q *queue) findByReceipt(r receipt) *message {
	m := q.messages[r.Sequence]
	if m == nil || int64(m.ReceiveCount) != r.ReceiveCount || q.isFIFO() && m.Status != inFlight {
		return nil
	}
	return m
}

type receiptInput struct {
	ReceiptHandle     string
	VisibilityTimeout int // optional in a batch entry, where SDKs omit a zero
}

func (q *queue) deleteBatchEntry(req request, in receiptInput) (emptyOutput, error) {
	out, err := q.deleteMessage(req, in)
	if errors.Is(err, errExpiredReceipt) {
		err = errInvalidReceipt.withMessage("The receipt handle has expired.")
	}
	return out, err
}

// deleteMessage succeeds and deletes nothing for a superseded Standard receipt.
func (q *queue) deleteMessage(req request, in receiptInput) (out emptyOutput, err error) {
	r, err := q.decodeReceipt(in.ReceiptHandle)
	if err != nil {
		return out, err
	}
	m := q.findByReceipt(r)
	if m == nil && q.isFIFO() || r.computeAge(req.now) > maxLeaseDuration {
		return out, errExpiredReceipt
	}
	if m != nil {
		q.removeMessage(m)
		q.totals.Deleted++
		q.injectRedelivery(m, req.now)
		if q.server.onDelete != nil {
			q.server.onDelete(m.ID)
		}
	}
	return out, nil
}

func (q *queue) changeVisibility(req request, in receiptInput) (out emptyOutput, err error) {
	r, err := q.decodeReceipt(in.ReceiptHandle)
	if err := cmp.Or(err, validateRange(attrVisibility, in.VisibilityTimeout, 0, maxVisibilitySeconds)); err != nil {
		return out, err
	}
	m, timeout := q.findByReceipt(r), secondsToDuration(in.VisibilityTimeout)
	if m == nil {
		return out, newInvalidParameterError("ReceiptHandle", in.ReceiptHandle, "Message does not exist or is not available for visibility timeout change")
	}
	if r.computeAge(req.now)+timeout > maxLeaseDuration {
		return out, newInvalidParameterError(attrVisibility, in.VisibilityTimeout, "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]")
	}
	m.visibilityChangeCount++
	q.setVisibility(m, req.now, timeout)
	return out, nil
}
