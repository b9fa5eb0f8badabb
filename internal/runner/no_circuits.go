package runner

import "context"

type noCircuitsKey struct{}

// WithoutCircuits returns a context whose attempts bypass circuit breakers and limiters.
// Those measure an outage on the wall clock, which a test's clock cannot skip.
func WithoutCircuits(ctx context.Context) context.Context {
	return context.WithValue(ctx, noCircuitsKey{}, true)
}
