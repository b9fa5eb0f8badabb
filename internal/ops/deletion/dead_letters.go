package deletion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/ops/dlq"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

const (
	// rescanTimeout outlasts both the leases of a scan that was killed and the lag of SQS's count.
	rescanTimeout = 75 * time.Second
	// lookupTimeout bounds the queue lookups, for which the SDK has no timeout.
	lookupTimeout = time.Minute
)

// NewMessageCheck returns the dlq.Deletion.CheckJobs that keeps a message whose job has a pending undo. If
// selected is not empty, it also keeps a message that carries another job, unless that one has completed.
func (d Deleter) NewMessageCheck(selected map[string]bool) func(context.Context, []string) error {
	return func(ctx context.Context, workIDs []string) error {
		for _, workID := range workIDs {
			state, err := d.loadJobState(ctx, workID)
			if err != nil {
				return err
			}
			if len(selected) > 0 && !selected[workID] && !state.HasResult {
				return fmt.Errorf("it also carries %s, which has not completed; redrive the message, or name all of its jobs in `sqsflow dlq delete`", workID)
			}
			if len(state.UncommittedEffects()) == 0 {
				continue
			}
			latest, err := d.Jobs.DescribeOwnRun(ctx, workID)
			if err != nil && !errors.Is(err, jobs.ErrNotFound) {
				return err
			}
			if err := checkUndos(state, latest); err != nil {
				return err
			}
		}
		return nil
	}
}

// deleteDeadLetters deletes the jobs' messages. remainder says why some may be left, and is nil if none can be.
func (d Deleter) deleteDeadLetters(ctx context.Context, accepted []*Job, report *Report) (remainder, err error) {
	selected := map[string]bool{}
	for _, job := range accepted {
		selected[job.WorkID] = true
	}
	deletion := dlq.Deletion{Filter: dlq.Filter{WorkIDs: selected}, DryRun: d.DryRun, CheckJobs: d.NewMessageCheck(selected)}
	for scanCount, start := 1, time.Now(); ; scanCount++ {
		lookupCtx, cancel := context.WithTimeout(ctx, lookupTimeout)
		queues, err := dlq.FindQueues(lookupCtx, d.SQS, d.Config)
		cancel()
		if err != nil {
			return nil, err
		}
		scanned, err := deletion.Run(ctx, d.SQS, queues)
		report.DeadLetterCount, report.Coverage = report.DeadLetterCount+len(scanned.Deleted), append(report.Coverage[:0], scanned.Coverage...)
		isTransient := slices.ContainsFunc(scanned.Coverage, func(c dlq.Coverage) bool { return c.IsTransient })
		if err != nil || !isTransient || d.DryRun || time.Since(start) > rescanTimeout {
			return describeRemainder(scanned), err
		}
		if scanCount == 1 {
			d.PrintNote(fmt.Sprintf("some dead-letter messages are hidden, as after a command that was killed; scanning again for up to %s", rescanTimeout))
		}
	}
}

func describeRemainder(scanned dlq.DeletionReport) error {
	errs := scanned.Refused
	for _, message := range scanned.Unattributed {
		if message.SourceQueue == "" {
			errs = append(errs, fmt.Errorf("kept message %s, which names no source queue; delete it with `sqsflow dlq delete ID --assume-queue NAME`", message.MessageID))
		}
	}
	for _, c := range scanned.Coverage {
		if c.Partial != "" {
			errs = append(errs, fmt.Errorf("messages may remain in %s, of which %d of about %d were scanned: %s", c.Queue, c.Seen, c.Depth, c.Partial))
		}
	}
	return errors.Join(errs...)
}
