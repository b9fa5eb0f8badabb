package pipeline_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/pipeline"
)

func parseLabeledConfig(labels string) (*pipeline.Config, error) {
	return pipeline.Parse("sqsflow.yaml", []byte(`
results: s3://results
queues: [{name: jobs}]
pipelines:
  order:
    key: ${ .input.id }
    steps: [{name: copy, jq: .input}]
    labels: `+labels))
}

func TestIdentifyEvaluatesLabels(t *testing.T) {
	t.Parallel()
	cfg, err := parseLabeledConfig(`{customer: "${ .input.customer }", batch: "${ .message.attributes.batch }", release: 1.10}`)
	require.NoError(t, err)
	identifyJob := func(customer any) (pipeline.Work, error) {
		return cfg.Identify(t.Context(), cfg.Queues[0], map[string]any{"id": 1, "customer": customer}, pipeline.Message{Attributes: map[string]string{"batch": "b7"}})
	}
	work, err := identifyJob(42)
	require.NoError(t, err)
	require.Equal(t, map[string]string{"customer": "42", "batch": "b7", "release": "1.10"}, work.Labels)
	require.Equal(t, []string{"customer", "id"}, cfg.PayloadFields(cfg.Queues[0]))

	work, err = identifyJob(nil)
	require.NoError(t, err)
	require.NotContains(t, work.Labels, "customer")

	_, err = identifyJob([]any{1})
	require.ErrorContains(t, err, "bad_input: labels.customer: must be text")
	_, err = identifyJob(strings.Repeat("x", 257))
	require.ErrorContains(t, err, "257 bytes")
}

func TestParseRefusesInvalidLabels(t *testing.T) {
	t.Parallel()
	for labels, expected := range map[string]string{
		`[a]`:                     "must be a map",
		`{"a=b": x}`:              `a label cannot be named "a=b"`,
		`{a: {b: c}}`:             "must be text",
		`{a: "${ .steps.copy }"}`: "in steps and in output",
		"{" + strings.Join(strings.Split("abcdefghijklmnopq", ""), ": x, ") + ": x}": "has 17 entries",
	} {
		_, err := parseLabeledConfig(labels)
		require.ErrorContains(t, err, "sqsflow.yaml:8:", labels)
		require.ErrorContains(t, err, expected, labels)
	}
}
