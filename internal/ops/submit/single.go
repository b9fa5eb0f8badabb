package submit

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/time/rate"

	"github.com/sqsflow/sqsflow/internal/ops/jobfile"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/retry"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/sqsx/sqsbatch"
)

// Destination is a queue that has been looked up. It may be kept for any number of sends.
type Destination struct {
	queue sqsx.Queue
	// skew is how far SQS's clock is ahead.
	skew time.Duration
}

// FindDestination looks up the queue with a name or URL.
func FindDestination(ctx context.Context, client *sqs.Client, name string) (d Destination, err error) {
	if d.queue, err = sqsx.DescribeQueue(ctx, client, name); err == nil {
		d.skew, err = sqsbatch.MeasureClockSkew(ctx, client, d.queue.URL)
	}
	return d, err
}

// SentJob is the job of a message that SendJob has sent.
type SentJob struct {
	// submission has one row, and no spool.
	submission *Submission
}

// SendJob validates one job as Read does, and sends it. It uses no temporary file.
func SendJob(ctx context.Context, client *sqs.Client, to Destination, opts Options, input json.RawMessage) (*SentJob, error) {
	s := &Submission{opts: opts, jobs: map[string]*job{}, queue: to.queue}
	r, body, err := s.validateRow(ctx, jobfile.Row{Line: 1, JSON: input})
	if err != nil {
		return nil, err
	}
	if len(r.jobs) != 1 {
		return nil, fmt.Errorf("the input is an event with %d jobs; submit each on its own", len(r.jobs))
	}
	entry := s.buildEntry(r, body)
	if to.queue.FIFO {
		entry.MessageDeduplicationId = new(rand.Text()) // see sender.nonce
	}
	sentAt := time.Now().Add(to.skew).UnixNano()
	sent := sqsbatch.Send(ctx, client, to.queue.URL, []types.SendMessageBatchRequestEntry{entry})[0]
	if sent.Err != nil {
		return nil, fmt.Errorf("send to %s: %w", to.queue.Name, sent.Err)
	}
	if opts.Config.MessageReads(opts.Queue).ID {
		clear(s.jobs)
		if r.jobs, _, err = s.identifyJobs(context.WithoutCancel(ctx), r, body, sent.MessageID); err != nil {
			return nil, fmt.Errorf("the job was sent, but its work ID could not be computed: %w", err)
		}
	}
	r.message, r.jobs[0].sentAt = hashMessageID(sent.MessageID), sentAt
	s.rows = []row{r}
	return &SentJob{s}, nil
}

// WorkID returns the job's ID.
func (j *SentJob) WorkID() string { return j.submission.rows[0].jobs[0].id }

// Wait returns what becomes of the message, as Submission.Wait does. The failure of a run before the send is not its result.
func (j *SentJob) Wait(ctx context.Context, servers Servers) (jobs.RunResult, error) {
	r := j.submission.rows[0]
	w := &waiter{
		Submission: j.submission, Servers: servers, limiter: rate.NewLimiter(rate.Inf, 0), sentMessages: map[messageHash]bool{r.message: true},
		summary: Summary{Edited: map[EditedStep]int{}}, depthCheckedAt: time.Now(), warnedIdle: true,
	}
	for pollCount := 1; ; pollCount++ {
		fetch := w.pollJobResult
		if time.Since(w.depthCheckedAt) >= depthCheckInterval && w.isQueueDrained(ctx) {
			fetch = w.fetchFinalResult
		}
		if result, err := fetch(ctx, r.jobs[0]); err != nil {
			return jobs.RunResult{}, err
		} else if result != nil {
			return *result, nil
		}
		select {
		case <-ctx.Done():
			return jobs.RunResult{}, ctx.Err()
		case <-time.After(retry.ComputeDelay(pollCount, initialPollInterval, maxPollInterval)):
		}
	}
}
