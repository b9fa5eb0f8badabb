package sqsflow

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/ops/signals"
	"github.com/sqsflow/sqsflow/internal/ops/submit"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// Client acts on the jobs of one deployment. It is safe for concurrent use.
type Client struct {
	cfg  *pipeline.Config
	jobs *jobs.Client
	// store is nil if cfg has no results location.
	store   *recordstore.Store
	sqs     *sqs.Client
	signals signals.Sender

	destinations sync.Map // *pipeline.Queue to submit.Destination
}

// NewClient makes no request. temporal is a client from conn.Dial, which the caller closes.
func NewClient(cfg *pipeline.Config, conn Connection, temporal client.Client) (_ *Client, err error) {
	c := &Client{cfg: cfg, sqs: conn.SQS()}
	if cfg.Results != "" {
		if c.store, err = jobs.OpenStore(conn.S3(), cfg, conn.Temporal.DataConverter); err != nil {
			return nil, err
		}
	}
	c.jobs = jobs.NewClient(temporal, conn.Temporal, cfg, c.store)
	c.signals = signals.Sender{Store: c.store, Temporal: temporal, Decoder: c.jobs.Decoder, Redactor: cfg.Redactor()}
	return c, nil
}

// Job is what Wait waits for. Submit and Rerun return one. For any other job, set WorkID alone.
type Job struct {
	WorkID string
	// RunID is set by Rerun.
	RunID string

	sent *submit.SentJob
}

// JobError reports a job that closed without completing.
type JobError struct {
	WorkID string
	// Reason is the job's dead-letter reason, such as results.ReasonRefused or ReasonCanceled.
	Reason string
	Detail string
	// Step is empty unless a step failed.
	Step string
}

func (e *JobError) Error() string {
	return (&jobs.FailedError{WorkID: e.WorkID, Reason: e.Reason, Detail: e.Detail}).Error()
}

// SubmitOptions configure Submit. The zero value works for a config with one queue of jobs.
type SubmitOptions struct {
	// Queue is the name or the URL of one of the config's queues.
	Queue string
	// Group is the message's group. The default is that of `sqsflow submit`.
	Group string
	// Attributes are the message's attributes.
	Attributes map[string]string
}

// Submit checks input as a bridge will, and sends it as JSON. Submitting it again is safe, unless
// its key reads .message.id: a completed job does not run again, and a failed one is retried.
func (c *Client) Submit(ctx context.Context, input any, options SubmitOptions) (Job, error) {
	queue, err := submit.SelectQueue(c.cfg, options.Queue)
	if errors.Is(err, submit.ErrAmbiguousQueue) {
		err = fmt.Errorf("%w with SubmitOptions.Queue; the config has %d queues", err, len(c.cfg.Queues))
	}
	if err != nil {
		return Job{}, err
	}
	if err := sqsx.CheckAttributes(options.Attributes); err != nil {
		return Job{}, fmt.Errorf("SubmitOptions.Attributes: %w", err)
	}
	opts := submit.Options{Config: c.cfg, Queue: queue, Attributes: options.Attributes, PrintNote: func(string) {}}
	if options.Group != "" {
		opts.Group = expr.NewLiteral(options.Group)
	} else if sqsx.IsFIFO(queue.Name) && c.cfg.MessageReads(queue).Group {
		return Job{}, errors.New("the config reads .message.group, so set SubmitOptions.Group")
	}
	data, err := jsonvalue.Marshal(input)
	if err != nil {
		return Job{}, fmt.Errorf("encode the input as JSON: %w", err)
	}
	destination, isKnown := c.destinations.Load(queue)
	if !isKnown {
		if destination, err = submit.FindDestination(ctx, c.sqs, queue.Name); err != nil {
			return Job{}, err
		}
		c.destinations.Store(queue, destination)
	}
	sent, err := submit.SendJob(ctx, c.sqs, destination.(submit.Destination), opts, data)
	if err != nil {
		return Job{}, err
	}
	return Job{WorkID: sent.WorkID(), sent: sent}, nil
}

// Wait waits until job closes, and returns its result or a *JobError. The job goes on if ctx
// ends, and Wait may be called again after any error. A job that has not started is waited for.
func (c *Client) Wait(ctx context.Context, job Job) (*results.Result, error) {
	switch {
	case job.RunID != "":
		return convertResult(c.jobs.WaitForRunResult(ctx, jobs.Run{WorkID: job.WorkID, RunID: job.RunID}))
	case job.sent == nil:
		return convertResult(c.jobs.WaitForResult(ctx, job.WorkID))
	}
	closed, err := job.sent.Wait(ctx, submit.Servers{SQS: c.sqs, Temporal: c.jobs, Results: c.store})
	if err != nil {
		return nil, err
	}
	if closed.Reason != "" {
		return nil, &JobError{job.WorkID, closed.Reason, closed.Detail, closed.Step}
	}
	return c.Result(ctx, job.WorkID)
}

// Result returns a completed job's result without waiting. The error is a *JobError if the job has failed, and matches
// results.ErrNotFound if it is queued, running or unknown. A workflow with no stored result has only WorkID, Output and Run.
func (c *Client) Result(ctx context.Context, workID string) (*results.Result, error) {
	return convertResult(c.jobs.FetchResult(ctx, workID))
}

func convertResult(result jobs.Result, err error) (*results.Result, error) {
	if failed, ok := errors.AsType[*jobs.FailedError](err); ok {
		return nil, &JobError{failed.WorkID, failed.Reason, failed.Detail, failed.Step}
	}
	if err != nil || result.Stored != nil {
		return result.Stored, err
	}
	return &results.Result{WorkID: result.Run.WorkID, Output: result.Output, Run: result.Run.RunID}, nil
}

// Cancel asks a running job to stop and to run its undos. It does not wait: Wait then gives a
// *JobError with results.ReasonCanceled, unless the job was past its pivot or had begun to commit.
func (c *Client) Cancel(ctx context.Context, workID string) error {
	_, err := c.jobs.Cancel(ctx, workID)
	return err
}
