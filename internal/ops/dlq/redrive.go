package dlq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/time/rate"

	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/sqsx/sqsbatch"
	"github.com/sqsflow/sqsflow/results"
)

// clockTolerance is the largest error of the scan's start time on SQS's clock.
const clockTolerance = 3 * time.Second

// Redrive is the options of a redrive.
type Redrive struct {
	Filter Filter
	// Limit is the maximum number of messages to send. Zero means all.
	Limit int
	// Rate is the maximum number of messages to send per second. Zero means no limit.
	Rate float64
	// AssumedQueue names the queue for messages that name no source queue.
	AssumedQueue string
	// DryRun selects messages and sends none.
	DryRun bool
	// Progress is called with the size of each batch sent.
	Progress func(sentCount int)
}

// Report is the result of a redrive.
type Report struct {
	// Sent were confirmed by their queues or, in a dry run, would have been sent.
	Sent []Message
	// Unattributed match the filter, but name no source queue of the config.
	Unattributed []Message
	// Canceled match the filter, but are sent only if Filter.Reason is "canceled".
	Canceled []Message
	// Oversized have no room for the record that preserves their message ID, from which a work ID can derive.
	Oversized []Message
	Coverage  []Coverage
}

type redriver struct {
	Redrive
	limiter *rate.Limiter

	mu     sync.Mutex
	report Report
	// selectedCount counts the messages selected, for Limit.
	selectedCount int
	// sentIDs has the first message IDs of the messages sent, to recognize
	// those that fail again before the scan ends.
	sentIDs map[string]bool
}

// Run sends messages back to their source queues. A message is deleted
// only after its copy is confirmed, so an interruption can repeat a message but
// not lose one. The report is valid after an error too.
func (options Redrive) Run(ctx context.Context, client *sqs.Client, queues []Queue) (Report, error) {
	r := &redriver{Redrive: options, limiter: rate.NewLimiter(rate.Inf, sqsx.MaxBatch), sentIDs: map[string]bool{}}
	workers := maxReceivers
	if r.Rate > 0 {
		// A burst of a tenth of the rate keeps the send rate even.
		r.limiter = rate.NewLimiter(rate.Limit(r.Rate), int(min(max(r.Rate/10, 1), sqsx.MaxBatch)))
		workers = int(min(max(r.Rate/50, 1), maxReceivers))
	}
	for _, q := range queues {
		if r.isLimitReached() {
			break
		}
		coverage, err := scanQueue(ctx, client, q, workers, r.redriveBatch)
		if r.isLimitReached() {
			coverage.Partial = ""
		}
		if r.report.Coverage = append(r.report.Coverage, coverage); err != nil {
			return r.report, err
		}
	}
	return r.report, nil
}

// move is a message selected for sending.
type move struct {
	message Message
	entry   types.SendMessageBatchRequestEntry
}

func (r *redriver) isLimitReached() bool { return r.Limit > 0 && r.selectedCount >= r.Limit }

func (r *redriver) redriveBatch(ctx context.Context, s *scan, messages []types.Message) error {
	moves, limitReached := r.selectMessages(ctx, s, messages)
	for source, moves := range moves {
		to, _ := s.queue.FindSource(source)
		for batch := range slices.Chunk(moves, r.limiter.Burst()) {
			if err := r.moveMessages(ctx, s, to.Queue, batch); err != nil {
				return err
			}
		}
	}
	if limitReached {
		return errLimitReached
	}
	return nil
}

// selectMessages groups the messages to send by source queue, and reports whether the limit is reached.
func (r *redriver) selectMessages(ctx context.Context, s *scan, messages []types.Message) (map[string][]move, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	moves := map[string][]move{}
	for _, raw := range messages {
		message := s.queue.assumeSource(describeMessage(raw), r.AssumedQueue)
		failedAgain := r.sentIDs[message.MessageID] && sqsx.SentAt(raw).After(s.started.Add(-clockTolerance))
		if r.isLimitReached() || !s.matchFilter(ctx, r.Filter, message, raw) || failedAgain {
			continue
		}
		source, ok := s.queue.findSourceOf(message)
		if !ok {
			r.report.Unattributed = append(r.report.Unattributed, message)
			continue
		}
		record := sqsx.DeadLetter{
			Reason: message.Reason, WorkID: message.WorkID, SourceQueue: source.Name, SourceARN: source.ARN,
			MessageID: message.MessageID, ResumeCanceled: r.Filter.Reason == results.ReasonCanceled,
		}
		if message.isCanceled() && !record.ResumeCanceled {
			r.report.Canceled = append(r.report.Canceled, message)
			continue
		}
		entry := record.BuildEntry(raw, source.Queue)
		// An unlabelled message has no first ID to preserve.
		if _, hasRecord := entry.MessageAttributes[sqsx.DeadLetterAttribute]; !hasRecord && message.Reason != ReasonUnlabelled {
			r.report.Oversized = append(r.report.Oversized, message)
			continue
		}
		r.selectedCount++
		r.sentIDs[message.MessageID] = true
		if r.DryRun {
			r.report.Sent = append(r.report.Sent, message)
		} else {
			moves[source.Name] = append(moves[source.Name], move{message, entry})
		}
	}
	return moves, r.isLimitReached()
}

func (r *redriver) moveMessages(ctx context.Context, s *scan, to sqsx.Queue, moves []move) error {
	if err := r.limiter.WaitN(ctx, len(moves)); err != nil {
		return err
	}
	// A started move completes, so that an interrupt causes no duplicate.
	ctx = context.WithoutCancel(ctx)
	entries := make([]types.SendMessageBatchRequestEntry, len(moves))
	for i, m := range moves {
		entries[i] = m.entry
	}
	sendResults := sqsbatch.Send(ctx, s.client, to.URL, entries)
	var confirmed []string
	r.mu.Lock()
	for i, result := range sendResults {
		if result.Err == nil {
			confirmed = append(confirmed, moves[i].message.SQSID)
			r.report.Sent = append(r.report.Sent, moves[i].message)
		}
	}
	r.Progress(len(confirmed))
	r.mu.Unlock()

	i, sendErr := sqsbatch.FindFirstError(sendResults)
	if sendErr != nil {
		sendErr = fmt.Errorf("send message %s to %s: %w", moves[i].message.MessageID, to.Name, sendErr)
	}
	if err := s.deleteMessages(ctx, confirmed); err != nil {
		return errors.Join(sendErr, fmt.Errorf("a message that was sent back is still in %s: %w", s.queue.Name, err))
	}
	return sendErr
}
