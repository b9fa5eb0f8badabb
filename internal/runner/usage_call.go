package runner

import (
	"context"
	"net/http"
	"slices"

	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/downstream"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// modelCall is the state of an attempt whose action has a Model. admitCall sets it.
type modelCall struct {
	modelName string
	// tokenReservation is nil unless the attempt's pool has a token_rate.
	tokenReservation *downstream.TokenReservation
}

// admitCall returns nil if the job's budget and the pool's token_rate allow the call.
func (a *attempt) admitCall(ctx context.Context, scope *action.Scope) (err error) {
	if a.action.Model == nil {
		return a.checkBudget(ctx)
	}
	if a.modelName, err = evaluateWithTimeout(ctx, scope, a.action.Model.EvalName); err != nil {
		return err
	}
	if err := a.checkBudget(ctx); err != nil {
		return err
	}
	return a.reserveTokens(ctx, scope)
}

func (a *attempt) findPrice() (action.Price, bool) {
	return a.definitions.Prices.Find(a.modelName, a.action.Model.HasOutputTokens)
}

// isUsageUnknown reports whether a call that gave no token counts may have been billed. f is nil for a success.
func isUsageUnknown(f *failure.Error) bool {
	return f != nil && (f.Abandoned || f.Status == http.StatusOK)
}

// recordUsage accounts for a call that failed with f, which may be nil. It precedes the
// call's outcome, so that the steps which follow are checked against a total that includes it.
func (a *attempt) recordUsage(ctx context.Context, f *failure.Error) {
	if a.action.Model == nil {
		return
	}
	tokens := action.TokenCounts{Input: a.output.InputTokens, Output: a.output.OutputTokens}
	a.correctTokens(tokens, f)
	// A worker that died during this step took the counts of its call with it.
	usage := results.Usage{Estimated: a.output.IsUsageEstimated || a.fence.readProgress().Admission.CrashCount > 0}
	if tokens == (action.TokenCounts{}) {
		usage.Estimated = usage.Estimated || isUsageUnknown(f)
	} else {
		price, isPriced := a.findPrice()
		usage.InputTokens, usage.OutputTokens, usage.CallCount, usage.Cost = tokens.Input, tokens.Output, 1, price.ComputeCost(tokens)
		modelLabel := a.definitions.Redactor.Text(a.modelName)
		if !isPriced {
			if usage.UnpricedCallCount = 1; a.action.Model.IsNameFromJob {
				modelLabel = "other"
			}
		}
		a.metrics.recordUsage(ctx, a.getStepLabels(), modelLabel, usage)
	}
	if usage != (results.Usage{}) {
		a.storeUsage(ctx, usage)
	}
}

// recordCacheHit counts an output that a model step took from the cache.
func (a *attempt) recordCacheHit(ctx context.Context) {
	if a.action.Model != nil {
		a.storeUsage(ctx, results.Usage{CacheHitCount: 1})
	}
}

// storeUsage waits out an outage of the store, unless the attempt must stop.
func (a *attempt) storeUsage(ctx context.Context, usage results.Usage) {
	if err := a.usageWriter.Add(ctx, a.Path.WorkID, usage, a.retryWrite); err != nil {
		a.log.Error("a call's usage was not stored", zap.String("work_id", a.Path.WorkID), zap.String("step", a.Path.Name()),
			zap.Int64("input_tokens", usage.InputTokens), zap.Int64("output_tokens", usage.OutputTokens), zap.Error(err))
	}
}

// readFinalUsage returns the usage for result.json. It makes no request if neither this run nor an earlier one can have called a model.
func (r *Runner) readFinalUsage(ctx context.Context, definitions *action.Definitions, in protocol.CommitInput) (*results.Usage, error) {
	name, _ := protocol.ParseName(in.Pipeline)
	p := definitions.Pipelines[name]
	mayHaveCalled := func(s *action.Step) bool { return in.Steps[s.Name].Status != results.StatusSkipped && hasModelCall(s) }
	if !in.HasUsage && (p == nil || !slices.ContainsFunc(p.Steps, mayHaveCalled)) {
		return nil, nil
	}
	return r.store.ReadUsage(ctx, in.WorkID)
}

func hasModelCall(s *action.Step) bool {
	return s.Run.Model != nil || s.Undo != nil && s.Undo.Model != nil || slices.ContainsFunc(s.Steps, hasModelCall) || slices.ContainsFunc(s.Fallback, hasModelCall)
}
