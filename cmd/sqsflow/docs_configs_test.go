//go:build !nodev

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/pipeline"
)

var (
	stepListPattern      = regexp.MustCompile(`(?m)^- `)
	stepReferencePattern = regexp.MustCompile(`\.steps\.(\w+)`)
)

// completeConfig adds what a fragment leaves out. A fragment is a list of steps, or some top-level fields.
func completeConfig(text string) string {
	const pipelineHeader = "pipelines:\n  p:\n    key: ${ .input.id }\n    steps:\n"
	hasField := func(name string) bool { return strings.Contains("\n"+text, "\n"+name+":") }
	if stepListPattern.MatchString(text) {
		for _, reference := range stepReferencePattern.FindAllStringSubmatch(text, -1) {
			if !regexp.MustCompile(`name: ` + reference[1] + `\b`).MatchString(text) {
				text = "- {name: " + reference[1] + ", jq: .input}\n" + text
			}
		}
		text = pipelineHeader + "      " + strings.ReplaceAll(text, "\n", "\n      ") + "\n"
	}
	if !hasField("pipelines") {
		text += pipelineHeader + "      - {name: copy, jq: .input}\n"
	}
	if !hasField("results") {
		text += "results: s3://results\n"
	}
	return text
}

// A block of tests runs against the nearest config above it. The YAML of another tool has the language "yaml other".
func TestDocumentedConfigsParseAndTheirTestsPass(t *testing.T) {
	t.Parallel()
	testBlockCount := 0
	for _, name := range listPages(t) {
		var config string
		for _, block := range parseCodeBlocks(readPage(t, name)) {
			if block.language != "yaml" {
				continue
			}
			if !strings.HasPrefix(block.text, testHeader) {
				config = completeConfig(block.text)
				_, err := pipeline.Parse(name, []byte(config))
				assert.NoError(t, err, config)
				continue
			}
			testBlockCount++
			directory := t.TempDir()
			configPath := filepath.Join(directory, "sqsflow.yaml")
			require.NoError(t, os.WriteFile(configPath, []byte(config), 0o600))
			require.NoError(t, os.WriteFile(filepath.Join(directory, "sqsflow.test.yaml"), []byte(block.text), 0o600))
			var output strings.Builder
			exitCode := cli.Options{}.Run(t.Context(), []string{"test", "-c", configPath}, strings.NewReader(""), &output, &output)
			assert.Zero(t, exitCode, "%s:\n%s", name, &output)
		}
	}
	require.Positive(t, testBlockCount)
}
