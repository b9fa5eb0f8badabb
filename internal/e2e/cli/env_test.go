package cli_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/internal/dev/faults"
	"github.com/sqsflow/sqsflow/internal/dev/teststack"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
	"github.com/sqsflow/sqsflow/pipeline"
)

const pollInterval = 100 * time.Millisecond

var testTimeout = time.Duration(selectSize(3, 30)) * time.Minute

// selectSize returns full under SQSFLOW_TEST_FULL.
func selectSize(usual, full int) int {
	if os.Getenv("SQSFLOW_TEST_FULL") != "" {
		return full
	}
	return usual
}

// twoStepConfig calls the downstream twice. Configs may use $QUEUE, $TASKS and $DOWNSTREAM.
const twoStepConfig = `
queues:
  - {name: $QUEUE, pipeline: echo, pause_after: 0}
pipelines:
  echo:
    key: ${ .input.id }
    steps:
      - name: first
        timeout: 5s
        http:
          url: $DOWNSTREAM/first
          body: ${ .input }
      - name: second
        timeout: 5s
        retry: {attempts: 1}
        http:
          url: $DOWNSTREAM/second
          body: ${ .input }
    output:
      said: ${ .steps.second.text }
`

// commandRunner runs commands in process, with a config in a temporary directory.
type commandRunner struct {
	t       *testing.T
	dir     string
	options cli.Options
	flags   []string
	// pipelineName replaces "echo" in configs and arguments, and is restored in
	// output. Tests share a Temporal namespace, so their work IDs must differ.
	pipelineName string
}

func newCommandRunner(t *testing.T, config string) *commandRunner {
	runner := &commandRunner{t: t, dir: t.TempDir()}
	runner.flags = []string{"-c", runner.writeFile("sqsflow.yaml", config)}
	return runner
}

func (runner *commandRunner) writeFile(name, content string) string {
	path := filepath.Join(runner.dir, name)
	require.NoError(runner.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(runner.t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func (runner *commandRunner) readFile(name string) string {
	data, err := os.ReadFile(filepath.Join(runner.dir, name))
	require.NoError(runner.t, err)
	return runner.restorePipelineName(string(data))
}

type commandResult struct {
	code           int
	stdout, stderr string
}

// syncBuffer is a buffer that is safe for concurrent use.
type syncBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (w *syncBuffer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.buf.Write(p)
}

func (w *syncBuffer) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.buf.String()
}

func (runner *commandRunner) runCommand(ctx context.Context, stdin string, args ...string) commandResult {
	ctx, cancel := context.WithTimeout(ctx, testTimeout)
	defer cancel()
	var stdout, stderr syncBuffer
	var line []string
	for _, arg := range args {
		line = append(line, strings.ReplaceAll(arg, "echo", cmp.Or(runner.pipelineName, "echo")))
	}
	code := runner.options.Run(ctx, append(line, runner.flags...), strings.NewReader(stdin), &stdout, &stderr)
	return commandResult{code, runner.restorePipelineName(stdout.String()), runner.restorePipelineName(stderr.String())}
}

func (runner *commandRunner) restorePipelineName(output string) string {
	return strings.ReplaceAll(output, cmp.Or(runner.pipelineName, "echo"), "echo")
}

// requireExit runs a command and requires its exit code.
func (runner *commandRunner) requireExit(code int, stdin string, args ...string) commandResult {
	runner.t.Helper()
	r := runner.runCommand(runner.t.Context(), stdin, args...)
	require.Equal(runner.t, code, r.code, "%v\nstdout: %.2000s\nstderr: %.2000s", args, r.stdout, r.stderr)
	return r
}

// waitForOutput runs a command until its stdout contains expected.
func (runner *commandRunner) waitForOutput(expected string, args ...string) {
	runner.t.Helper()
	var r commandResult
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); <-time.After(pollInterval) {
		if r = runner.runCommand(runner.t.Context(), "", args...); strings.Contains(strings.Join(strings.Fields(r.stdout), " "), expected) {
			return
		}
	}
	require.Failf(runner.t, "timed out waiting for output", "%v: expected %q\nstdout: %s\nstderr: %s", args, expected, r.stdout, r.stderr)
}

// testEnv is a commandRunner whose commands reach the test stack through --local.
type testEnv struct {
	*commandRunner
	stack      *teststack.Stack
	queue      *awstest.Queue
	taskQueue  string
	bucket     string
	downstream *fakeDownstream
	// sqsProxy injects faults between the commands and SQS.
	sqsProxy *faults.HTTPProxy
}

func newTestEnv(t *testing.T, queue awstest.QueueOptions, config string) *testEnv {
	t.Parallel()
	stack := teststack.Shared(t)
	env := &testEnv{
		commandRunner: newCommandRunner(t, ""), stack: stack, queue: stack.CreateQueue(t, queue),
		taskQueue: awstest.NewUniqueName("tasks"), bucket: stack.CreateBucket(t), downstream: newFakeDownstream(t),
	}
	env.pipelineName, env.flags = awstest.NewUniqueName("echo"), append(env.flags, "--local")
	env.writeConfig(config)

	endpoints := stack.Endpoints
	env.sqsProxy = env.startProxy(endpoints.SQS)
	// The env file cannot name a CA, so S3 too goes through a proxy that trusts the test one.
	endpoints.SQS, endpoints.S3 = env.sqsProxy.URL(), env.startProxy(endpoints.S3).URL()
	env.writeFile(".sqsflow/env", strings.Join(endpoints.Env(), "\n"))
	return env
}

func (env *testEnv) startProxy(target string) *faults.HTTPProxy {
	proxy, err := faults.NewHTTPProxyTLS(target, env.stack.TLS())
	require.NoError(env.t, err)
	env.t.Cleanup(func() { require.NoError(env.t, proxy.Close()) })
	return proxy
}

func (env *testEnv) writeConfig(config string) {
	config = "results: s3://" + env.bucket + "/jobs\ntask_queue: $TASKS" + config
	env.writeFile("sqsflow.yaml", strings.NewReplacer("echo", env.pipelineName, "$QUEUE", env.queue.Name, "$TASKS", env.taskQueue, "$DOWNSTREAM", env.downstream.URL).Replace(config))
}

func (env *testEnv) loadConfig() *pipeline.Config {
	cfg, err := sqsflow.Load(filepath.Join(env.dir, "sqsflow.yaml"))
	require.NoError(env.t, err)
	return cfg
}

// startService starts `run`, and returns its log and a function that stops it.
func (env *testEnv) startService(args ...string) (log *syncBuffer, stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	log, exited := &syncBuffer{}, make(chan int, 1)
	args = append(append([]string{"run", "--grace=2s"}, args...), env.flags...)
	go func() { exited <- env.options.Run(ctx, args, strings.NewReader(""), io.Discard, log) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if code := <-exited; code != 0 || env.t.Failed() {
			env.t.Errorf("run exited with %d and logged:\n%.4000s", code, log)
		}
	})
	env.t.Cleanup(stop)
	return log, stop
}

func (env *testEnv) waitForDepth(q *awstest.Queue, expected int) {
	env.t.Helper()
	require.Eventually(env.t, func() bool { return q.Depth(env.t) == expected }, testTimeout, pollInterval, "the depth of %s", q.Name)
}

// fakeDownstream returns each request's body, and counts calls by path and job.
type fakeDownstream struct {
	*httptest.Server

	mu    sync.Mutex
	calls map[string]int
	// statuses maps a job's text to the HTTP status that /second returns.
	statuses map[string]int
}

func newFakeDownstream(t *testing.T) *fakeDownstream {
	c := &fakeDownstream{calls: map[string]int{}, statuses: map[string]int{}}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		var job struct{ ID, Text string }
		_ = json.Unmarshal(body, &job)
		c.mu.Lock()
		c.calls[r.URL.Path+" "+job.ID]++
		status := c.statuses[job.Text]
		c.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		if status != 0 && r.URL.Path == "/second" {
			w.WriteHeader(status)
		}
		_, _ = w.Write(body)
	}))
	t.Cleanup(c.Close)
	return c
}

func (c *fakeDownstream) setStatus(text string, status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.statuses[text] = status
}

func (c *fakeDownstream) countCalls(path string, id any) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls[fmt.Sprint(path, " ", id)]
}

// buildJobLines returns n jobs whose IDs count from 0 and whose texts cycle through texts.
func buildJobLines(n int, texts ...string) string {
	var lines strings.Builder
	for i := range n {
		fmt.Fprintf(&lines, `{"id":"%d","text":%q}`+"\n", i, texts[i%len(texts)])
	}
	return lines.String()
}

func decodeJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}
