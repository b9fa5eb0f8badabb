package examples_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/devtest"
	"github.com/sqsflow/sqsflow/internal/dev/fakeservices"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

func buildExample(t *testing.T, example string) harness.Program {
	t.Helper()
	binary := filepath.Join(t.TempDir(), example+".exe")
	output, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s -w", "-buildvcs=false", "-o", binary, "./"+example).CombinedOutput()
	require.NoError(t, err, string(output))
	return harness.Program{binary}
}

// startExample builds and runs an example's program, as its README does.
func startExample(t *testing.T, terminal devtest.Terminal, example string) {
	t.Helper()
	startWithStackEnv(terminal, buildExample(t, example), example) // the argument only names the log file
}

// startWithStackEnv starts program with the variables in .sqsflow/env.
func startWithStackEnv(terminal devtest.Terminal, program harness.Program, args ...string) {
	terminal.Program = program
	for line := range strings.Lines(terminal.Read(".sqsflow/env")) {
		if variable, ok := strings.CutPrefix(strings.TrimSpace(line), "export "); ok {
			name, value, _ := strings.Cut(variable, "=")
			terminal.Env = append(terminal.Env, name+"="+strings.Trim(value, `'"`))
		}
	}
	terminal.Start(args...)
}

func TestInference(t *testing.T) {
	t.Parallel()
	services := fakeservices.New(0)
	terminal := copyExample(t, "inference", services)
	terminal.StartDev("--in-memory")
	startExample(t, *terminal, "inference")

	// Its vectors are over 2 MiB of JSON, which Temporal would refuse as a payload.
	longArticle, err := json.Marshal(map[string]string{"id": "long", "text": strings.Repeat("One two three four five six seven. ", 12_000)})
	require.NoError(t, err)
	terminal.Write("jobs.jsonl", terminal.Read("jobs.jsonl")+string(longArticle))
	requireOutputs(t, terminal.Submit(),
		`{"key_sentence": "A ferry will run from May until the old crossing is safe.", "sentence_count": 5}`,
		`{"key_sentence": "The honey goes on sale at the Saturday market.", "sentence_count": 4}`,
		`{"key_sentence": "One two three four five six seven.", "sentence_count": 12000}`,
	)
	require.Equal(t, map[string]int{"POST /v1/embeddings": 14}, services.Calls())
}

func TestSaga(t *testing.T) {
	t.Parallel()
	services := fakeservices.New(0)
	terminal := copyExample(t, "saga", services)
	terminal.StartDev("--stack-only", "--in-memory")
	startExample(t, *terminal, "saga")

	terminal.Run("submit", "--local", "jobs.jsonl")
	terminal.WaitUntil("the result", func() bool { return terminal.TryRun("result", "--local", "order.1001").Code == 0 })
	terminal.WaitUntil("the dead-letter message", func() bool {
		return strings.Contains(terminal.Run("dlq", "list", "--local", "--json"), "no carrier delivers to AQ")
	})
	require.Contains(t, terminal.Run("explain", "--local", "order.1002"), "no carrier delivers to AQ")
	require.Equal(t, fakeservices.Totals{Charged: 3900, Shipped: 1}, services.Totals())
	require.Equal(t, map[string]int{"POST /charges": 2, "POST /shipments": 2, "POST /charges/{id}/refund": 1}, services.Calls())
}
