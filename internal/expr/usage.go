package expr

import (
	"context"
	"os"
	"slices"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/redact"
)

// Usage is what static analysis finds that some expressions read. Its slices are sorted sets.
type Usage struct {
	// Fields, Steps, Message and Event are members of ".", .steps, .message and .message.event.
	Fields, Steps, Message, Event []string
	// Input is the members of .input that are named. Others may be read by a computed name.
	Input []string
	// RequiredEnv is the subset of Env that is read without a // default.
	Env, RequiredEnv []string
	// NonEmptyEnv is the subset of RequiredEnv that is the base of a URL.
	NonEmptyEnv                 []string
	AllFields, AllSteps, AllEnv bool
	Presign, Clock              bool
	// trimEnv, if set, gives the value that a program sees for a variable.
	trimEnv func(name, value string) string
}

// Add merges others into u.
func (u *Usage) Add(others ...*Usage) {
	for _, v := range others {
		u.Fields = addToSet(u.Fields, v.Fields...)
		u.Input = addToSet(u.Input, v.Input...)
		u.Steps = addToSet(u.Steps, v.Steps...)
		u.Message = addToSet(u.Message, v.Message...)
		u.Event = addToSet(u.Event, v.Event...)
		u.NonEmptyEnv = addToSet(u.NonEmptyEnv, v.NonEmptyEnv...)
		u.Env = addToSet(u.Env, v.Env...)
		u.RequiredEnv = addToSet(u.RequiredEnv, v.RequiredEnv...)
		u.AllFields = u.AllFields || v.AllFields
		u.AllSteps = u.AllSteps || v.AllSteps
		u.AllEnv = u.AllEnv || v.AllEnv
		u.Presign = u.Presign || v.Presign
		u.Clock = u.Clock || v.Clock
	}
}

// ReadsField reports whether a member of "." may be read.
func (u *Usage) ReadsField(name string) bool { return u.AllFields || slices.Contains(u.Fields, name) }

// ReadsEnv reports whether any variable may be read.
func (u *Usage) ReadsEnv() bool { return u.AllEnv || len(u.Env) > 0 }

// ReadsJob reports whether the value may depend on a job's data.
func (u *Usage) ReadsJob() bool { return u.AllFields || len(u.Fields) > 0 }

// Reads returns the values that the runner must load.
func (u *Usage) Reads() action.Reads {
	return action.Reads{
		Input:    u.ReadsField(FieldInput),
		Item:     u.ReadsField(FieldItem) || u.ReadsField(FieldIndex),
		Previous: u.ReadsField(FieldPrevious),
		Steps:    u.Steps,
		AllSteps: u.AllSteps || u.AllFields,
	}
}

// SetEnvTrimmer makes the template's expressions see each variable as trim returns it.
func (t *Template) SetEnvTrimmer(trim func(name, value string) string) {
	if t.program != nil {
		t.program.usage.trimEnv = trim
	}
	for _, member := range t.members {
		member.SetEnvTrimmer(trim)
	}
}

// lookupEnv returns the variables that are read, as jq's env.
func (u *Usage) lookupEnv(ctx context.Context) map[string]any {
	if !u.ReadsEnv() {
		return nil
	}
	listNames, lookupVariable := redact.ListEnvNames, os.LookupEnv
	if env, ok := ctx.Value(testEnvKey{}).(testEnv); ok {
		listNames, lookupVariable = env.listNames, func(name string) (string, bool) { return env.lookupVariable(u, name) }
	}
	names := u.Env
	if u.AllEnv {
		names = slices.Concat(names, listNames())
	}
	env := make(map[string]any, len(names))
	for _, name := range names {
		if value, ok := lookupVariable(name); ok {
			if u.trimEnv != nil {
				value = u.trimEnv(name, value)
			}
			env[name] = value
		}
	}
	return env
}

func addToSet(set []string, names ...string) []string {
	for _, name := range names {
		if i, found := slices.BinarySearch(set, name); !found {
			set = slices.Insert(set, i, name)
		}
	}
	return set
}
