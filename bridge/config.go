package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/sqsx"
)

// Defaults for the settings of the same names.
const (
	DefaultMaxInFlight = 1000
	DefaultMaxWaiting  = 50_000
	DefaultVisibility  = 60 * time.Second
	DefaultPauseAfter  = 20
	DefaultGrace       = 25 * time.Second
)

// NeverPause, as a queue's PauseAfter, disables its circuit breaker.
const NeverPause = -1

// NoWaiting, as a queue's MaxWaiting, makes every held message keep its slot.
const NoWaiting = -1

// SQS is the part of *sqs.Client that a bridge uses.
type SQS interface {
	GetQueueUrl(context.Context, *sqs.GetQueueUrlInput, ...func(*sqs.Options)) (*sqs.GetQueueUrlOutput, error)
	GetQueueAttributes(context.Context, *sqs.GetQueueAttributesInput, ...func(*sqs.Options)) (*sqs.GetQueueAttributesOutput, error)
	ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error)
	SendMessage(context.Context, *sqs.SendMessageInput, ...func(*sqs.Options)) (*sqs.SendMessageOutput, error)
	DeleteMessageBatch(context.Context, *sqs.DeleteMessageBatchInput, ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error)
	ChangeMessageVisibilityBatch(context.Context, *sqs.ChangeMessageVisibilityBatchInput, ...func(*sqs.Options)) (*sqs.ChangeMessageVisibilityBatchOutput, error)
}

// S3 is the part of *s3.Client that reads the payloads of extended-client pointers.
type S3 interface {
	GetObject(context.Context, *s3.GetObjectInput, ...func(*s3.Options)) (*s3.GetObjectOutput, error)
}

// Config configures a bridge. SQS, Temporal and Queues are required. Callbacks
// may be called concurrently. A panic in one is logged and treated as an error,
// and the third panic for one message dead-letters it.
type Config struct {
	SQS SQS
	// S3 is needed by queues that have PayloadBuckets.
	S3       S3
	Temporal client.Client
	// Namespace is the Temporal client's namespace. The default is "default".
	Namespace string
	// DataConverter and FailureConverter are the Temporal client's, if it does not
	// use the defaults. The bridge decodes memos, results and failures with them.
	DataConverter    converter.DataConverter
	FailureConverter converter.FailureConverter
	Queues           []Queue
	// Results, if set, stores each completed workflow's output before its message
	// is deleted. A job with a stored result is not run again, even after its
	// history has expired.
	Results ResultStore
	// Hints lets the bridge settle a job that a worker in this process
	// completed, without a request to Temporal.
	Hints *Hints

	// Logger, Meter and Tracer default to none.
	Logger *zap.Logger
	Meter  metric.MeterProvider
	Tracer trace.TracerProvider

	// Grace is the longest that Run waits for Drained. The default is 25s.
	Grace time.Duration
	// Drained is closed by the caller once this process's workers have stopped.
	// Until then a stopping bridge keeps settling jobs that close. If it is nil,
	// the bridge does not wait.
	Drained <-chan struct{}

	// Explain returns why a run failed. The Outcome's Failure holds the default,
	// which is derived from the status and the cause. It is retried after an error.
	Explain func(context.Context, Job, Outcome) (Failure, error)
	// BeforeSettle runs for each closed job before its message is settled. It is
	// retried until it returns nil, and runs again for a redelivery.
	BeforeSettle func(context.Context, Message, Job, Outcome) error
	// Observe receives each Event. It may do I/O: it runs asynchronously, with a
	// timeout, and Run waits for it before returning.
	Observe func(context.Context, Event)
}

// Queue is one queue to consume. Name and Route are required.
type Queue struct {
	// Name is the queue's name or URL.
	Name string
	// Route returns the workflow for a payload. It must return the same ID for
	// every delivery of the same work. An error from Reject dead-letters the
	// message, and one from Release returns it to the queue; see also ErrHandled.
	// After any other error, Route is retried.
	Route func(context.Context, Message, Payload) (Job, error)
	// Identify returns a message's work ID without its payload. It is called when
	// the object of an extended-client pointer is missing: if that workflow has
	// completed, the message is deleted and not dead-lettered. label is the one
	// that Route would return. Hooks then get a Job with no other field from Route.
	Identify func(context.Context, Message) (workID, label string, ok bool)
	// MaxInFlight is the number of slots for held messages. The default is 1000.
	MaxInFlight int
	// MaxWaiting is the maximum number of further held messages, whose workflows wait for
	// a timer, a signal or an open circuit. The default is 50,000; see also NoWaiting.
	MaxWaiting int
	// Visibility is the length of a lease, in whole seconds. The default is 60s.
	Visibility time.Duration
	// DeadLetter is the dead-letter queue's name or URL. The default is the
	// target of the queue's redrive policy.
	DeadLetter string
	// PauseAfter is the number of consecutive systemic failures, of jobs with one
	// Label, that pause the queue. The default is 20; see also NeverPause.
	PauseAfter int
	// CheckPause, if set, reports whether an operator has paused the queue. It is called before the first receive and
	// then every 3s, and the bridge stops receiving within 10s. After an error the previous result applies.
	// failingLabels has the labels for which PauseAfter has paused the queue, so that they can be shown to that operator.
	CheckPause func(ctx context.Context, failingLabels []string) (bool, error)
	// Envelope defaults to EnvelopeAuto, and Body to BodyJSON.
	Envelope Envelope
	Body     Body
	// PayloadBuckets are the buckets that extended-client pointers may name.
	PayloadBuckets []string
}

func (c Config) withDefaults() Config {
	c.Namespace = cmp.Or(c.Namespace, client.DefaultNamespace)
	c.Grace = cmp.Or(c.Grace, DefaultGrace)
	if c.Logger == nil {
		c.Logger = zap.NewNop()
	}
	if c.Tracer == nil {
		c.Tracer = tracenoop.NewTracerProvider()
	}
	c.Queues = slices.Clone(c.Queues)
	for i := range c.Queues {
		q := &c.Queues[i]
		q.MaxInFlight = cmp.Or(q.MaxInFlight, DefaultMaxInFlight)
		q.MaxWaiting = cmp.Or(q.MaxWaiting, DefaultMaxWaiting)
		q.Visibility = cmp.Or(q.Visibility, DefaultVisibility)
		q.PauseAfter = cmp.Or(q.PauseAfter, DefaultPauseAfter)
		q.Envelope = cmp.Or(q.Envelope, EnvelopeAuto)
		q.Body = cmp.Or(q.Body, BodyJSON)
	}
	return c
}

func (c Config) validate() error {
	switch {
	case c.SQS == nil:
		return errors.New("Config.SQS is nil: an SQS client is required")
	case c.Temporal == nil:
		return errors.New("Config.Temporal is nil: a Temporal client is required")
	case len(c.Queues) == 0:
		return errors.New("Config.Queues is empty")
	case c.Grace < 0:
		return fmt.Errorf("Config.Grace must not be negative, got %s", c.Grace)
	}
	seen := map[string]bool{}
	for _, q := range c.Queues {
		if err := q.validate(); err != nil {
			return fmt.Errorf("queue %q: %w", q.Name, err)
		}
		if len(q.PayloadBuckets) > 0 && c.S3 == nil {
			return fmt.Errorf("queue %q: Queue.PayloadBuckets needs an S3 client in Config.S3", q.Name)
		}
		if seen[q.Name] {
			return fmt.Errorf("queue %q is listed twice", q.Name)
		}
		seen[q.Name] = true
	}
	return nil
}

func (q Queue) validate() error {
	switch {
	case q.Name == "":
		return errors.New("Queue.Name is empty")
	case q.Route == nil:
		return errors.New("Queue.Route is nil")
	case q.MaxInFlight < 0:
		return fmt.Errorf("Queue.MaxInFlight must be positive, got %d", q.MaxInFlight)
	case q.MaxWaiting < NoWaiting:
		return fmt.Errorf("Queue.MaxWaiting must be positive or NoWaiting, got %d", q.MaxWaiting)
	case q.Visibility < time.Second || q.Visibility > sqsx.MaxVisibility || q.Visibility%time.Second != 0:
		return fmt.Errorf("Queue.Visibility must be a whole number of seconds from 1s to 12h, got %s", q.Visibility)
	case q.PauseAfter < NeverPause:
		return fmt.Errorf("Queue.PauseAfter must be positive or NeverPause, got %d", q.PauseAfter)
	case !slices.Contains(envelopes, q.Envelope):
		return fmt.Errorf("Queue.Envelope must be one of %v, got %q", envelopes, q.Envelope)
	case q.Body != BodyJSON && q.Body != BodyText:
		return fmt.Errorf("Queue.Body must be %s or %s, got %q", BodyJSON, BodyText, q.Body)
	}
	return nil
}
