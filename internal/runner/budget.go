package runner

import (
	"context"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// checkBudget refuses a call, other than an undo, of a job that is past the budget in this worker's config.
func (a *attempt) checkBudget(ctx context.Context) error {
	makesCall := a.action.FindDownstream != nil || a.action.External || a.action.Model != nil
	if !makesCall || a.Phase == protocol.PhaseUndo || a.pipeline == nil || a.pipeline.Budget == (action.Budget{}) {
		return nil
	}
	budget := a.pipeline.Budget
	if budget.MaxCost > 0 && a.action.Model != nil {
		if _, isPriced := a.findPrice(); !isPriced {
			return failure.New(results.ReasonExpression, "max_cost needs a price for model %.200q; add it to `prices`, with `output` for an llm step", a.definitions.Redactor.Text(a.modelName))
		}
	}
	usage, err := a.store.ReadUsage(ctx, a.Path.WorkID)
	if err != nil || usage == nil {
		return err
	}
	const fix = "raise the pipeline's budget, then redrive the job"
	if tokenCount := usage.InputTokens + usage.OutputTokens; budget.MaxTokens > 0 && tokenCount > budget.MaxTokens {
		return failure.New(results.ReasonBudgetExceeded, "the job has used %d tokens, and max_tokens is %d; %s", tokenCount, budget.MaxTokens, fix)
	}
	if budget.MaxCost > 0 && usage.Cost > budget.MaxCost {
		return failure.New(results.ReasonBudgetExceeded, "the job has cost %v, and max_cost is %v; %s", usage.Cost, budget.MaxCost, fix)
	}
	return nil
}
