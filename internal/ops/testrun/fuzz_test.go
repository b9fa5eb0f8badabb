package testrun

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/pipeline"
)

// FuzzParseCases checks that a test file gives cases that each have a pipeline and an input, or an error with its line and a fix.
func FuzzParseCases(f *testing.F) {
	const directory = "../../../sqsflowtest/testdata/engine/"
	config, err := os.ReadFile(directory + "sqsflow.yaml")
	require.NoError(f, err)
	cfg, err := pipeline.Parse("sqsflow.yaml", config)
	require.NoError(f, err)
	f.Add("- {name: a, pipeline: items, input: {id: 1}, steps: {pages.read: [{response: 500}], undo pages.read: {error: refused}}, expected: {reason: refused}}")
	f.Add("- name: a\n  pipeline: items\n  input: 1\n  start_time: 2027-01-02T15:04:05Z\n  steps:\n    pages[1].facts fallback 1: {output: {text: a}}\n")
	f.Fuzz(func(t *testing.T, text string) {
		cases, err := ParseCases(cfg, "f.test.yaml", []byte(text))
		if err != nil {
			var configErr *pipeline.ConfigError
			require.ErrorAs(t, err, &configErr)
			require.Positive(t, configErr.Line)
			require.NotEmpty(t, configErr.Fix)
		}
		for _, c := range cases {
			require.True(t, c.job.Pipeline != nil && c.job.Payload != nil)
		}
	})
}

// FuzzParseTarget checks that a call's name has one spelling.
func FuzzParseTarget(f *testing.F) {
	for _, seed := range []string{"charge", "undo pages[3][0].facts fallback 12", "undo", "pages[03]"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if target, err := ParseTarget(name); err == nil {
			require.Equal(t, name, target.String())
		}
	})
}
