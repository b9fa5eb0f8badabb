package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// identifyTimeout bounds the expressions run for one message, so that a message
// cannot hang a bridge.
const identifyTimeout = 5 * time.Second

const maxDetailBytes = 1000

var errIdentifyTimeout = fmt.Errorf("evaluation exceeded %s", identifyTimeout)

// Work is one job, identified.
type Work struct {
	Pipeline *Pipeline
	ID       string
	Key      any    // as the key's expression gave it
	Input    any    // the payload, reshaped by Pipeline.Input
	Digest   string // 64 hex digits over the key and the input
	// Class has the job's Priority and Tenant.
	fairqueue.Class
	// Labels is nil if the job has none.
	Labels map[string]string
	// Singleton is nil if the pipeline has none.
	Singleton *jobstate.Singleton

	deadline time.Time
}

// The reasons why a message can never become a job.
const (
	ReasonUnknownPipeline = "unknown_pipeline"
	ReasonMissingKey      = "missing_key"
	ReasonBadInput        = "bad_input"
)

func newWorkError(reason, format string, args ...any) error {
	return fmt.Errorf("%s: %w", reason, failure.New(reason, "%s", truncate.Text(fmt.Sprintf(format, args...), maxDetailBytes)))
}

// Identify routes a payload to its pipeline, reshapes it, and computes its key, ID
// and digest. payload is any Go value, taken as its JSON. The error
// starts with one of the Reason constants and wraps a *failure.Error, or is ctx.Err() if ctx ended.
func (c *Config) Identify(ctx context.Context, q *Queue, payload any, m Message) (Work, error) {
	payload, err := jsonvalue.Normalize(payload)
	if err == nil {
		payload, err = c.convertS3Event(q, payload, m)
	}
	if err != nil {
		return Work{}, newWorkError(ReasonBadInput, "payload: %v", err)
	}
	ctx, reservation := memory.ProcessBudget().NewReservation(ctx)
	defer reservation.Release()
	bounded, cancel := context.WithTimeoutCause(ctx, identifyTimeout, errIdentifyTimeout)
	defer cancel()
	work, err := c.identifyScope(bounded, q, &Scope{Input: payload, Message: &m})
	if err != nil && ctx.Err() != nil {
		return Work{}, ctx.Err()
	}
	if err != nil && bounded.Err() != nil && reservation.TakeAwaitedBytes() > 0 {
		return Work{}, memory.ErrUnavailable // the timeout may not be the message's fault
	}
	return work, err
}

func (c *Config) identifyScope(ctx context.Context, q *Queue, scope *Scope) (Work, error) {
	p, err := c.routeMessage(ctx, q, scope)
	if err != nil {
		return Work{}, err
	}
	if p.Input != nil {
		if scope.Input, err = p.Input.Eval(ctx, scope); err != nil {
			return Work{}, newWorkError(ReasonBadInput, "input: %v", err)
		}
	}
	input, err := jsonvalue.EncodeCanonical(scope.Input)
	if err != nil {
		return Work{}, newWorkError(ReasonBadInput, "input: %v", err)
	}
	work := Work{Pipeline: p, Input: scope.Input}
	key, err := work.evalKey(ctx, scope)
	if err != nil {
		return Work{}, err
	}
	work.Digest = computeDigest(key, input)
	if work.Labels, err = p.EvalLabels(ctx, scope); err != nil {
		return Work{}, err
	}
	if err := cmp.Or(work.evalDeadline(ctx, scope), work.evalSingleton(ctx, scope), work.evalClass(ctx, scope)); err != nil {
		return Work{}, err
	}
	return work, nil
}

// IdentifyWithoutPayload returns the Pipeline, ID and Key of a message whose payload
// cannot be read. That is possible only when its routing and its ID read .message alone.
func (c *Config) IdentifyWithoutPayload(ctx context.Context, q *Queue, m Message) (Work, bool) {
	if q.Pipeline.Reads().Input {
		return Work{}, false
	}
	ctx, cancel := context.WithTimeoutCause(ctx, identifyTimeout, errIdentifyTimeout)
	defer cancel()
	scope := &Scope{Message: &m}
	p, err := c.routeMessage(ctx, q, scope)
	if err != nil || p.Key.Reads().Input || p.findIDTemplate().Reads().Input {
		return Work{}, false
	}
	work := Work{Pipeline: p}
	if _, err := work.evalKey(ctx, scope); err != nil {
		return Work{}, false
	}
	return work, true
}

func (c *Config) routeMessage(ctx context.Context, q *Queue, scope *Scope) (*Pipeline, error) {
	name, err := q.Pipeline.Text(ctx, scope)
	if err != nil {
		return nil, newWorkError(ReasonUnknownPipeline, "pipeline: %v", err)
	}
	p, ok := c.Pipelines[name]
	if !ok {
		return nil, newWorkError(ReasonUnknownPipeline, "no pipeline is named %q", truncate.Text(name, 100))
	}
	return p, nil
}

// evalKey sets the work's Key and ID, and returns the canonical key.
func (w *Work) evalKey(ctx context.Context, scope *Scope) (key []byte, err error) {
	p := w.Pipeline
	if w.Key, err = p.Key.Eval(ctx, scope); err != nil {
		if ctx.Err() != nil {
			return nil, newWorkError(ReasonBadInput, "key: %v", err)
		}
		return nil, newWorkError(ReasonMissingKey, "key: %v", err)
	}
	parts, err := splitKey(w.Key)
	if err != nil {
		return nil, newWorkError(ReasonMissingKey, "%v: %s", err, p.Key)
	}
	if key, err = jsonvalue.EncodeCanonicalKey(parts); err != nil {
		return nil, newWorkError(ReasonBadInput, "key: %v", err)
	}
	custom := p.findIDTemplate()
	if custom == nil {
		w.ID = formatWorkID(p.Name, key)
		return key, nil
	}
	if w.ID, err = custom.Text(ctx, scope); err != nil {
		return nil, newWorkError(ReasonMissingKey, "workflow.id: %v", err)
	}
	if w.ID == "" {
		return nil, newWorkError(ReasonMissingKey, "workflow.id is empty: %s", custom)
	}
	if err := yamlfield.CheckTemporalName(w.ID); err != nil {
		return nil, newWorkError(ReasonBadInput, "workflow.id cannot be used: %v", err)
	}
	return key, nil
}

func (p *Pipeline) findIDTemplate() *Template {
	if p.Workflow == nil {
		return nil
	}
	return p.Workflow.ID
}

// Routes returns, sorted by name, the pipelines that a queue's messages may reach: the one
// it names, all of them if an expression chooses, or none for a queue of signals.
func (c *Config) Routes(q *Queue) []*Pipeline {
	if q.Signals {
		return nil
	}
	names := slices.Sorted(maps.Keys(c.Pipelines))
	if name, ok := q.Pipeline.StaticText(); ok {
		names = []string{name}
	}
	routes := make([]*Pipeline, len(names))
	for i, name := range names {
		routes[i] = c.Pipelines[name]
	}
	return routes
}

// EvalArgs returns the workflow's arguments: the input if args is not set, the items
// if it evaluates to a list, and otherwise its one value.
func (w *Workflow) EvalArgs(ctx context.Context, s *Scope) ([]any, error) {
	if w.Args == nil {
		return []any{s.Input}, nil
	}
	v, err := w.Args.Eval(ctx, s)
	if err != nil {
		return nil, err
	}
	if args, ok := v.([]any); ok {
		return args, nil
	}
	return []any{v}, nil
}
