package results

// Usage is what a job's `llm` and `embed` calls have consumed, over all its runs.
type Usage struct {
	InputTokens  int64 `json:"input_tokens"`
	OutputTokens int64 `json:"output_tokens"`
	// CallCount counts the calls that consumed tokens, whether or not their outputs were accepted.
	CallCount     int64 `json:"call_count"`
	CacheHitCount int64 `json:"cache_hit_count"`
	// Cost is in the currency of `prices`. It leaves out UnpricedCallCount calls, whose model had no price.
	Cost              float64 `json:"cost"`
	UnpricedCallCount int64   `json:"unpriced_call_count,omitzero"`
	// Estimated is set if a token count was apportioned among the jobs of a batch, or was not reported.
	Estimated bool `json:"estimated,omitzero"`
}
