package sqsflow_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func normalizeSpaces(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestGoManualQuotesOnlyCompiledExamples(t *testing.T) {
	t.Parallel()
	var examples strings.Builder
	for _, pattern := range []string{"*example_test.go", "*/*example_test.go", "examples/*/*.go", "internal/stepkind/kind_jq.go"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			examples.WriteString(normalizeSpaces(string(source)))
		}
	}
	for _, name := range []string{"README.md", "docs/go.md", "docs/bridge.md", "docs/signals.md", "docs/job-control.md", "docs/architecture.md"} {
		page, err := os.ReadFile(name)
		require.NoError(t, err)
		blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(page, -1)
		require.NotEmpty(t, blocks, name)
		for _, block := range blocks {
			for paragraph := range strings.SplitSeq(string(block[1]), "\n\n") {
				assert.Condition(t, func() bool { return strings.Contains(examples.String(), normalizeSpaces(paragraph)) }, "%s: no example has this code:\n%s", name, paragraph)
			}
		}
	}
}
