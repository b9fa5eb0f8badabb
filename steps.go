package sqsflow

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sqsflow/sqsflow/activities"
	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/pipeline"
)

// GoStep is a function that `go` steps can name. Make one with Step.
type GoStep = stepkind.GoStep

// StepContext describes a Go step's attempt, and holds its checkpoint.
type StepContext = stepkind.StepContext

// Step names a function for use as `go: name`. The step's `with` is decoded into
// In, and Out is stored as JSON. The function must return soon after ctx ends:
// that is how an attempt stops before the next one starts.
func Step[In, Out any](name string, fn func(ctx context.Context, step *StepContext, in In) (Out, error)) GoStep {
	return stepkind.NewGoStep(name, fn)
}

// SaveCheckpoint stores up to 64 KiB of JSON for the step's later attempts. It
// is durable on return, except in a step's first attempt as a local activity, where
// it survives a failure but not a crash.
func SaveCheckpoint[T any](ctx context.Context, step *StepContext, value T) error {
	return stepkind.SaveCheckpoint(ctx, step, value)
}

// LoadCheckpoint returns the value that this attempt or an earlier one saved last.
func LoadCheckpoint[T any](step *StepContext) (value T, found bool, err error) {
	return stepkind.LoadCheckpoint[T](step)
}

// Permanent marks a Go step's error as non-retryable.
func Permanent(err error) error { return activities.Permanent(err) }

// RetryAfter requests at least this delay before a Go step's next attempt.
func RetryAfter(err error, delay time.Duration) error { return activities.RetryAfter(err, delay) }

// WithNoEffect states that a Go step's failed call changed nothing, so that it needs no undo, and allows a fallback.
func WithNoEffect(err error) error { return activities.WithNoEffect(err) }

// WithReason marks a Go step's error as non-retryable, and gives the job's failure a reason
// such as "card_declined". See [activities.WithReason] for the reasons that are valid.
func WithReason(err error, reason string) error { return activities.WithReason(err, reason) }

// IsPermanent reports whether a Go step that returns err fails with no retry. It is for tests that call the function directly.
func IsPermanent(err error) bool { return gostep.IsPermanent(err) }

// stepCompiler binds a config's steps to the clients that they share.
type stepCompiler struct{ clients *stepkind.Clients }

func newStepCompiler(awsConfig aws.Config, client *s3.Client, steps []GoStep) (*stepCompiler, error) {
	clients, err := stepkind.NewClients(client, steps)
	if err != nil {
		return nil, err
	}
	clients.AWS = awsConfig
	return &stepCompiler{clients}, nil
}

func (c *stepCompiler) compileConfig(cfg *pipeline.Config) *action.Definitions {
	return cfg.CompileSteps(c.clients)
}

func (c *stepCompiler) close() { c.clients.Close() }
