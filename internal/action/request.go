package action

import (
	"context"
	"errors"
)

// Request is what a call sends. A Func that calls out reports it once, after it has evaluated its templates and before any I/O.
type Request struct {
	Kind string
	// IdempotencyKey is that of the call. It is not among Fields, unless a template reads it.
	IdempotencyKey string
	// Fields has the evaluated fields of the kind, by their names in the config. It is read-only, and not redacted.
	Fields map[string]any
	// Identify returns what the response depends on besides Fields: the settings of `auth`, secret
	// included, and the current ETag of each S3 object that the call reads, uploads or presigns.
	Identify func(context.Context) ([]string, error)
}

// Secret is a credential in Request.Fields.
type Secret string

// RequestHook receives a request before it is sent. An error stops the call, and the Func returns it.
type RequestHook func(context.Context, *Request) error

type requestHookKey struct{}

// WithRequestHook returns a context in which hook runs after any hook that ctx has.
func WithRequestHook(ctx context.Context, hook RequestHook) context.Context {
	outer, hasOuter := ctx.Value(requestHookKey{}).(RequestHook)
	if !hasOuter {
		return context.WithValue(ctx, requestHookKey{}, hook)
	}
	return context.WithValue(ctx, requestHookKey{}, RequestHook(func(ctx context.Context, request *Request) error {
		if err := outer(ctx, request); err != nil {
			return err
		}
		return hook(ctx, request)
	}))
}

// ReportRequest calls the hooks of ctx.
func ReportRequest(ctx context.Context, request *Request) error {
	if hook, ok := ctx.Value(requestHookKey{}).(RequestHook); ok {
		return hook(ctx, request)
	}
	return nil
}

var errRendered = errors.New("the request was rendered, and not sent")

// RenderRequest returns the request that execute would send, or nil if it calls nothing. It does not call the hooks of ctx.
func RenderRequest(ctx context.Context, execute Func, in *Invocation) (rendered *Request, err error) {
	_, err = execute(context.WithValue(ctx, requestHookKey{}, RequestHook(func(_ context.Context, request *Request) error {
		rendered = request
		return errRendered
	})), in)
	if rendered != nil {
		return rendered, nil
	}
	return nil, err
}
