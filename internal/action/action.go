// Package action is the contract between the step runner and the code that defines steps.
// The runner knows no step kind, and a step kind knows nothing of Temporal or of stored records.
package action

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// MaxItems is the limit on the length of an each step's list.
const MaxItems = 10_000

// Definitions is every step that one worker can run. It is read-only.
type Definitions struct {
	Pipelines map[string]*Pipeline
	Redactor  Redactor
	Prices    Prices
	// NewPresigner returns the Scope.Presign of one attempt of the job workID. It may be nil.
	NewPresigner func(ctx context.Context, workID string) func(reference any) (string, error)
}

// Redactor replaces secrets. It is safe for concurrent use.
type Redactor interface {
	// Text is for errors and logs.
	Text(string) string
	// JSON is for outputs. Valid JSON stays valid.
	JSON([]byte) []byte
}

// Pipeline is a list of steps whose needs precede them.
type Pipeline struct {
	// DisablesPreviews is `history_previews: false`.
	DisablesPreviews bool

	Steps []*Step
	// Output is nil if the last step's output is the result.
	Output Expression
	Budget Budget
}

// Step is one step of a pipeline. An Expression that the config omits is nil.
type Step struct {
	Name  string
	Needs []string
	// Digest identifies the step's definition.
	Digest string
	Run    Action
	Undo   *Action
	Each   Expression
	// BatchSize is 0 for one item per call.
	BatchSize int
	// Parallel is how many calls of a nested step one workflow can have at once. It is 0 for any other step.
	Parallel int
	// PollUntil is set for a step with `poll`.
	PollUntil, PollFailWhen Expression
	Expect                  Expression
	// Steps is set for a block, whose own Run has only When.
	Steps       []*Step
	RepeatUntil Expression
	// Fallback has a copy of the step for each of its other alternatives.
	Fallback []*Step
	Pivot    bool
}

// Action is a step's call, or its undo.
type Action struct {
	When Expression
	// Reads covers When and Execute, and for a step's own call its poll and expect.
	Reads Reads
	// Execute is nil if this binary lacks the code, which Missing then names.
	Execute Func
	Missing string
	// FindDownstream is nil for an action that calls nothing, and so has no circuit breaker or limiter.
	FindDownstream func(context.Context, *Scope) (Downstream, error)
	// IsDownload is set if the call only reads, so that it is better repeated than kept open while it waits for memory.
	IsDownload bool
	// Model is nil for an action that consumes no tokens.
	Model *Model
	// Cache is nil without `cache_ttl`.
	Cache *Cache
	// IsBatched is set if calls may share a request, which then takes its slots through Invocation.Gate.
	IsBatched bool
	// External is set if Execute only builds Output.ExternalRequest.
	External bool
	// Wait is set if Execute only builds Output.ComputeWakeTime.
	Wait protocol.WaitKind
}

// Downstream is what a call goes to. The zero value stands for the step's own program or function.
type Downstream struct {
	// Name has the host and, for a model, its name.
	Name             string
	CredentialDigest [32]byte
}

// Expression is a compiled expression. Its errors are of type *EvalError.
type Expression interface {
	Reads() Reads
	Eval(context.Context, *Scope) (any, error)
	Bool(context.Context, *Scope) (bool, error)
}

// Func makes one call, and returns once that call has stopped. The runner does the rest: timeouts,
// heartbeats, retries, output limits, redaction and storage. An error that is neither a
// *failure.Error nor an *EvalError is retried, and its effect is unknown.
type Func func(context.Context, *Invocation) (Output, error)

// Invocation is the input of a Func.
type Invocation struct {
	Scope *Scope
	fairqueue.Class
	// Step is the step's name, with the index for an item.
	Step   string
	IsUndo bool
	// IsPoll is set for the call of a step with `poll`.
	IsPoll bool
	// Gate is nil unless the action has IsBatched.
	Gate Gate
	// Attempt counts from 1.
	Attempt int
	// Heartbeat is the attempt's heartbeat timeout.
	Heartbeat time.Duration
	// Checkpoint is the last value that an earlier attempt saved, or nil.
	Checkpoint     json.RawMessage
	SaveCheckpoint func(context.Context, json.RawMessage) error
	LoadReference  func(context.Context, protocol.Reference) (json.RawMessage, error)
}

// Output is the result of a Func. One may accompany an error, to be stored as evidence or to have its tokens counted.
type Output struct {
	JSON json.RawMessage
	// IsPending makes a poll continue without testing JSON.
	IsPending bool
	// Blob replaces JSON for a response that is neither JSON nor text.
	Blob *Blob
	// ExternalRequest replaces JSON for an External action.
	ExternalRequest *protocol.ExternalActivityRequest
	// ComputeWakeTime replaces JSON for an action that waits. It returns the end of a wait that begins at start.
	ComputeWakeTime func(start time.Time) time.Time

	Model                     string
	InputTokens, OutputTokens int64
	// IsUsageEstimated is set if the token counts were apportioned, or were not reported.
	IsUsageEstimated bool
}

// Blob is a binary response, spooled so that its upload can be retried.
type Blob struct {
	Body        io.ReaderAt
	Size        int64
	ContentType string
	// WrapReference, if set, builds the output from the reference to the stored Body.
	WrapReference func(json.RawMessage) json.RawMessage
	// Release, if set, is called when the runner has finished with Body.
	Release func()
}
