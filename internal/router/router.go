// Package router connects the bridge to pipelines: it turns payloads into jobs,
// explains their failures, sends notifications and records message events.
package router

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"go.uber.org/zap"
	"golang.org/x/sync/singleflight"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/runfailure"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// Router supplies a bridge's callbacks from a config.
type Router struct {
	config  atomic.Pointer[compiledConfig]
	store   *recordstore.Store // nil if the config has no results location
	sqs     *sqs.Client
	starter Starter
	log     *zap.Logger

	notifyURLs sync.Map // queue name to URL
	notifying  singleflight.Group
}

type compiledConfig struct {
	*pipeline.Config
	redactor action.Redactor
	// plans has the pipelines with steps.
	plans map[string]protocol.Plan
}

// New returns the router for a config.
func New(cfg *pipeline.Config, store *recordstore.Store, client *sqs.Client, log *zap.Logger) *Router {
	r := &Router{store: store, sqs: client, log: log}
	r.SetConfig(cfg)
	return r
}

// SetConfig replaces the config. Its queues must be the same, in the same order.
func (r *Router) SetConfig(cfg *pipeline.Config) {
	current := &compiledConfig{Config: cfg, redactor: cfg.Redactor(), plans: map[string]protocol.Plan{}}
	for name, p := range cfg.Pipelines {
		if len(p.Steps) > 0 {
			current.plans[name] = cfg.Plan(p)
		}
	}
	r.config.Store(current)
}

// Configure returns cfg with its queues and callbacks filled in.
func (r *Router) Configure(cfg bridge.Config) bridge.Config {
	r.starter = Starter{Store: r.store, Temporal: cfg.Temporal, Decoder: workflowrun.Decoder{Namespace: cfg.Namespace, DataConverter: cfg.DataConverter}}
	if r.store != nil {
		cfg.Results = resultStore{r.store.Store, r}
	}
	cfg.Explain, cfg.BeforeSettle, cfg.Observe = r.explainFailure, r.notifyOutcome, r.recordEvent
	for i, q := range r.config.Load().Queues {
		queue := bridge.Queue{
			Name: q.Name, MaxInFlight: q.MaxInFlight, Visibility: q.Visibility, DeadLetter: q.DeadLetter,
			MaxWaiting: cmp.Or(q.MaxWaiting, bridge.NoWaiting), PauseAfter: cmp.Or(q.PauseAfter, bridge.NeverPause),
			Envelope: bridge.Envelope(q.Envelope), Body: bridge.Body(q.Body), PayloadBuckets: q.PayloadBuckets,
			Route: func(ctx context.Context, m bridge.Message, p bridge.Payload) (bridge.Job, error) {
				current := r.config.Load()
				return r.routePayload(ctx, current, current.Queues[i], m, p)
			},
			Identify: func(ctx context.Context, m bridge.Message) (workID, label string, ok bool) {
				current := r.config.Load()
				work, ok := current.IdentifyWithoutPayload(ctx, current.Queues[i], toPipelineMessage(m, nil))
				if !ok {
					return "", "", false
				}
				return work.ID, work.Pipeline.Name, true
			},
		}
		if r.store != nil && !q.Signals {
			queue.CheckPause = r.newPauseChecker(sqsx.QueueName(q.Name)).checkPause
		}
		cfg.Queues = append(cfg.Queues, queue)
	}
	return cfg
}

// hasSteps reports whether jobs with this label belong to a pipeline with steps.
func (r *Router) hasSteps(label string) bool {
	_, ok := r.config.Load().plans[label]
	return ok
}

func (r *Router) explainFailure(ctx context.Context, job bridge.Job, o bridge.Outcome) (bridge.Failure, error) {
	failure, err := runfailure.Describe(ctx, r.store, job.Options.ID, o.Status, results.Failure(*o.Failure))
	failure.Detail = r.config.Load().redactor.Text(failure.Detail)
	return bridge.Failure(failure), err
}

// resultStore is the bridge's store for the results of `workflow` pipelines.
type resultStore struct {
	*results.Store
	router *Router
}

// SaveOutput redacts the output. It skips a pipeline with steps, whose job lacks StoresResult if Identify named it.
func (s resultStore) SaveOutput(ctx context.Context, result *results.Result) error {
	if s.router.hasSteps(result.Pipeline) {
		return nil
	}
	redacted := s.router.config.Load().redactor.JSON(result.Output)
	result.Output, result.Redacted = redacted, !bytes.Equal(redacted, result.Output)
	return s.Store.SaveOutput(ctx, result)
}

var eventKinds = map[bridge.EventKind]jobstate.EventKind{
	bridge.EventRedelivered:   jobstate.EventReceive,
	bridge.EventDuplicate:     jobstate.EventReceive,
	bridge.EventLeaseLapsed:   jobstate.EventLeaseLapsed,
	bridge.EventDeleteRefused: jobstate.EventDeleteRefused,
	bridge.EventDeadLettered:  jobstate.EventDeadLetter,
}

func (r *Router) recordEvent(ctx context.Context, e bridge.Event) {
	if e.WorkID == "" || r.store == nil {
		return
	}
	event := jobstate.Event{Kind: eventKinds[e.Kind], At: e.At, Receive: toReceive(e.Message), Detail: e.Detail, Failure: (*results.Failure)(e.Failure)}
	if err := r.store.RecordEvent(ctx, e.WorkID, event); err != nil {
		r.log.Warn("could not record a message event", zap.String("work_id", e.WorkID), zap.String("kind", string(event.Kind)), zap.Error(err))
	}
}

func toReceive(m bridge.Message) *results.Receive {
	return &results.Receive{
		Queue: m.Queue, MessageID: m.ID, SQSID: m.SQSID, Count: m.ReceiveCount, Receipt: m.Receipt,
		SentAt: m.SentAt.UTC(), At: m.ReceivedAt.UTC(),
	}
}

func toPipelineMessage(m bridge.Message, event map[string]string) pipeline.Message {
	return pipeline.Message{ID: m.ID, Attributes: m.Attributes, Group: m.Group, Event: event}
}
