package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// expressionTimeout bounds an expression that is not part of a call, such as `when`.
const expressionTimeout = time.Minute

// evaluateCondition is true for a nil condition.
func evaluateCondition(ctx context.Context, condition action.Expression, scope *action.Scope) (bool, error) {
	if condition == nil {
		return true, nil
	}
	return evaluateWithTimeout(ctx, scope, condition.Bool)
}

func evaluateWithTimeout[T any](ctx context.Context, scope *action.Scope, evaluate func(context.Context, *action.Scope) (T, error)) (T, error) {
	evalCtx, cancel := context.WithTimeout(ctx, expressionTimeout)
	defer cancel()
	value, err := evaluate(evalCtx, scope)
	switch f, classified := failure.As(err); {
	case err == nil:
		return value, nil
	case ctx.Err() != nil:
		return value, context.Cause(ctx)
	case memory.IsRefusal(err):
		return value, convertTooLarge(err)
	case classified && f.Reason == results.ReasonTooLarge:
		return value, f
	}
	return value, failure.New(results.ReasonExpression, "%v", err)
}

func encodeValue(value any) (json.RawMessage, error) {
	data, err := jsonvalue.Encode(value)
	if err != nil {
		return nil, failure.New(results.ReasonTooLarge, "%v", err)
	}
	return data, nil
}

// loadScope loads what the step's expressions read, and no more.
func (a *attempt) loadScope(ctx context.Context, reads action.Reads) (*action.Scope, error) {
	// A step that calls nothing can pass a value on unchanged. One that calls would keep the bytes for nothing.
	if a.Phase == protocol.PhaseRun && a.action != nil && a.action.FindDownstream == nil {
		ctx = collectStoredValues(ctx, &a.storedValues)
	}
	return a.loadScopeAt(ctx, a.Path, reads)
}

// loadScopeAt adds the innermost item and the innermost iteration that contain path.
func (a *attempt) loadScopeAt(ctx context.Context, path jobstate.StepPath, reads action.Reads) (*action.Scope, error) {
	call := a.Call
	call.Path = path
	scope, err := a.loadSharedScope(ctx, &call, reads)
	for _, ancestor := range path.Ancestors() {
		switch index, iteration := ancestor.Index(), ancestor.Iteration(); {
		case err != nil:
			return nil, err
		case index != nil && scope.Index == nil:
			scope.Index = index
			scope.Item, err = a.loadItem(ctx, ancestor)
		case iteration != nil && scope.Iteration == nil:
			if scope.Iteration = iteration; reads.Previous && *iteration > 0 {
				key := ancestor.DefinitionName() + jobstate.PreviousSuffix
				scope.Previous, err = decodeValue(ctx, func(ctx context.Context) (json.RawMessage, error) { return a.readOutput(ctx, &call, key) })
			}
		}
	}
	return scope, err
}

// loadSharedScope builds the part of a scope that does not depend on the item or the iteration.
func (r *Runner) loadSharedScope(ctx context.Context, call *protocol.Call, reads action.Reads) (scope *action.Scope, err error) {
	workID := call.Path.WorkID
	scope = &action.Scope{WorkID: workID, Steps: map[string]any{}}
	if newPresigner := r.definitions.Load().NewPresigner; newPresigner != nil {
		scope.Presign = newPresigner(ctx, workID)
	}
	// A value is cached if other items or iterations read it too, so if owner is outside the innermost one.
	ancestors := call.Path.Ancestors()
	element := slices.IndexFunc(ancestors, func(p jobstate.StepPath) bool { return p.Index() != nil || p.Iteration() != nil })
	load := func(owner jobstate.StepPath, name string, read readFunc) (any, error) {
		if element >= 0 && !strings.HasPrefix(owner.Prefix(), ancestors[element].Prefix()) {
			return r.loadCachedValue(ctx, valueKey{call.Run, owner.Prefix(), name}, read)
		}
		return decodeValue(ctx, read)
	}
	if reads.Input {
		scope.Input, err = load(call.Path.TopLevel(), ".input", func(ctx context.Context) (json.RawMessage, error) {
			input, err := r.store.ReadInput(ctx, jobstate.Job{WorkID: workID, Digest: call.Path.Digest, Input: call.Input})
			if err != nil {
				return nil, err
			}
			if call.Input == nil {
				addStoredValue(ctx, jobstate.StoredValue{Key: jobstate.InputKey(workID, call.Path.Digest), Value: input.Input})
			}
			return input.Input, nil
		})
		if err != nil {
			return nil, err
		}
	}
	keys := map[string]string{} // by the name that expressions use
	for key := range call.Earlier {
		if !strings.HasSuffix(key, jobstate.PreviousSuffix) {
			keys[key[strings.LastIndexByte(key, '.')+1:]] = key
		}
	}
	names := reads.Steps
	if reads.AllSteps {
		names = slices.Collect(maps.Keys(keys))
	}
	for _, name := range names {
		key, ok := keys[name]
		switch {
		case !ok && call.Phase == protocol.PhaseUndo && name == call.Path.StepName():
			continue // loadUndoScope adds the undo's own step
		case !ok:
			return nil, newPlanMismatch("it reads step %q, which was not among its needs when the run began", name)
		}
		owner := call.Path.FindValue(key, call.Earlier[key].Generation)
		scope.Steps[name], err = load(owner, ".output", func(ctx context.Context) (json.RawMessage, error) { return r.readOutput(ctx, call, key) })
		if err != nil {
			return nil, err
		}
	}
	return scope, nil
}

// readOutput returns the accepted output of one of a call's earlier steps.
func (r *Runner) readOutput(ctx context.Context, call *protocol.Call, key string) (json.RawMessage, error) {
	value := call.Earlier[key]
	if value.Output != nil {
		return value.Output, nil
	}
	path := call.Path.FindValue(key, value.Generation)
	outcome, err := r.store.ReadOutcome(ctx, path)
	if err != nil {
		return nil, err
	}
	addStoredValue(ctx, jobstate.StoredValue{Key: path.Key(jobstate.RecordOutcome), Value: outcome.Output, Link: outcome.Link})
	return outcome.Output, nil
}

// loadItems returns the list at path. stored is its record, or nil if that must be read.
func (a *attempt) loadItems(ctx context.Context, path jobstate.StepPath, stored *jobstate.Items) ([]any, error) {
	value, err := a.loadCachedValue(ctx, valueKey{a.Run, path.Prefix(), ".items"}, func(ctx context.Context) (_ json.RawMessage, err error) {
		if stored == nil {
			if stored, err = a.store.ReadRecord[jobstate.Items](ctx, path.Key(jobstate.RecordItems)); err != nil {
				return nil, err
			}
		}
		return stored.Items, nil
	})
	items, _ := value.([]any)
	return items, err
}

func (a *attempt) loadItem(ctx context.Context, path jobstate.StepPath) (any, error) {
	items, err := a.loadItems(ctx, path.Parent(), nil)
	if err != nil {
		return nil, err
	}
	if index := *path.Index(); index >= len(items) {
		return nil, fmt.Errorf("item %d of a list of %d: %w", index, len(items), results.ErrNotFound)
	}
	return items[*path.Index()], nil
}

// valueKey names a stored value that the items of one list read. Stored values never change within a run.
type valueKey struct{ run, prefix, name string }

type readFunc func(context.Context) (json.RawMessage, error)

// loadCachedValue makes n items cost one download and one decoding, and not n.
func (r *Runner) loadCachedValue(ctx context.Context, key valueKey, read readFunc) (any, error) {
	return memory.LoadShared(ctx, key, func(ctx context.Context) (any, error) { return decodeValue(ctx, read) })
}

func decodeValue(ctx context.Context, read readFunc) (any, error) {
	data, err := read(ctx)
	if err != nil {
		return nil, err
	}
	return decodeRetained(ctx, data)
}

// decodeRetained decodes a value that stays in an attempt's scope, once its memory is reserved.
func decodeRetained(ctx context.Context, data json.RawMessage) (any, error) {
	if err := memory.Retain(ctx, jsonvalue.EstimateDecodedSize(data)); err != nil {
		return nil, err
	}
	return jsonvalue.DecodeStored(data)
}
