package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
	"github.com/sqsflow/sqsflow/internal/sqsx"
)

// evidence is the checker's input. None of it comes from Temporal or a
// log, and none of its times comes from an sqsflow process.
type evidence struct {
	// Jobs and Freezes are what the soak sent and injected.
	Jobs    []job
	Freezes []freeze

	Calls harness.CallLog
	// StoredAt has the write time of each response that is stored as a step's output, by the call's serial number.
	StoredAt map[int]time.Time
	// Results and DeadLetters are by job ID.
	Results     map[int]jobResult
	DeadLetters map[int][]deadLetter
	// DuplicateResults has the key of each result.json of a job that already has one.
	DuplicateResults []string
	// RefusedApprovals has the reason and detail of each valid signal that was dead-lettered.
	RefusedApprovals []string
	// QueuedCount is the number of messages left in the source queues.
	QueuedCount int
	Foreign     foreignEvidence
}

func newEvidence() evidence {
	return evidence{StoredAt: map[int]time.Time{}, Results: map[int]jobResult{}, DeadLetters: map[int][]deadLetter{}}
}

// jobResult is a job's result.json.
type jobResult struct {
	// Serials identifies the responses that the output was computed from.
	Serials []int
	At      time.Time
}

// deadLetter is a message in a dead-letter queue.
type deadLetter struct {
	Detail string
	At     time.Time
}

func collectEvidence(ctx context.Context, h *harness.Harness) evidence {
	e := newEvidence()
	e.Calls, e.QueuedCount, e.DeadLetters = h.Downstream.CallLog(), countQueuedMessages(ctx, h), readDeadLetters(ctx, h)
	e.readBucket(ctx, h)
	for _, m := range must.Get(h.Queues[signalQueue].DeadLetterQueue.ReceiveAll(ctx)) {
		var signal signalMessage
		if must.Do(json.Unmarshal([]byte(m.Body), &signal)); signal.Value.IsApproved {
			e.RefusedApprovals = append(e.RefusedApprovals, m.Reason+": "+m.Detail)
		}
	}
	return e
}

func countQueuedMessages(ctx context.Context, h *harness.Harness) (total int) {
	for _, q := range h.Queues {
		total += must.Get(q.Depth(ctx))
	}
	return total
}

func readDeadLetters(ctx context.Context, h *harness.Harness) map[int][]deadLetter {
	byJobID := map[int][]deadLetter{}
	for _, q := range h.Queues[:signalQueue] {
		for _, m := range must.Get(q.DeadLetterQueue.ReceiveAll(ctx)) {
			var j job
			if err := json.Unmarshal([]byte(m.Body), &j); err != nil {
				must.Do(fmt.Errorf("the body of a dead-letter message was changed to %q: %w", m.Body, err))
			}
			byJobID[j.ID] = append(byJobID[j.ID], deadLetter{Detail: m.Reason + ": " + m.Detail, At: sqsx.SentAt(m.Message)})
		}
	}
	return byJobID
}

// readBucket reads every outcome and result. It does not use jobstate or recordstore, so that a bug in them cannot hide itself.
func (e *evidence) readBucket(ctx context.Context, h *harness.Harness) {
	for _, o := range must.Get(h.ListJobObjects(ctx)) {
		if strings.HasSuffix(*o.Key, "/outcome.json") || strings.HasSuffix(*o.Key, "/result.json") {
			e.addRecord(*o.Key, must.Get(h.ReadObject(ctx, *o.Key)), *o.LastModified)
		}
	}
}

func (e *evidence) addRecord(key string, data []byte, at time.Time) {
	var record struct{ Key, Output json.RawMessage }
	must.Do(json.Unmarshal(data, &record))
	if strings.HasSuffix(key, "/result.json") {
		result, jobID := jobResult{At: at}, 0
		must.Do(errors.Join(json.Unmarshal(record.Key, &jobID), json.Unmarshal(record.Output, &result.Serials)))
		if _, isDuplicate := e.Results[jobID]; isDuplicate {
			e.DuplicateResults = append(e.DuplicateResults, key)
		} else {
			e.Results[jobID] = result
		}
		return
	}
	// A refused step has no output, and the output of an each step is the list of its items' outputs.
	var response responseBody
	if json.Unmarshal(record.Output, &response) != nil || response.Serial == 0 {
		return
	}
	// A block, a repeat and a cache hit store a later copy.
	if earlier, isCopy := e.StoredAt[response.Serial]; !isCopy || at.Before(earlier) {
		e.StoredAt[response.Serial] = at
	}
}
