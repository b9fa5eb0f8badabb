package stepkind

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/redact"
)

// perJobHeaders identify a job or a trace, and do not change a response.
var perJobHeaders = []string{"Idempotency-Key", "X-Idempotency-Key", "Traceparent", "Tracestate", "X-Amzn-Trace-Id"}

// BindCache returns the cache of the action that Bind returned. outputForm describes the fields that turn a response into an output.
func (s Spec) BindCache(execute action.Func, policy *Policy, ttl time.Duration, outputForm string) *action.Cache {
	isUnset := func(name string) bool { _, isSet := os.LookupEnv(name); return !isSet }
	return &action.Cache{TTL: ttl, DigestRequest: func(ctx context.Context, in *action.Invocation) (*action.RequestDigest, error) {
		if slices.ContainsFunc(s.usage.RequiredEnv, isUnset) || policy.HasTenant && in.Tenant == "" {
			return nil, nil
		}
		request, err := action.RenderRequest(ctx, execute, removePerJobValues(*in))
		if request == nil {
			return nil, err
		}
		fields := maps.Clone(request.Fields)
		if headers, ok := fields["headers"].(map[string]any); ok {
			headers = maps.Clone(headers)
			maps.DeleteFunc(headers, func(name string, _ any) bool { return slices.Contains(perJobHeaders, name) })
			if fields["headers"] = headers; len(headers) == 0 {
				delete(fields, "headers")
			}
		}
		encoded, err := jsonvalue.Encode(fields)
		if err != nil {
			return nil, err
		}
		dependencies, err := request.Identify(ctx)
		if err != nil {
			return nil, err
		}
		// With AllowedHosts, a pipeline never gets the response of a host that it may not call.
		prefix := fmt.Appendf(nil, "%q %q %q %q ", request.Kind, outputForm, dependencies, slices.Sorted(slices.Values(policy.AllowedHosts)))
		sum := sha256.Sum256(fmt.Appendf(prefix, "%x", sha256.Sum256(encoded)))
		return &action.RequestDigest{
			Sum: sum, Secrets: s.listSecrets(policy), MayChange: len(dependencies) > 0, ReadsUnsetVariable: slices.ContainsFunc(s.usage.Env, isUnset),
		}, nil
	}}
}

// removePerJobValues makes .idempotency_key and presign give the same text in every job.
func removePerJobValues(in action.Invocation) *action.Invocation {
	presign := in.Scope.Presign
	in.Scope = new(*in.Scope)
	if in.Scope.IdempotencyKey = "idempotency-key"; presign == nil {
		return &in
	}
	in.Scope.Presign = func(reference any) (string, error) {
		signed, err := presign(reference)
		if err != nil {
			return "", err
		}
		object, query, _ := strings.Cut(signed, "?")
		values, err := url.ParseQuery(query)
		return object + "?" + url.Values{"versionId": {values.Get("versionId")}}.Encode(), err
	}
	return &in
}

// listSecrets returns the distinct values of the secret variables that the kind's fields read.
func (s Spec) listSecrets(policy *Policy) (secrets []string) {
	names := s.usage.Env
	if s.usage.AllEnv {
		names = redact.ListEnvNames()
	}
	for _, name := range names {
		if slices.Contains(policy.Env, redact.Variable{Name: name, Secret: true}) || s.usage.AllEnv && redact.IsSecretVariable(name) {
			secrets = append(secrets, os.Getenv(name))
		}
	}
	slices.Sort(secrets)
	return slices.Compact(secrets)
}
