package examples_test

import (
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

func TestPythonWorker(t *testing.T) {
	t.Parallel()
	python := os.Getenv("SQSFLOW_TEST_PYTHON")
	if python == "" {
		t.Skip("SQSFLOW_TEST_PYTHON must name an interpreter that has temporalio, as in .ci/models")
	}
	terminal := copyExample(t, "python_worker", http.NotFoundHandler())
	terminal.StartDev("--in-memory")
	startWithStackEnv(*terminal, harness.Program{python}, "worker.py")

	requireOutputs(t, terminal.Submit("--queue", "pages"), `{"the": 2}`)
	terminal.Write("jobs.jsonl", terminal.Read("books.jsonl"))
	requireOutputs(t, terminal.Submit("--queue", "books"), `{"word_count": 9, "most_common_word": "the"}`)

	for queue, job := range map[string]string{"pages": `{"id": "blank", "text": "..."}`, "books": `{"id": "blank", "pages": ["One.", "..."]}`} {
		terminal.Write("jobs.jsonl", job)
		outcome := terminal.Submit("--queue", queue)[0]
		require.Equal(t, "failed", outcome.Status, queue)
		require.Contains(t, outcome.Detail, "page.text has no words", queue)
	}
}
