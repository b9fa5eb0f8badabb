// Package gostep calls a user's Go function as a step, for a pipeline or for a workflow written in Go.
package gostep

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/json/jsontext"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/results"
)

type invocationKey struct{}

// GetInvocation returns the attempt that ctx belongs to, or nil.
func GetInvocation(ctx context.Context) *action.Invocation {
	invocation, _ := ctx.Value(invocationKey{}).(*action.Invocation)
	return invocation
}

// Call runs fn with a context that has the invocation, and encodes its result. A function
// that ignores its context is abandoned one heartbeat timeout after that has ended.
func Call[Out any](ctx context.Context, invocation *action.Invocation, name string, fn func(context.Context) (Out, error)) (action.Output, error) {
	type result struct {
		output json.RawMessage
		err    error
	}
	done := make(chan result, 1)
	go func() {
		var r result
		defer func() {
			if cause := recover(); cause != nil {
				r.err = &failure.Error{Detail: fmt.Sprintf("Go step %s panicked%s: %v", name, findPanicLocation(), cause)}
			}
			done <- r
		}()
		r.err = &failure.Error{Detail: fmt.Sprintf("Go step %s called runtime.Goexit", name)}
		value, err := fn(context.WithValue(ctx, invocationKey{}, invocation))
		if err != nil {
			r.err = ClassifyError(name, err)
		} else if r.output, r.err = jsonvalue.Marshal(value, jsontext.AllowInvalidUTF8(false)); r.err != nil {
			r.err = &failure.Error{Reason: results.ReasonRefused, Effect: failure.EffectApplied, Detail: fmt.Sprintf("the result of Go step %s is not JSON: %v", name, r.err)}
		}
	}()
	abandoned := make(chan struct{})
	defer context.AfterFunc(ctx, func() { time.AfterFunc(invocation.Heartbeat, func() { close(abandoned) }) })()
	select {
	case r := <-done:
		return action.Output{JSON: r.output}, r.err
	case <-abandoned:
		// A retry would overlap the function, which is still running.
		return action.Output{}, &failure.Error{Reason: results.ReasonUnknownOutcome, Abandoned: true, Detail: fmt.Sprintf(
			"Go step %s had not returned %s after its context ended (%v); it must return when ctx is done", name, invocation.Heartbeat, context.Cause(ctx))}
	}
}

// Decode reads a user's value. A number that is decoded into an interface is a json.Number.
func Decode[T any](data []byte) (value T, err error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return value, failure.New(results.ReasonRefused, "the value does not fit %s: %v", reflect.TypeFor[T](), err)
	}
	return value, nil
}

// findPanicLocation returns the line that panicked. The deferred function that recovered must call it directly.
func findPanicLocation() string {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/runtime/") {
			return fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
