//go:build !nodev

package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/devtest"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

const (
	outputTimeout = time.Minute
	loadEnvLine   = ". .sqsflow/env"
)

var (
	// emptySelectionPattern matches the note of a command that exits 0 after it selected no job or message.
	emptySelectionPattern = regexp.MustCompile(`no job matches|no jobs\n|no dead-letter messages found|found no object|(back|deleted?|exported) 0 `)
	listenFlagPattern     = regexp.MustCompile(` --listen \S+`)
	collectorURLPattern   = regexp.MustCompile(`(OTEL_\w+_ENDPOINT=)\S+`)
)

// pageRunner runs the code blocks of pages in one temporary directory.
type pageRunner struct {
	t *testing.T
	// terminal runs sqsflow, and shell runs sh in the same directory.
	terminal, shell *devtest.Terminal
	// prelude loads the stack's variables into the shell, once a page has done so.
	prelude string
	// serviceCommands are the `sqsflow run` commands so far, which are not repeated. Several pages show the same one.
	serviceCommands []string
}

// newPageRunner returns a runner in an empty directory. env has additional K=V variables.
func newPageRunner(t *testing.T, env ...string) *pageRunner {
	binDirectory := t.TempDir()
	terminal := devtest.New(t)
	// Most of a short command's CPU time is package initialization, which a higher GOGC shortens.
	terminal.Env = slices.Concat(env, []string{"GOGC=400", "PATH=" + binDirectory + string(os.PathListSeparator) + os.Getenv("PATH")})
	require.NoError(t, os.Symlink(terminal.Program[0], filepath.Join(binDirectory, "sqsflow")))
	shell := *terminal
	shell.Program = harness.Program{"sh"}
	return &pageRunner{t: t, terminal: terminal, shell: &shell}
}

// runBlock saves a block that names its file, and runs each line of a shell block that is not in skippedLines.
func (r *pageRunner) runBlock(pageName string, block codeBlock) {
	if header, _, _ := strings.Cut(block.text, "\n"); header == configHeader || header == testHeader {
		r.terminal.Write(strings.TrimPrefix(header, "# "), block.text)
	}
	for _, line := range block.parseShellLines() {
		if isSkipped(pageName, line) {
			continue
		}
		require.True(r.t, isRunnable(line), "%s: %s", pageName, line.text)
		if line.text == loadEnvLine {
			r.prelude = loadEnvLine + "\n"
			continue
		}
		switch args := parseInvocations(line.text)[0]; {
		case args[0] == "dev":
			r.terminal.StartDev(args[1:]...)
		case args[0] == "run":
			r.runService(line)
		case args[0] == "status" && strings.Contains(line.text, "--watch"):
			r.runUntilReady(line.text, func(p *harness.Process) error { return p.WaitForLog(r.terminal.Ctx, "PIPELINE", 1) })
		default:
			r.runLine(pageName, line)
		}
	}
}

// runLine requires exit code 0. Jobs run in the background, so it repeats a line until
// that prints the output that the page shows, and selects at least one job or message.
func (r *pageRunner) runLine(pageName string, line shellLine) {
	ctx, cancel := context.WithTimeout(r.terminal.Ctx, outputTimeout)
	defer cancel()
	var output devtest.Output
	startedAt := time.Now()
	err := harness.WaitUntil(ctx, "the documented output and a non-empty selection", func() (bool, error) {
		output = r.shell.TryRun("-c", r.prelude+line.text)
		text := output.Stdout + output.Stderr
		return containsOutput(text, line.outputLines) && !emptySelectionPattern.MatchString(text), nil
	})
	r.t.Logf("%s: $ %s (%s)\n%s%s", pageName, line.text, time.Since(startedAt).Round(time.Millisecond), output.Stdout, output.Stderr)
	require.NoError(r.t, err, "expected: %q", line.outputLines)
	require.Zero(r.t, output.Code, line.text)
}

// runService runs a `sqsflow run` line until /readyz returns 200. It replaces the line's addresses with free loopback ports.
func (r *pageRunner) runService(line shellLine) {
	collector := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer collector.Close()
	text := collectorURLPattern.ReplaceAllString(listenFlagPattern.ReplaceAllString(line.text, ""), "${1}"+collector.URL)
	text = strings.Replace(text, "sqsflow run", "sqsflow run --listen 127.0.0.1:0", 1)
	text, _, _ = strings.Cut(text, " #")
	text = strings.TrimSpace(text)
	if slices.Contains(r.serviceCommands, text) {
		return
	}
	r.serviceCommands = append(r.serviceCommands, text)
	r.runUntilReady(text, func(p *harness.Process) error { return p.WaitUntilReady(r.terminal.Ctx) })
}

// runUntilReady starts a command that runs until it gets a signal. It requires exit code 0 after a SIGTERM.
func (r *pageRunner) runUntilReady(text string, waitUntilReady func(*harness.Process) error) {
	startedAt := time.Now()
	process := r.shell.Start("-c", r.prelude+"exec env "+text)
	require.NoError(r.t, waitUntilReady(process), text)
	require.NoError(r.t, process.Stop(r.terminal.Ctx), text)
	r.t.Logf("$ %s (%s)\n%s", text, time.Since(startedAt).Round(time.Millisecond), process.Log())
}

// containsOutput ignores the order of lines and the width of columns. In an expected line, "..." is any text.
func containsOutput(actual string, expectedLines []string) bool {
	normalizeSpaces := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, line := range expectedLines {
		for part := range strings.SplitSeq(line, "...") {
			if !strings.Contains(normalizeSpaces(actual), normalizeSpaces(part)) {
				return false
			}
		}
	}
	return true
}
