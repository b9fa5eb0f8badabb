package stepkind

import (
	"context"

	"github.com/sqsflow/sqsflow/activities"
	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

func parseGo(f yamlfield.Field, access yamlfield.Access) Spec {
	s := f.SectionOrShorthand("func", "with")
	name, with := s.Get("func").Require("my_function").Text(), parseWith(s, access)
	return Spec{GoFunc: name, findDownstream: findOwnDownstream, execute: func(ctx context.Context, c *call) (action.Output, error) {
		input, err := c.evalWith(ctx, with, "go", map[string]any{"func": name})
		if err != nil {
			return action.Output{}, err
		}
		intercept, _ := ctx.Value(goInterceptorKey{}).(gostep.Interceptor)
		return c.goSteps[name].ExecuteJSON(ctx, c.Invocation, input, intercept)
	}}
}

type goInterceptorKey struct{}

// WithGoInterceptor returns a context in which inner wraps the call of a Go step, inside any interceptor that ctx has.
func WithGoInterceptor(ctx context.Context, inner gostep.Interceptor) context.Context {
	chain := inner
	if outer, ok := ctx.Value(goInterceptorKey{}).(gostep.Interceptor); ok {
		chain = func(ctx context.Context, argument any, next func(context.Context, any) (any, error)) (any, error) {
			return outer(ctx, argument, func(ctx context.Context, argument any) (any, error) { return inner(ctx, argument, next) })
		}
	}
	return context.WithValue(ctx, goInterceptorKey{}, chain)
}

// GoStep is a function that a config can call with `go: NAME`. Make one with [NewGoStep].
type GoStep struct{ definition gostep.Definition }

// Name returns the name under which the step is registered.
func (s GoStep) Name() string { return s.definition.Name }

// NewGoStep adapts a function that takes a StepContext to activities.Define.
func NewGoStep[In, Out any](name string, fn func(ctx context.Context, step *StepContext, in In) (Out, error)) GoStep {
	return GoStep{gostep.GetDefinition(activities.Define(name, func(ctx context.Context, in In) (Out, error) {
		return fn(ctx, newStepContext(gostep.GetInvocation(ctx)), in)
	}))}
}
