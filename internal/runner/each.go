package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// maxListBytes bounds the items, and the joined outputs, of an each step. A worker holds them in memory.
	maxListBytes     = 512 << 20
	maxGatherReaders = 16
	// maxNestedItems bounds the items of one step in a job, however its lists are nested.
	maxNestedItems = 1_000_000
)

// expandList stores the list of an each step, so that an edit or a restart cannot change what an index means.
func (a *attempt) expandList(ctx context.Context) (protocol.Reply, error) {
	if a.list == nil {
		var sources []jobstate.StoredValue
		list, err := a.evaluateList(collectStoredValues(ctx, &sources))
		if err != nil {
			return protocol.Reply{}, err
		}
		if list == nil {
			return a.storeOutcome(ctx, jobstate.Outcome{Status: results.StatusSkipped})
		}
		items, write := a.state.StoreItems(a.buildRequest(), list)
		items.Link = jobstate.FindLink(list, sources...)
		if applied, err := a.store.Apply(ctx, write); err != nil {
			return protocol.Reply{}, err
		} else if !applied {
			a.HasNoRecords = false
			return a.runPhase(ctx)
		}
		a.list = &jobstate.StepState{Path: a.Path, Items: items}
	}
	items, err := a.loadItems(ctx, a.list.Path, a.list.Items)
	reply := a.buildInterimReply()
	reply.ItemCount, reply.Body = new(len(items)), &a.list.Path.Generation
	return reply, err
}

// evaluateList evaluates `each` and splits it into batches. It returns nil if the whole step is skipped.
func (a *attempt) evaluateList(ctx context.Context) (json.RawMessage, error) {
	if when := a.action.When; when != nil && !when.Reads().Item {
		scope, err := a.loadScope(ctx, when.Reads())
		if err != nil {
			return nil, err
		}
		if run, err := evaluateCondition(ctx, when, scope); !run {
			return nil, err
		}
	}
	scope, err := a.loadScope(ctx, a.step.Each.Reads())
	if err != nil {
		return nil, err
	}
	value, err := evaluateWithTimeout(ctx, scope, a.step.Each.Eval)
	if err != nil {
		return nil, err
	}
	items, ok := value.([]any)
	if !ok {
		data, _ := jsonvalue.Encode(value)
		return nil, failure.New(results.ReasonExpression, "`each` must give a list, and it gave %s", data)
	}
	if len(items) > action.MaxItems {
		return nil, failure.New(results.ReasonTooLarge, "`each` gave %d items, and the limit is %d", len(items), action.MaxItems)
	}
	if a.step.BatchSize > 0 {
		var batches []any
		for batch := range slices.Chunk(items, a.step.BatchSize) {
			batches = append(batches, batch)
		}
		items = batches
	}
	if len(items)*a.EnclosingItemCount > maxNestedItems {
		return nil, failure.New(results.ReasonTooLarge, "`each` gave %d items for one of %d enclosing items, and the limit on that product is %d; use `batch`, or split the job", len(items), a.EnclosingItemCount, maxNestedItems)
	}
	parts := make([]json.RawMessage, len(items))
	var byteCount atomic.Int64
	for i, item := range items {
		if parts[i], err = encodeValue(item); err == nil {
			err = addListBytes(ctx, &byteCount, parts[i])
		}
		if err != nil {
			return nil, err
		}
	}
	return a.definitions.Redactor.JSON(jsonvalue.JoinList(parts)), nil
}

func addListBytes(ctx context.Context, byteCount *atomic.Int64, part json.RawMessage) error {
	if byteCount.Add(int64(len(part))) > maxListBytes {
		return failure.New(results.ReasonTooLarge, "its list is over %d MiB in all; pass S3 references instead of large values", maxListBytes>>20)
	}
	const copyCount = 3 // the part, the joined list and its record
	return memory.Retain(ctx, copyCount*int64(len(part)))
}

// gatherOutputs joins the items' accepted outputs into the step's own.
func (a *attempt) gatherOutputs(ctx context.Context) (protocol.Reply, error) {
	items, err := a.loadItems(ctx, a.BodyPath(), nil)
	if err != nil {
		return protocol.Reply{}, err
	}
	outputs, models, keys := make([]json.RawMessage, len(items)), make([]string, len(items)), make([]string, len(items))
	var (
		byteCount atomic.Int64
		redacted  atomic.Bool
	)
	request := jobstate.Request{Earlier: a.Earlier.Generations()}
	group, readCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxGatherReaders)
	for i := range items {
		group.Go(func() error {
			path := a.BodyPath().WithItem(i)
			outcome, err := a.readAcceptedOutcome(readCtx, path, request)
			if err != nil {
				return err
			}
			outputs[i], models[i], keys[i] = outcome.Output, outcome.Model, path.WithGeneration(outcome.Generation).Key(jobstate.RecordOutcome)
			redacted.CompareAndSwap(false, outcome.Redacted)
			return addListBytes(readCtx, &byteCount, outcome.Output)
		})
	}
	if err := group.Wait(); err != nil {
		return protocol.Reply{}, err
	}
	outcome := jobstate.Outcome{Status: results.StatusOK, Redacted: redacted.Load(), Output: jsonvalue.JoinList(outputs)}
	outcome.Link = jobstate.NewListLink(outcome.Output, keys)
	if models = slices.Compact(slices.DeleteFunc(models, func(m string) bool { return m == "" })); len(models) == 1 {
		outcome.Model = models[0]
	}
	return a.storeJoinedOutcome(ctx, outcome)
}

// readAcceptedOutcome reads upward from path. request has no Run, so that no stored failure is returned.
func (a *attempt) readAcceptedOutcome(ctx context.Context, path jobstate.StepPath, request jobstate.Request) (*jobstate.Outcome, error) {
	types := []jobstate.RecordType{jobstate.RecordOutcome}
	if a.MayBeInvalidated {
		types = append(types, jobstate.RecordInvalidated)
	}
	for ; ; path = path.Next() {
		state, err := a.store.ReadStepState(ctx, path, types...)
		if err != nil {
			return nil, err
		}
		switch state.NextTransition(request).Kind {
		case jobstate.Reuse:
			return state.Outcome, nil
		case jobstate.Call:
			return nil, fmt.Errorf("%s: %w", path.Key(jobstate.RecordOutcome), results.ErrNotFound)
		}
	}
}
