package pipeline

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/redact"
)

// configPrefix leaves the next line, number 7, inside a step named a.
const configPrefix = `results: s3://results
pipelines:
  p:
    key: ${ .input.id }
    steps:
      - name: a
`

// buildStepConfig makes a config from the fields of step a. A line that starts with "-"
// begins another step.
func buildStepConfig(fields string) string {
	var b strings.Builder
	for line := range strings.Lines(fields) {
		if !strings.HasPrefix(line, "-") {
			b.WriteString("  ")
		}
		b.WriteString("      " + line)
	}
	return configPrefix + b.String() + "\n"
}

func mustParse(t testing.TB, text string) *Config {
	t.Helper()
	c, err := Parse("f.yaml", []byte(text))
	require.NoError(t, err)
	return c
}

func readExampleConfig(t testing.TB) string {
	data, err := os.ReadFile("testdata/documents.yaml")
	require.NoError(t, err)
	return string(data)
}

func TestParseFillsDefaults(t *testing.T) {
	t.Parallel()
	c := mustParse(t, readExampleConfig(t))
	q, p := c.Queues[0], c.Pipelines["summarize"]
	require.Equal(t, &Queue{Name: "documents", Pipeline: q.Pipeline, MaxInFlight: 1000, MaxWaiting: 50_000, Visibility: time.Minute,
		PauseAfter: 20, Envelope: "auto", Body: "json"}, q)
	require.Equal(t, Pool{Concurrency: 4, Rate: 20}, c.Pools["gpu"])
	notes, publish := p.Steps[1], p.Steps[2]
	require.Equal(t, []string{"chunks"}, notes.Needs)
	require.Equal(t, 16, notes.Parallel)
	require.Equal(t, Retry{Attempts: 20, Initial: time.Second, Max: time.Minute}, notes.Retry)
	require.Equal(t, []time.Duration{10 * time.Minute, time.Minute}, []time.Duration{notes.Timeout, notes.Heartbeat})
	require.Zero(t, publish.Undo.Retry.Attempts)

	require.Equal(t, action.Reads{Input: true, Item: true}, notes.usage.Reads())
	require.Equal(t, action.Reads{Steps: []string{"chunks"}}, notes.Each.Reads())
	require.Equal(t, action.Reads{Input: true}, publish.Undo.usage.Reads())
	require.Equal(t, []redact.Variable{{Name: "LLM_KEY", Secret: true}, {Name: "LLM_URL"}}, c.env)
	require.Equal(t, []string{"id", "model", "revision", "text"}, c.PayloadFields(q))
	require.Equal(t, []*Pipeline{p}, c.Routes(q))
}

func TestStepDigestIgnoresLayout(t *testing.T) {
	t.Parallel()
	clean := readExampleConfig(t)
	digests := func(text string) (all []string) {
		for _, s := range mustParse(t, text).Pipelines["summarize"].Steps {
			all = append(all, s.Digest)
		}
		return all
	}
	for name, variant := range map[string]string{
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"markers":      "%YAML 1.2\n---\n# ${ note }\n" + clean + "...\n",
		"spacing":      strings.NewReplacer("${ ", "${", " | ", "|").Replace(clean),
		"merge":        "x-fast: &fast {timeout: 2s, name: other}\n" + strings.Replace(clean, "timeout: 2s", "<<: *fast", 1),
	} {
		require.Equal(t, digests(clean), digests(variant), name)
	}
	edited := digests(strings.Replace(clean, "Summarize:", "Shorten:", 1))
	require.Equal(t, digests(clean)[0], edited[0])
	require.NotEqual(t, digests(clean)[1], edited[1])
}

func TestParseAcceptsValidSteps(t *testing.T) {
	t.Parallel()
	for _, fields := range []string{
		"jq: |\n  {id: .input.id} # ${ a note\n  | .id",
		"jq: ${ .input }  # uses ${ .input }",
		"jq: '{id: .input.id}'",
		"go: f\n- name: b\nneeds: []\ngo: {func: f, with: null}\n- name: c\nneeds: [a, b]\njq: .steps.a",
		"go: f\nundo:\n  go:\n    func: g\n    with: ${ [.steps.a, .output, .error, .undoing_key] }",
		"each: [1, 2]\nwhen: ${ .item > 1 }\nexec: [echo, \"${ .index }\", '${ .item }', 007]",
		"http: http://localhost:${ env.PORT }/x#${ .input.id }\npoll:\n  until: ${ .output.done }\n  for: 2d",
		"llm:\n  model: m\n  prompt: |\n    Ticket #${ .input.id }\n    \ta: ${ {id: .input.id} }\n  schema: {type: object}",
		"s3: {bucket: b, key: '${ .input.key }', as: text}",
		"activity: {type: T, task_queue: theirs}\nwhen: ${ env.ON == \"1\" }",
	} {
		_, err := Parse("f.yaml", []byte(buildStepConfig(fields)))
		require.NoError(t, err, fields)
	}
}

func TestYAMLScalarsKeepTheirValue(t *testing.T) {
	t.Parallel()
	c := mustParse(t, buildStepConfig("go: f\neach: [123456789012345678901234567890, 1.10, 007, 0x1F, 1e3, .5, -2, no, true, ~, '1', !!str 2]"))
	v, ok := c.Pipelines["p"].Steps[0].Each.Static()
	require.True(t, ok)
	require.Equal(t, `[123456789012345678901234567890,1.10,"007",31,1e3,0.5,-2,"no",true,null,"1","2"]`, mustEncode(t, v))
}

func TestQuotingErrorsSuggestValidLine(t *testing.T) {
	t.Parallel()
	for unquoted, quoted := range map[string]string{
		`with: ${ {id: .input.x} }`:                    `with: '${ {id: .input.x} }'`,
		`with: Ticket #${ .input.x }`:                  `with: 'Ticket #${ .input.x }'`,
		`with: It's #1 for ${ .input.x }`:              `with: 'It''s #1 for ${ .input.x }'`,
		`with: #${ .input.x }`:                         `with: '#${ .input.x }'`,
		`with: Summarize: ${ .input.x }`:               `with: 'Summarize: ${ .input.x }'`,
		`with: [a, ${ .input.x }, b-${ .input.y }]`:    `with: [a, '${ .input.x }', 'b-${ .input.y }']`,
		`with: {u: http://h/${ .input.x }, v: "${1}"}`: `with: {u: 'http://h/${ .input.x }', v: "${1}"}`,
		`jq: {id: .input.x}`:                           `jq: '{id: .input.x}'`,
		`jq: [.input.x, 1] | add # sum`:                `jq: '[.input.x, 1] | add'`,
		`jq: .input | {id: .x}`:                        `jq: '.input | {id: .x}'`,
		`jq: "a" + .input.x`:                           `jq: '"a" + .input.x'`,
	} {
		prefix, line := "", 7
		if strings.HasPrefix(unquoted, "with") {
			prefix, line = "go:\n  func: f\n  ", 9
		}
		t.Run(unquoted, func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(buildStepConfig(prefix+unquoted)))
			var configErr *ConfigError
			require.ErrorAs(t, err, &configErr)
			require.Equal(t, "quote it: "+quoted, configErr.Fix)
			require.Equal(t, line, configErr.Line)
			require.EqualError(t, err, configErr.Error())
			mustParse(t, buildStepConfig(prefix+quoted))
		})
	}
}

func TestParseRejectsInvalidConfigs(t *testing.T) {
	t.Parallel()
	valid := buildStepConfig("go: f")
	nestedAliases := "x-0: &a0 [x, x]\n"
	for i := range 60 {
		nestedAliases += fmt.Sprintf("x-%d: &a%d [*a%d, *a%[3]d]\n", i+1, i+1, i)
	}
	for _, c := range []struct{ config, expected string }{
		{"", ":1: the file is empty"},
		{"r\x00e\x00", "not UTF-8"},
		{valid + "---\na: 1\n", ":9: .*second YAML document"},
		{configPrefix + "\tgo: f\n", ":7: .*tab"},
		{nestedAliases + valid, "too large once its aliases"},
		{"a: " + strings.Repeat("[", 100_000), "nested more than 200"},
		{strings.TrimPrefix(valid, "results: s3://results\n"), "results is required"},
		{strings.Replace(valid, "${ .input.id }", "id", 1), ":4: key has no expression"},
		{strings.Replace(valid, ".input.id", "[.input.id, now]", 1), ":4: key uses now"},
		{strings.Replace(valid, "  p:", "  p.q:", 1), `:3: a pipeline cannot be named "p.q"`},
		{valid + strings.Repeat("      - {name: b, go: f}\n", maxSteps), "201 steps"},
		{valid + "queues: [{name: q, pipeline: pp}]", `:8: .*did you mean "p"`},
		{valid + "queues: [{name: q, visibility: 13h}]", "up to 12h"},
		{valid + "queues: [{name: q}, {name: q}]", "listed twice"},
		{valid + "    allowed_hosts: [https://example.com]", ":8: .*no scheme"},
		{valid + "    allowed_buckets: [uploads]", ":8: .*s3://bucket/prefix"},
		{valid + "pools: {gpu: {rate: 20}}", "20/s"},
		{buildStepConfig("go: f\ngo: g"), `:8: "go" is already set on line 7`},
		{buildStepConfig("go: *f"), `:7: \*f has no anchor`},
		{buildStepConfig("go: f\ntimout: 1s"), `:8: .*did you mean "timeout"`},
		{buildStepConfig("go: f\ntimeout: 30"), ":8: .*`timeout: 30s`"},
		{buildStepConfig("go: f\nheartbeat: 500ms"), "at least 1s"},
		{buildStepConfig("go: f\njq: ."), "together with"},
		{buildStepConfig("optional: true"), ":6: step a does not say what to do"},
		{buildStepConfig("go: f\nneeds: [b]\n- name: b\ngo: f"), ":8: .*not above"},
		{buildStepConfig("go: f\n- name: a\ngo: f"), "is taken"},
		{buildStepConfig("go: f\n- name: b\nneeds: []\njq: .steps.a"), ":10: .*does not need"},
		{buildStepConfig("go: f\n- name: b\njq: .steps.aa"), `did you mean "a"`},
		{buildStepConfig("go: f\n- name: b-c\ngo: f\n- name: d\njq: .steps.b-c"), `write .steps\["b-c"\]`},
		{buildStepConfig("jq: .item"), "has each"},
		{buildStepConfig("jq: .message.id"), "only in key"},
		{buildStepConfig("jq: .text"), "write .input.text"},
		{buildStepConfig("jq: {a: 1}"), "quote it"},
		{buildStepConfig("jq: nope(1)"), "function not defined"},
		{buildStepConfig("jq: env.API_TOKEN"), "secret env.API_TOKEN"},
		{buildStepConfig("jq: $ENV"), "all of env"},
		{buildStepConfig("jq: env.X\n- name: b\nllm: {model: m, prompt: p, api_key: '${ env.X }'}"), ":7: .*secret env.X"},
		{buildStepConfig("jq: .input | presign"), "uses presign"},
		{buildStepConfig("go: f\nwhen: .input.ok"), `write \$\{ .input.ok \}`},
		{buildStepConfig("go: f\nwhen: ${ .input.n } > 3"), "inside one"},
		{buildStepConfig("go: f\nbatch: 3"), "without each"},
		{buildStepConfig("go: f\npool: gpu"), "not defined"},
		{buildStepConfig("go: f\nretry: {unknown: fail}\npoll: {until: '${ .output }'}"), "forbids"},
		{buildStepConfig("activity: {type: T}"), "task_queue is required"},
		{buildStepConfig("activity: {type: T, task_queue: sqsflow}"), "own workers"},
		{buildStepConfig("activity: {type: T, task_queue: t}\npool: gpu"), "cannot limit an activity"},
		{buildStepConfig("activity: {type: T, task_queue: t, with: '${ env.A }'}"), "enter Temporal's history"},
		{buildStepConfig("http: example.com/x"), "start with http"},
		{buildStepConfig("http: https://example.com${ .input.path }"), "host"},
		{buildStepConfig("http: http://h/${ .input.id"), "no closing"},
		{buildStepConfig("llm: {model: m, prompt: p, schema: {type: objekt}}"), "invalid JSON Schema"},
		{buildStepConfig("llm: {model: m, prompt: p, schema: {$ref: 'other.json'}}"), "invalid JSON Schema"},
		{buildStepConfig("exec: python3 step.py"), "no shell"},
		{buildStepConfig("s3: bucket/key"), "not an S3 reference"},
	} {
		t.Run(c.expected, func(t *testing.T) {
			_, err := Parse("f.yaml", []byte(c.config))
			require.Error(t, err)
			require.Regexp(t, c.expected, err.Error())
		})
	}
}

func FuzzParse(f *testing.F) {
	f.Add(readExampleConfig(f))
	f.Add(buildStepConfig("exec: [a, ${ .input }]\nundo: &u {jq: {a: .b}}\n<<: [*u]"))
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse("f.yaml", []byte(text)); err != nil {
			var configErr *ConfigError
			require.ErrorAs(t, err, &configErr)
			require.Positive(t, configErr.Line)
			require.NotEmpty(t, configErr.Fix)
		}
	})
}
