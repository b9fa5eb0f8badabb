package stepkind

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
)

// findDownstreamFunc evaluates the fields that say what a call goes to. An error is left in the call.
type findDownstreamFunc func(context.Context, *call) action.Downstream

// findOwnDownstream is for a kind whose every step is a downstream of its own.
func findOwnDownstream(context.Context, *call) action.Downstream { return action.Downstream{} }

func (spec *httpSpec) findDownstream(ctx context.Context, c *call) action.Downstream {
	if target := spec.fixedDownstream.Load(); target != nil {
		return *target
	}
	target := newHTTPDownstream(c.evalURL(ctx, spec.url), c.evalHeaders(ctx, spec.headers))
	if c.err == nil && spec.hasFixedDownstream() {
		spec.fixedDownstream.Store(&target)
	}
	return target
}

// hasFixedDownstream reports whether every call has the same URL and credentials.
func (spec *httpSpec) hasFixedDownstream() bool {
	var usage expr.Usage
	usage.Add(spec.url.Usage())
	for name, value := range spec.headers {
		if isCredentialHeader(name) {
			usage.Add(value.Usage())
		}
	}
	return !usage.ReadsJob() && !usage.Clock && !usage.Presign
}

func (spec *modelEndpoint) findDownstream(ctx context.Context, c *call) action.Downstream {
	target := newHTTPDownstream(spec.evalEndpoint(ctx, c))
	target.Name = fmt.Sprintf("model %s at %s", excerptHead(c.eval(ctx, spec.model.Text)), target.Name)
	return target
}

// newHTTPDownstream takes a nil target.
func newHTTPDownstream(target *url.URL, header http.Header) action.Downstream {
	if target == nil {
		return action.Downstream{}
	}
	credentials := []string{target.User.String()}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if isCredentialHeader(name) {
			credentials = append(credentials, header.Get(name))
		}
	}
	return action.Downstream{Name: strings.ToLower(target.Host), CredentialDigest: sha256.Sum256(fmt.Appendf(nil, "%q", credentials))}
}

func (s Spec) bindFindDownstream(clients *Clients, policy *Policy) func(context.Context, *action.Scope) (action.Downstream, error) {
	if s.findDownstream == nil {
		return nil
	}
	return func(ctx context.Context, scope *action.Scope) (action.Downstream, error) {
		c := &call{Invocation: &action.Invocation{Scope: scope}, Clients: clients, policy: policy, usage: s.usage}
		target := s.findDownstream(ctx, c)
		return target, c.err
	}
}
