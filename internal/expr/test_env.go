package expr

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// testEnv replaces the process's environment.
type testEnv struct {
	variables map[string]string
	// isURLBase is set while the expression that starts a URL is evaluated.
	isURLBase bool
}

type testEnvKey struct{}

// WithTestEnv returns a context in which expressions read variables, and not the process's environment. A variable that is
// missing and has no // default gets a placeholder: its own name, or as the base of a URL a host under .invalid.
func WithTestEnv(ctx context.Context, variables map[string]string) context.Context {
	return context.WithValue(ctx, testEnvKey{}, testEnv{variables: variables})
}

// markURLBase returns the context for the expression that starts a URL.
func markURLBase(ctx context.Context) context.Context {
	if env, ok := ctx.Value(testEnvKey{}).(testEnv); ok {
		return context.WithValue(ctx, testEnvKey{}, testEnv{env.variables, true})
	}
	return ctx
}

func (e testEnv) listNames() []string { return slices.Collect(maps.Keys(e.variables)) }

func (e testEnv) lookupVariable(u *Usage, name string) (string, bool) {
	if value, ok := e.variables[name]; ok || !slices.Contains(u.RequiredEnv, name) {
		return value, ok
	}
	if e.isURLBase {
		return "https://" + strings.ReplaceAll(strings.ToLower(name), "_", "-") + ".invalid", true
	}
	return name, true
}
