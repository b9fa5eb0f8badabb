package dlq

import (
	"context"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// Deletion is the options of a deletion of dead-letter messages.
type Deletion struct {
	Filter Filter
	// SQSIDs, unless nil, are the only messages that may be deleted, as when a user has confirmed a dry run.
	SQSIDs map[string]bool
	// Limit is the maximum number of messages to delete. Zero means all.
	Limit int
	// AssumedQueue names the queue for messages that name no source queue.
	AssumedQueue string
	// DryRun selects messages and deletes none.
	DryRun bool
	// CheckJobs returns why a message with these jobs must be kept, or nil. It is called concurrently.
	CheckJobs func(ctx context.Context, workIDs []string) error
	// Progress, which may be nil, is called with the size of each batch deleted.
	Progress func(deletedCount int)
}

// DeletionReport is the result of a Deletion.
type DeletionReport struct {
	// Deleted were deleted or, in a dry run, would have been.
	Deleted []Message
	// Unattributed match the filter, but name no source queue of the config.
	Unattributed []Message
	// Refused has the error of CheckJobs for each message that it kept.
	Refused  []error
	Coverage []Coverage
}

type deleter struct {
	Deletion

	mu     sync.Mutex
	report DeletionReport
	// selectedCount counts the messages selected, for Limit.
	selectedCount int
}

// Run deletes the messages. The report is valid after an error too.
func (options Deletion) Run(ctx context.Context, client *sqs.Client, queues []Queue) (DeletionReport, error) {
	d := &deleter{Deletion: options}
	for _, q := range queues {
		if d.isLimitReached() {
			break
		}
		coverage, err := scanQueue(ctx, client, q, maxReceivers, d.deleteBatch)
		if d.isLimitReached() {
			coverage.Partial = ""
		}
		if d.report.Coverage = append(d.report.Coverage, coverage); err != nil {
			return d.report, err
		}
	}
	return d.report, nil
}

func (d *deleter) isLimitReached() bool { return d.Limit > 0 && d.selectedCount >= d.Limit }

func (d *deleter) deleteBatch(ctx context.Context, s *scan, messages []types.Message) error {
	var (
		selected []Message
		sqsIDs   []string
	)
	for _, raw := range messages {
		if message := s.queue.assumeSource(describeMessage(raw), d.AssumedQueue); d.selectMessage(ctx, s, message, raw) {
			selected, sqsIDs = append(selected, message), append(sqsIDs, message.SQSID)
		}
	}
	if !d.DryRun {
		// A started request completes, so that the report is exact.
		if err := s.deleteMessages(context.WithoutCancel(ctx), sqsIDs); err != nil {
			return fmt.Errorf("delete from %s: %w", s.queue.Name, err)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.report.Deleted = append(d.report.Deleted, selected...); d.Progress != nil {
		d.Progress(len(selected))
	}
	if d.isLimitReached() {
		return errLimitReached
	}
	return nil
}

// selectMessage reports whether to delete a message. It records one that matches the filter and is kept.
func (d *deleter) selectMessage(ctx context.Context, s *scan, message Message, raw types.Message) bool {
	if !s.matchFilter(ctx, d.Filter, message, raw) {
		return false
	}
	var refusal error
	_, isAttributed := s.queue.findSourceOf(message)
	if isAttributed {
		refusal = d.CheckJobs(ctx, s.queue.listWorkIDs(ctx, message, raw))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case ctx.Err() != nil, d.isLimitReached():
	case !isAttributed:
		d.report.Unattributed = append(d.report.Unattributed, message)
	case refusal != nil:
		d.report.Refused = append(d.report.Refused, fmt.Errorf("kept message %s in %s: %w", message.MessageID, s.queue.Name, refusal))
	case d.SQSIDs == nil || d.SQSIDs[message.SQSID]:
		d.selectedCount++
		return true
	}
	return false
}
