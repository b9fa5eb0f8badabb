package pipeline

import (
	"fmt"
	"math"
	"strconv"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// maxAmount bounds a price or a budget, so that every sum of costs is finite.
const maxAmount = 1e12

func parsePrices(f yamlfield.Field) action.Prices {
	prices := action.Prices{}
	for _, entry := range f.Entries() {
		s := entry.WithName("the price of "+entry.Name).Section("input", "output")
		output := s.Get("output")
		prices[entry.Name] = action.Price{Input: parseAmount(s.Get("input").Require("3.00")), Output: parseAmount(output), HasOutput: output.IsSet()}
	}
	return prices
}

func parseAmount(f yamlfield.Field) float64 {
	text := f.Text()
	amount, err := strconv.ParseFloat(text, 64)
	if text != "" && (err != nil || !(amount >= 0 && amount <= maxAmount)) {
		f.Report(fmt.Sprintf("cannot be %q", text), "write a number such as 0.50, with no currency sign")
		return math.NaN()
	}
	return amount
}

// parseBudget reads `budget`, once the pipeline's steps have been parsed.
func (c *Config) parseBudget(f yamlfield.Field, p *Pipeline) {
	if !f.IsSet() {
		return
	}
	s := f.Section("max_tokens", "max_cost")
	maxTokens, maxCost := s.Get("max_tokens"), s.Get("max_cost")
	p.budget = action.Budget{MaxTokens: int64(maxTokens.Int(0, 1, math.MaxInt)), MaxCost: parseAmount(maxCost)}
	switch {
	case !maxTokens.IsSet() && !maxCost.IsSet():
		f.Report("has no limit", "add max_tokens or max_cost, as in `budget: {max_cost: 0.50}`")
	case maxCost.IsSet() && p.budget.MaxCost == 0:
		maxCost.Report("cannot be 0", "use an amount above 0, or remove it for no limit")
	case len(p.listModels()) == 0:
		f.Report("has no effect without an llm or embed step", "remove it")
	case maxCost.IsSet():
		c.requirePrices(maxCost, p)
	}
}

// requirePrices reports each model that the pipeline names and that lacks a price. The runner checks a computed name.
func (c *Config) requirePrices(maxCost yamlfield.Field, p *Pipeline) {
	reported := map[string]bool{}
	for _, model := range p.listModels() {
		name, isStatic := model.Name.StaticText()
		if _, isPriced := c.prices.Find(name, model.HasOutputTokens); isPriced || !isStatic || reported[name] {
			continue
		}
		reported[name] = true
		if _, hasEntry := c.prices[name]; hasEntry {
			maxCost.Report(fmt.Sprintf("needs an output price for model %q", name), "add `output` to its entry in `prices`")
		} else {
			maxCost.Report(fmt.Sprintf("needs a price for model %q", name), fmt.Sprintf("add it at the top level, as in `prices: {%q: {input: 3.00, output: 15.00}}`", name))
		}
	}
}

func (p *Pipeline) listModels() (models []*stepkind.ModelSpec) {
	for s := range p.AllSteps() {
		for _, a := range s.listActions() {
			if model := a.spec.Model; model != nil && model.Name != nil {
				models = append(models, model)
			}
		}
	}
	return models
}
