package action

import (
	"context"
)

// Model describes the calls of an action that consumes tokens.
type Model struct {
	// EvalName gives the name in the request, which selects the price. IsNameFromJob is set if job data can change it.
	EvalName      func(context.Context, *Scope) (string, error)
	IsNameFromJob bool
	// HasOutputTokens is false for embeddings.
	HasOutputTokens bool
	// EstimateTokens predicts a call's tokens from its request alone.
	EstimateTokens func(context.Context, *Scope) (TokenCounts, error)
}

// TokenCounts are the tokens of one call.
type TokenCounts struct{ Input, Output int64 }

// Price is what a million tokens cost.
type Price struct {
	Input, Output float64
	// HasOutput is false for a price that is only for embeddings.
	HasOutput bool
}

// Prices maps the name of a model in a request to its price.
type Prices map[string]Price

// Find returns the price of a model, if it covers every token of a call.
func (p Prices) Find(modelName string, hasOutputTokens bool) (Price, bool) {
	if price, ok := p[modelName]; ok && (price.HasOutput || !hasOutputTokens) {
		return price, true
	}
	return Price{}, false
}

// ComputeCost returns the cost of one call.
func (p Price) ComputeCost(tokens TokenCounts) float64 {
	return (p.Input*float64(tokens.Input) + p.Output*float64(tokens.Output)) / 1e6
}

// Budget limits the usage of each job of a pipeline. A limit of 0 is absent.
type Budget struct {
	MaxTokens int64
	MaxCost   float64
}
