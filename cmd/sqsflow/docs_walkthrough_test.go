//go:build !nodev

package main

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/fakeservices"
)

const (
	// practiceHeading starts a page's last section, which creates the jobs that the sections above it name.
	practiceHeading = "\n## Practice"
	// pageConfigEnd marks the end of the part of stack.yaml that is a reference page's sqsflow.yaml.
	pageConfigEnd    = "# A page's sqsflow.yaml ends here"
	fixtureDirectory = "testdata/docs"
)

var scanCommandPattern = regexp.MustCompile(`(?m)^(\$ )?sqsflow (dlq|delete) `)

// walkthroughPages each start a stack of their own. The other pages of the manual are the reference pages.
var walkthroughPages = []string{"README.md", "docs/getting-started.md", "docs/runbook.md"}

// skippedLines maps the pattern of a line that is not run, as "PAGE: LINE", to the reason.
var skippedLines = map[string]string{
	`: (SQSFLOW_TEST_\w+=\S+ )?(go (install|test|run \./bench)|\.ci/)`: "builds, tests or benchmarks the project",
	`: (docker|aws|temporal) `:                            "needs another tool",
	`^docs/deployment.md: export (AWS|TEMPORAL)_`:         "points later lines away from the local stack",
	`: (go run \./cmd/)?sqsflow demo( +#|$)`:              "TestDemo runs it",
	`^docs/testing.md: sqsflow drill --real-calls \S+$`:   "waits for the timeouts of killed workers; package drill tests the same checklist",
	`^docs/explain.md: sqsflow explain summarize.doc-42$`: "the output needs a frozen worker; package explain tests that case",
}

func isSkipped(pageName string, line shellLine) bool {
	for pattern := range skippedLines {
		if regexp.MustCompile(pattern).MatchString(pageName + ": " + line.text) {
			return true
		}
	}
	return false
}

// isRunnable reports whether pageRunner accepts line. Another program could reach a host outside the local stack.
func isRunnable(line shellLine) bool {
	return line.text == loadEnvLine || len(parseInvocations(line.text)) > 0
}

func listManualPages(t *testing.T) []string {
	names, err := fs.Glob(repository, "docs/*.md")
	require.NoError(t, err)
	return append(names, "README.md")
}

func TestEveryDocumentedLineIsRunOrSkipped(t *testing.T) {
	t.Parallel()
	var lines []string
	for _, name := range listManualPages(t) {
		for _, block := range parseCodeBlocks(readPage(t, name)) {
			assert.Contains(t, []string{"sh", "console", "text", "go", "json", "yaml", "yaml other", "mermaid"}, block.language, name)
			for _, line := range block.parseShellLines() {
				lines = append(lines, name+": "+line.text)
				assert.True(t, isRunnable(line) || isSkipped(name, line), "%s: add this line to skippedLines, with a reason: %s", name, line.text)
			}
		}
	}
	for pattern := range skippedLines {
		assert.True(t, slices.ContainsFunc(lines, regexp.MustCompile(pattern).MatchString), "no line matches %s in skippedLines", pattern)
	}
}

func TestDocumentedWalkthroughsRun(t *testing.T) {
	t.Parallel()
	for _, name := range walkthroughPages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runner := newPageRunner(t)
			body, practice, _ := strings.Cut(readPage(t, name), practiceHeading)
			for _, block := range parseCodeBlocks(practice + body) {
				runner.runBlock(name, block)
			}
			require.FileExists(t, runner.terminal.Path(".sqsflow/env"), "the page must start the local stack")
		})
	}
}

// startDownstreams returns the variables that the configs read. The 401 responses have a host, and so a circuit, of their own.
func startDownstreams(t *testing.T) (env []string) {
	model := httptest.NewServer(fakeservices.New(0))
	t.Cleanup(model.Close)
	unauthorized := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	t.Cleanup(unauthorized.Close)
	return []string{"UNAUTHORIZED_URL=" + unauthorized.URL, "LLM_URL=" + model.URL + "/v1", "LLM_KEY=test-key", "LLM_MODEL=large"}
}

// The stack's worker runs testdata/docs/stack.yaml, in which no step calls an outside service.
func TestDocumentedReferenceCommandsRun(t *testing.T) {
	t.Parallel()
	env := startDownstreams(t)
	stack := newPageRunner(t, env...)
	require.NoError(t, os.CopyFS(stack.terminal.Dir, os.DirFS(fixtureDirectory)))
	stack.terminal.StartDev("-c", "stack.yaml", "--in-memory")
	stack.runReferencePage("cmd/sqsflow/" + fixtureDirectory + "/setup.md")

	// A scan of a dead-letter queue hides its messages from other commands, so the pages that scan run in sequence.
	pagesByGroup := map[string][]string{}
	for _, name := range listManualPages(t) {
		switch {
		case slices.Contains(walkthroughPages, name):
		case scanCommandPattern.MatchString(readPage(t, name)):
			pagesByGroup["with scans"] = append(pagesByGroup["with scans"], name)
		default:
			pagesByGroup["without scans"] = append(pagesByGroup["without scans"], name)
		}
	}
	var groups sync.WaitGroup
	for group, names := range pagesByGroup {
		groups.Go(func() {
			t.Run(group, func(t *testing.T) {
				runner := newPageRunner(t, env...)
				require.NoError(t, os.CopyFS(runner.terminal.Dir, os.DirFS(fixtureDirectory)))
				require.NoError(t, os.Symlink(stack.terminal.Path(".sqsflow"), runner.terminal.Path(".sqsflow")))
				for _, name := range names {
					runner.runReferencePage(name)
				}
			})
		})
	}
	groups.Wait()
}

// runReferencePage runs a page against the shared stack. Its commands read the fixture's config and tests, until a block replaces them.
func (r *pageRunner) runReferencePage(name string) {
	config, _, hasEnd := strings.Cut(r.terminal.Read("stack.yaml"), pageConfigEnd)
	require.True(r.t, hasEnd, "stack.yaml lacks %q", pageConfigEnd)
	r.terminal.Write("sqsflow.yaml", config)
	r.terminal.Write("sqsflow.test.yaml", readPage(r.t, "cmd/sqsflow/"+fixtureDirectory+"/sqsflow.test.yaml"))
	r.prelude = loadEnvLine + "\n"
	for _, block := range parseCodeBlocks(readPage(r.t, name)) {
		if slices.ContainsFunc(block.parseShellLines(), func(line shellLine) bool { return strings.HasPrefix(line.text, "sqsflow dev") }) {
			// The shared stack has locked .sqsflow, so this one gets an empty directory. The subtest's cleanup stops it.
			r.t.Run(name, func(t *testing.T) { newPageRunner(t).runBlock(name, block) })
		} else {
			r.runBlock(name, block)
		}
	}
}
