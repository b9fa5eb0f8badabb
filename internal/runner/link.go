package runner

import (
	"context"

	"github.com/sqsflow/sqsflow/internal/jobstate"
)

type storedValuesKey struct{}

// collectStoredValues returns a context in which each stored value that a scope loads is appended to values.
// A value that is computed from them can then link to one, and is not stored a second time.
func collectStoredValues(ctx context.Context, values *[]jobstate.StoredValue) context.Context {
	return context.WithValue(ctx, storedValuesKey{}, values)
}

func addStoredValue(ctx context.Context, stored jobstate.StoredValue) {
	if values, ok := ctx.Value(storedValuesKey{}).(*[]jobstate.StoredValue); ok && len(stored.Value) > jobstate.InlineBytes {
		*values = append(*values, stored)
	}
}
