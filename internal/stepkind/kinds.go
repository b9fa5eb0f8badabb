// Package stepkind implements the kinds of step. Each kind_NAME.go has one kind's fields, checks,
// call and failure classes. The other files are the HTTP, S3 and process code that kinds share.
package stepkind

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

type kind struct {
	name  string
	parse func(yamlfield.Field, yamlfield.Access) Spec
}

// kinds has a line for each kind. The name is the step's field in the config.
var kinds = []kind{
	{"jq", parseJQ},
	{"http", parseHTTP},
	{"llm", parseLLM},
	{"embed", parseEmbed},
	{"exec", parseExec},
	{"s3", parseS3},
	{"activity", parseActivity},
	{"go", parseGo},
	{"sleep", parseSleep},
	{"wait_for_signal", parseWaitForSignal},
}

// ListNames returns the name of each kind.
func ListNames() []string {
	names := make([]string, len(kinds))
	for i, k := range kinds {
		names[i] = k.name
	}
	return names
}

// Parse compiles a step's kind. f.Name must be one of ListNames, and access.Usage must be set.
func Parse(f yamlfield.Field, access yamlfield.Access) Spec {
	outer := access.Usage
	access.Usage = &expr.Usage{}
	spec := kinds[slices.Index(ListNames(), f.Name)].parse(f, access)
	spec.usage = access.Usage
	outer.Add(spec.usage)
	return spec
}

// Spec is a parsed kind.
type Spec struct {
	// GoFunc is the registered function that the action needs, if any.
	GoFunc string
	// ExternalTaskQueue is set if the action only builds the request for a user's own activity.
	ExternalTaskQueue string
	// Wait is set if the action only computes the end of a wait. WaitDuration is 0 if an expression or a time gives that.
	Wait         protocol.WaitKind
	WaitDuration time.Duration
	// NoSideEffects is set if the call changes nothing at its downstream, so that `fallback` may abandon it.
	NoSideEffects bool
	// IsDownload is action.Action.IsDownload.
	IsDownload bool
	// IsBilled is set if every call costs money, so that a repeat is worse than a slower start.
	IsBilled bool
	// Model is set if the action consumes tokens.
	Model *ModelSpec
	// MaxBatchSize is above 1 if up to that many calls may share a request.
	MaxBatchSize int
	// URL is the template of the URL that the action calls, if any.
	URL *expr.Template

	execute executeFunc
	// findDownstream is nil for a kind that calls nothing itself.
	findDownstream findDownstreamFunc
	// usage covers the kind's own fields.
	usage *expr.Usage
}

// executeFunc is an action.Func with the worker's clients.
type executeFunc func(context.Context, *call) (action.Output, error)

// call is the state of one attempt.
type call struct {
	*action.Invocation
	*Clients
	policy *Policy
	usage  *expr.Usage

	// err is the first error in building the request. The methods that set it evaluate and fetch
	// nothing once it is set, so a kind checks it once, before it makes its call.
	err error
	// Evaluating a request sets the fields below, and sendRequest checks them against policy.
	isHostFromJob, hasCredentialHeader bool
	presignedURLs                      []string
	presignedObjects                   []objectRef
	// auth is nil for a step without `auth`. secrets has the tokens and signatures that the attempt has sent.
	auth    authenticator
	secrets []string
}

// Bind returns the action that executes s. Its When and Reads are left for the caller.
func (s Spec) Bind(clients *Clients, policy *Policy) action.Action {
	if s.GoFunc != "" && clients.goSteps[s.GoFunc].ExecuteJSON == nil {
		return action.Action{Missing: fmt.Sprintf("Go step %q", s.GoFunc)}
	}
	return action.Action{External: s.ExternalTaskQueue != "", Wait: s.Wait, IsBatched: s.MaxBatchSize > 1, IsDownload: s.IsDownload, Model: s.Model.bind(), FindDownstream: s.bindFindDownstream(clients, policy), Execute: func(ctx context.Context, in *action.Invocation) (action.Output, error) {
		c := &call{Invocation: in, Clients: clients, policy: policy, usage: s.usage}
		if s.usage.Presign {
			c.recordPresignedURLs()
		}
		return s.execute(ctx, c)
	}}
}
