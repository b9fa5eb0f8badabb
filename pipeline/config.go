// Package pipeline parses and validates sqsflow.yaml, and computes the identity of
// each job. It makes no network request.
//
// Users' JSON is an any as gojq takes it: nil, bool, string, []any,
// map[string]any or a number. A decoded number is a json.Number with every
// digit kept; an expression may also return int, *big.Int or float64.
package pipeline

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/redact"
	"github.com/sqsflow/sqsflow/internal/stepkind"
)

// Config is a parsed sqsflow.yaml with every default filled in. It is read-only
// and safe for concurrent use.
type Config struct {
	Results   string // s3://bucket or s3://bucket/prefix; empty when no pipeline has steps
	TaskQueue string // default "sqsflow"
	Queues    []*Queue
	Pools     map[string]Pool
	Pipelines map[string]*Pipeline
	// ResultsEncryption is the server-side encryption that each write to Results
	// requests: AES256, aws:kms, aws:kms:dsse or a KMS key's ARN. Empty means the bucket's default.
	ResultsEncryption string

	env         []redact.Variable
	readsAllEnv bool
	prices      action.Prices
	parsed      bool
}

// Validate returns an error unless c came from Parse, which fills in the defaults and compiles the expressions.
func (c *Config) Validate() error {
	if c == nil || !c.parsed {
		return errors.New("the Config was not returned by pipeline.Parse or sqsflow.Load, so it has no defaults; write it as YAML and parse that")
	}
	return nil
}

// Pool protects a downstream service.
type Pool struct {
	Concurrency int     // attempts at once in each worker; 0 means no limit
	Rate        float64 // attempts a second across all workers; 0 means no limit
	TokenRate   float64 // tokens a second across all workers; 0 means no limit
}

// Queue is a source of jobs.
type Queue struct {
	Name           string        // a name or a URL
	Pipeline       *Template     // evaluates to a pipeline's name
	Signals        bool          // the queue carries signals, and no jobs
	MaxInFlight    int           // default 1000
	MaxWaiting     int           // default 50,000; 0 means that a waiting job keeps its slot
	Visibility     time.Duration // default 60s
	DeadLetter     string        // empty means the queue's redrive target
	PauseAfter     int           // default 20; 0 means never
	Envelope       string        // auto (default), none, s3, sns or eventbridge
	Body           string        // json (default) or text
	PayloadBuckets []string      // buckets that extended-client pointers may name
}

// Pipeline says what a job is and what runs for it. It has Steps or a Workflow.
type Pipeline struct {
	Name     string
	Key      *Template
	Input    *Template // nil keeps the payload
	Output   *Template // nil gives the last step's output
	Steps    []*Step   // a step's needs precede it
	Workflow *Workflow
	Notify   string // a queue's name or URL; may be empty
	Labels   []Label

	control                      jobControl
	class                        classTemplates
	budget                       action.Budget
	allowedHosts, allowedBuckets []string
	disablesFastPath             bool
	disablesPreviews             bool
	// identityUsage covers Key, Input, class, control and Workflow.ID, and workflowUsage Labels and the other fields of Workflow.
	identityUsage, workflowUsage expr.Usage
}

// Label is one entry of a pipeline's `labels`.
type Label struct {
	Name  string
	Value *Template
}

// Step returns the step with a name such as charge or pages.facts, or nil.
func (p *Pipeline) Step(name string) *Step {
	step := &Step{Steps: p.Steps}
	for name := range strings.SplitSeq(name, ".") {
		i := slices.IndexFunc(step.Steps, func(s *Step) bool { return s.Name == name })
		if i < 0 {
			return nil
		}
		step = step.Steps[i]
	}
	return step
}

// Workflow is a user's own Temporal workflow. Its templates see .input and
// .message, and all but ID see .work_id.
type Workflow struct {
	Type             string
	TaskQueue        string
	ID               *Template // nil means the ID that the key gives
	Args             *Template // see EvalArgs
	ExecutionTimeout time.Duration
	SearchAttributes map[string]*Template
	StoresResult     bool
}

// Step is one node of a pipeline.
type Step struct {
	Name  string
	Needs []string // default: the step above
	Action
	Each     *Template // nil runs the step once
	Batch    int       // 0 gives one item at a time; otherwise .item is a list of at most this many
	Parallel int       // under each, default 16
	Poll     *Poll
	Optional bool
	Expect   *Template
	Pool     string
	Undo     *Action
	Steps    []*Step // set for a block
	Repeat   *Repeat
	Fallback []*Step // a copy of the step for each further alternative, with its own Action, Pool and Undo
	Pivot    bool
	Digest   string // 64 hex digits that hash the definition, ignoring layout and comments

	cache cacheSettings
}

func (s *Step) listActions() []*Action {
	if s.Undo == nil {
		return []*Action{&s.Action}
	}
	return []*Action{&s.Action, s.Undo}
}

// Action is one call with its policy: a step's own call, or its undo.
type Action struct {
	Kind      string        // the name of the kind's field in the config, such as "http"
	When      *Template     // nil always runs
	Timeout   time.Duration // default 10m
	Heartbeat time.Duration // default 60s; for KindActivity, none
	Retry     Retry

	spec stepkind.Spec
	// usage covers When and the kind's fields, and for a step's own action its poll and expect.
	usage *expr.Usage
}

// The values of Action.Kind that make no call from an sqsflow worker.
const (
	KindJQ       = "jq"
	KindActivity = "activity"
)

// GoFunc returns the name of the function that a `go` action calls, and "" for any other kind.
func (a *Action) GoFunc() string { return a.spec.GoFunc }

// MaxBatchSize returns how many calls of the action may share one request.
func (a *Action) MaxBatchSize() int { return max(a.spec.MaxBatchSize, 1) }

// ActivityTaskQueue returns the task queue of an `activity` action, and "" for any other kind.
func (a *Action) ActivityTaskQueue() string { return a.spec.ExternalTaskQueue }

// Retry is an action's retry policy. The delay doubles from Initial up to Max.
type Retry struct {
	Attempts      int           // default 20; on an undo 0, which retries for 24 hours
	Initial       time.Duration // default 1s
	Max           time.Duration // default 60s
	OutageTimeout time.Duration // 0 for the default: 24h, or 30s for a transient failure of an optional step
	FailUnknown   bool          // never repeat a call whose outcome is unknown
}

// Repeat runs a step or a block again until its output passes a test.
type Repeat struct {
	Until         *Template
	MaxIterations int
}

// Poll repeats a step until its output passes a test.
type Poll struct {
	Until    *Template
	FailWhen *Template     // may be nil
	Every    time.Duration // default 10s
	For      time.Duration // default 24h
}
