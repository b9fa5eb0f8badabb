package cli_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStarterPassesItsTests(t *testing.T) {
	t.Parallel()
	runner := &commandRunner{t: t, dir: t.TempDir()}
	runner.flags = []string{"-c", filepath.Join(runner.dir, "sqsflow.yaml")}
	runner.requireExit(0, "", "init")
	require.Contains(t, runner.requireExit(0, "", "test").stdout, "2 passed, 0 failed")
	require.Contains(t, runner.requireExit(0, "", "test", "--run", "frequent").stdout, "1 passed, 0 failed")
	runner.requireExit(2, "", "test", "--run", "absent")

	firstLine, _, _ := strings.Cut(runner.readFile("sqsflow.yaml"), "\n")
	require.Equal(t, runner.requireExit(0, "", "schema").stdout, runner.readFile(strings.TrimPrefix(firstLine, "# yaml-language-server: $schema=")))

	line := append(append([]string{"__complete", "test"}, runner.flags...), "--run", "")
	runner.flags = nil
	require.Contains(t, runner.requireExit(0, "", line...).stdout, "a message without an ID is dead-lettered\n")
}

func TestFailingTestShowsDifference(t *testing.T) {
	t.Parallel()
	runner := newCommandRunner(t, offlineConfig)
	path := runner.writeFile("a.test.yaml", `- name: values
  input: {id: 1, tags: [a, b]}
  steps:
    first: {expected_request: {method: POST, form: null, body: {tags: [a]}}}
    second: {output: {text: {greeting: hi, extra: 1}}}
  expected:
    output: {said: {greeting: hello}}
- name: missing stub
  input: {id: 1}
  steps: {first: {}}
- name: unexpected failure
  input: {id: 1}
  steps:
    first: [{error: refused}, {}]
    second: {expected_request: {}}
- name: unexpected success
  input: {id: 1}
  steps: {first: {}, second: {}}
  expected: {reason: refused, undone: [first], work_id: echo.2, min_duration: 1h}
- name: extra call
  input: {id: 1}
  steps: {first: []}
`)
	require.Equal(t, `FAIL  values
      FILE:4: request of first at .body.tags[1]:
        expected: (absent)
        actual:   "b"
      FILE:7: output at .said.extra:
        expected: (absent; the fields are greeting)
        actual:   1
      FILE:7: output at .said.greeting:
        expected: "hello"
        actual:   "hi"
FAIL  missing stub
      FILE:8: second was called, and has no stub; add one, as in `+"`second: {output: ...}`"+`
FAIL  unexpected failure
      FILE:14: first: expected 2 calls, actual 1
      FILE:15: second: expected a call, actual none
      FILE:11: the job:
        expected: completes
        actual:   fails as refused: step first: its stub has `+"`error: refused`"+`
FAIL  unexpected success
      FILE:19: the job:
        expected: fails as refused
        actual:   completes with {"said":null}
      FILE:19: undone:
        expected: ["first"]
        actual:   []
      FILE:19: work_id:
        expected: "echo.2"
        actual:   "echo.1"
      FILE:19: duration:
        expected: at least 1h0m0s
        actual:   0s
FAIL  extra call
      FILE:22: first: expected 0 calls, actual 1 or more
0 passed, 5 failed
`, strings.ReplaceAll(runner.requireExit(1, "", "test").stdout, path, "FILE"))

	var report struct {
		Failed int
		Tests  []struct {
			Calls []struct{ Request struct{ URL string } }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(runner.requireExit(1, "", "test", "--json", path).stdout), &report))
	require.Equal(t, 5, report.Failed)
	require.Equal(t, "http://127.0.0.1:1/second", report.Tests[0].Calls[1].Request.URL)
}

func TestBadTestFileNamesLineAndFix(t *testing.T) {
	t.Parallel()
	runner := newCommandRunner(t, offlineConfig)
	require.Contains(t, runner.requireExit(2, "", "test").stderr, "has no *.test.yaml file")
	for line, expected := range map[string]string{
		"expcted: {}":                                `did you mean "expected"?`,
		"pipeline: ecko":                             `did you mean "echo"?`,
		"start_time: today":                          "write an RFC 3339 time",
		"steps: {frist: {}}":                         `no step "frist"; did you mean "first"?`,
		`steps: {"first[0]": {}}`:                    "too many indexes",
		"steps: {undo first: {}}":                    "step first has no undo; remove its stub",
		"steps: {first fallback 1: {}}":              "has no fallback 1",
		"steps: {first: {id: 1}}":                    `the stub of first has no field "id"; use one of: output`,
		"steps: {first: {error: refsued}}":           `did you mean "refused"?`,
		"steps: {first: {output: 1, response: 200}}": "keep one of them",
		"steps: {first: {expected_request: x}}":      "must be a map",
		"expected: {detail: x}":                      "add `reason`",
	} {
		runner.writeFile("a.test.yaml", "- name: a\n  input: {id: 1}\n  "+line+"\n")
		output := runner.requireExit(2, "", "test")
		require.Contains(t, output.stderr, "a.test.yaml:3: ", line)
		require.Contains(t, output.stderr, expected, line)
		require.Empty(t, output.stdout, line)
	}
	runner.writeFile("a.test.yaml", "name: a\n")
	require.Contains(t, runner.requireExit(2, "", "test").stderr, "a.test.yaml:1: a test file must be a list of tests")
}
