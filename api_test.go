package sqsflow_test

import (
	"context"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/spf13/cobra"
	"go.temporal.io/sdk/client"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// This file stops compiling when a documented name is removed, or a documented function's signature changes.

// Package sqsflow.
var (
	_ func(string) (*pipeline.Config, error)                                                                                 = sqsflow.Load
	_ func(context.Context) (sqsflow.Connection, error)                                                                      = sqsflow.FromEnv
	_ func(string) (sqsflow.Connection, error)                                                                               = sqsflow.FromEnvFile
	_ func(*pipeline.Config, sqsflow.Connection, sqsflow.Options) (*sqsflow.Service, error)                                  = sqsflow.New
	_ func(context.Context, *pipeline.Config, sqsflow.Connection, client.Client, string, string) (client.WorkflowRun, error) = sqsflow.Rerun

	_ func(sqsflow.Connection) *s3.Client             = sqsflow.Connection.S3
	_ func(sqsflow.Connection, string, string) string = sqsflow.Connection.RunURL
	_ func(*sqsflow.Service, context.Context) error   = (*sqsflow.Service).Run
	_ func(*sqsflow.Service) error                    = (*sqsflow.Service).Ready
	_ func(*sqsflow.Service, *pipeline.Config) error  = (*sqsflow.Service).Reload

	_ func(string, func(context.Context, *sqsflow.StepContext, int) (string, error)) sqsflow.GoStep = sqsflow.Step[int, string]
	_ func(context.Context, *sqsflow.StepContext, int) error                                        = sqsflow.SaveCheckpoint[int]
	_ func(*sqsflow.StepContext) (int, bool, error)                                                 = sqsflow.LoadCheckpoint[int]
	_ func(error) error                                                                             = sqsflow.Permanent
	_ func(error, time.Duration) error                                                              = sqsflow.RetryAfter

	_ func(*pipeline.Config, sqsflow.Connection, client.Client) (*sqsflow.Client, error)        = sqsflow.NewClient
	_ func(*sqsflow.Client, context.Context, any, sqsflow.SubmitOptions) (sqsflow.Job, error)   = (*sqsflow.Client).Submit
	_ func(*sqsflow.Client, context.Context, sqsflow.Job) (*results.Result, error)              = (*sqsflow.Client).Wait
	_ func(*sqsflow.Client, context.Context, string) (*results.Result, error)                   = (*sqsflow.Client).Result
	_ func(*sqsflow.Client, context.Context, string, string, any) (sqsflow.SignalResult, error) = (*sqsflow.Client).Signal
	_ func(*sqsflow.Client, context.Context, string) error                                      = (*sqsflow.Client).Cancel
	_ func(*sqsflow.Client, context.Context, string, sqsflow.RerunOptions) (sqsflow.Job, error) = (*sqsflow.Client).Rerun
	_ func(error) error                                                                         = sqsflow.WithNoEffect
	_ func(error, string) error                                                                 = sqsflow.WithReason
	_ func(error) bool                                                                          = sqsflow.IsPermanent

	_ error = sqsflow.ErrRestartNeeded
	_       = []sqsflow.Role{sqsflow.All, sqsflow.BridgeOnly, sqsflow.WorkerOnly}
	_       = func(c sqsflow.Connection, o sqsflow.Options, s *sqsflow.StepContext) []any {
		return []any{
			c.AWS, c.Temporal, c.UIURL,
			o.Steps, o.Only, o.Pools, o.Grace, o.Worker, o.ConfigureStart, o.Logger, o.Meter, o.Tracer,
			s.WorkID, s.Attempt, s.IdempotencyKey, s.UndoingKey,
		}
	}
)

// Package cli.
var (
	_ func(cli.Options)                                                                 = cli.Main
	_ func(string, ...any) error                                                        = cli.Usagef
	_ func(cli.Options, context.Context, []string, io.Reader, io.Writer, io.Writer) int = cli.Options.Run
	_ func(*cli.App) (*pipeline.Config, error)                                          = (*cli.App).Config
	_ func(*cli.App) *zap.Logger                                                        = (*cli.App).Logger
	_ func(*cli.App, context.Context) (sqsflow.Connection, error)                       = (*cli.App).Connection

	_ = cli.Options{Steps: []sqsflow.GoStep{}, Commands: []func(*cli.App) *cobra.Command{}, ConfigureClient: nil, ConfigureService: nil}
	_ = func(app *cli.App) io.Writer { return app.Stdout }
)

// Package bridge.
var (
	_ func(bridge.Config) (*bridge.Bridge, error) = bridge.New
	_ func(*bridge.Bridge, context.Context) error = (*bridge.Bridge).Run
	_ func() *bridge.Hints                        = bridge.NewHints

	_ = []any{(*bridge.Hints).Interceptor, bridge.Reject, bridge.Message{}, bridge.Failure{}, bridge.Event{}}
	_ = func(c bridge.Config, q bridge.Queue, j bridge.Job, p bridge.Payload, o bridge.Outcome) []any {
		return []any{
			c.SQS, c.Temporal, c.Namespace, c.DataConverter, c.Queues, c.Hints, c.Explain, c.BeforeSettle, c.Observe, c.Drained, c.Tracer,
			q.Name, q.Route, q.Identify, q.DeadLetter, q.PauseAfter,
			j.Options, j.Workflow, j.Args, j.Digest, j.Prepare, j.Label,
			p.JSON, o.Status, o.Result,
		}
	}
)

// Package pipeline.
var (
	_ func(string, []byte) (*pipeline.Config, error) = pipeline.Parse

	_ = []any{(*pipeline.Config).Identify, pipeline.NewTemplate, (*pipeline.Template).URL, pipeline.Queue{}, pipeline.Message{}}
	_ = func(c *pipeline.Config, p *pipeline.Pipeline, s *pipeline.Step, w *pipeline.Work, scope pipeline.Scope) []any {
		return []any{c.Results, c.Queues, c.Pipelines, p.Steps, s.Name, s.Undo, w.ID, scope.Input}
	}
)

// Package results.
var (
	_ func(*s3.Client, string) (*results.Store, error)                       = results.Open
	_ func(*results.Store, context.Context, string) (*results.Result, error) = (*results.Store).Result
	_ func(*results.Store, string) string                                    = (*results.Store).ResultURL

	_ error = results.ErrNotFound
	_       = results.Result{Format: results.Format, Steps: map[string]results.Summary{}, Receive: &results.Receive{}}
)
