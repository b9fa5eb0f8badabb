package pipeline_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/pipeline"
)

func TestParseChecksPricesAndBudget(t *testing.T) {
	t.Parallel()
	const (
		config = "results: s3://acme\nprices: {%s}\npipelines:\n  p:\n    key: ${ .input.id }\n    budget: %s\n    steps: [{name: a, %s}]"
		chat   = "llm: {api_key: k, model: m, prompt: hello}"
		price  = "m: {input: 3, output: 15}"
	)
	for _, test := range []struct{ prices, budget, step, expected string }{
		{price, "{max_cost: 0.50, max_tokens: 10_000}", chat, ""},
		{"", "{max_tokens: 10}", chat, ""},
		{"m: {input: 0}", "{max_cost: 1}", "embed: {api_key: k, model: m, input: hello}", ""},
		{"", "{max_cost: 1}", `llm: {api_key: k, model: "${ .input.model }", prompt: hello}`, ""},
		{"", "{max_cost: 1}", chat, `:6: max_cost needs a price for model "m"; add it at the top level`},
		{price, "{max_cost: 1}", chat + ", fallback: [{llm: {api_key: k, model: other, prompt: hello}}]", `needs a price for model "other"`},
		{"m: {input: 3}", "{max_cost: 1}", chat, `:6: max_cost needs an output price for model "m"`},
		{"m: {output: 3}", "{max_tokens: 1}", chat, ":2: input is required"},
		{"m: {input: $3}", "{max_tokens: 1}", chat, `:2: input cannot be "$3"; write a number`},
		{"m: {input: -1}", "{max_tokens: 1}", chat, `:2: input cannot be "-1"`},
		{price, "{max_cost: NaN}", chat, `:6: max_cost cannot be "NaN"`},
		{price, "{max_cost: 0}", chat, ":6: max_cost cannot be 0"},
		{price, "{}", chat, ":6: budget has no limit"},
		{price, "{max_tokens: 1}", "jq: .input", ":6: budget has no effect without an llm or embed step"},
	} {
		_, err := pipeline.Parse("f.yaml", fmt.Appendf(nil, config, test.prices, test.budget, test.step))
		if test.expected == "" {
			require.NoError(t, err, test)
		} else {
			require.ErrorContains(t, err, test.expected)
		}
	}
}
