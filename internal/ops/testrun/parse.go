package testrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/limitedfile"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/pipeline"
)

// FileSuffix ends the name of a test file.
const FileSuffix = ".test.yaml"

// LoadCases reads the test files at paths, or with none those beside the config. The error has a *pipeline.ConfigError for each error in a file.
func LoadCases(cfg *pipeline.Config, configPath string, paths []string) (cases []*Case, err error) {
	if len(paths) == 0 {
		if paths, err = listFiles(filepath.Dir(configPath)); err != nil {
			return nil, err
		}
	}
	var errs []error
	for _, path := range paths {
		data, err := limitedfile.Read(path)
		if err == nil {
			var parsed []*Case
			parsed, err = ParseCases(cfg, path, data)
			cases = append(cases, parsed...)
		}
		errs = append(errs, err)
	}
	return cases, errors.Join(errs...)
}

func listFiles(directory string) (paths []string, _ error) {
	entries, err := os.ReadDir(directory)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), FileSuffix) && !strings.HasPrefix(entry.Name(), ".") { // editors' lock files are hidden
			paths = append(paths, filepath.Join(directory, entry.Name()))
		}
	}
	if err == nil && paths == nil {
		err = fmt.Errorf("directory %q has no *%s file; write one as `sqsflow test --help` shows", directory, FileSuffix)
	}
	return paths, err
}

// ParseCases reads one test file. filename is only for messages.
func ParseCases(cfg *pipeline.Config, filename string, data []byte) (cases []*Case, _ error) {
	root := yamlfield.Parse(data).WithName("a test file")
	if root.IsSet() && (!root.IsList() || root.IsEmptyList()) {
		root.Report("must be a list of tests", "start each test with `- name: ...`")
	} else {
		for _, item := range root.Items() {
			cases = append(cases, parseCase(cfg, item.WithName("a test")))
			cases[len(cases)-1].File = filename
		}
	}
	var errs []error
	for _, e := range root.Errors() {
		errs = append(errs, &pipeline.ConfigError{File: filename, Line: e.Line, Cause: e.Cause, Fix: e.Fix})
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	return cases, nil
}

func parseCase(cfg *pipeline.Config, f yamlfield.Field) *Case {
	s := f.Section("name", "pipeline", "input", "message", "env", "start_time", "steps", "expected")
	c := &Case{Name: s.Get("name").Require("an order is shipped").LiteralText(), Line: f.Line(), expected: parseExpectation(s.Get("expected"))}
	c.job = PipelineJob{
		Config: cfg, Pipeline: parsePipelineName(cfg, s.Get("pipeline")), Payload: parseJSON(s.Get("input").Require("{id: 7}")), Message: parseMessage(s.Get("message")),
	}
	c.options.Env = parseTextMap(s.Get("env"))
	if text := s.Get("start_time").Text(); text != "" {
		var err error
		if c.options.StartTime, err = time.Parse(time.RFC3339, text); err != nil {
			s.Get("start_time").Report(fmt.Sprintf("cannot be %q", text), "write an RFC 3339 time such as 2027-01-02T15:04:05Z")
		}
	}
	if c.job.Pipeline != nil {
		for _, entry := range s.Get("steps").Entries() {
			c.options.Stubs = append(c.options.Stubs, parseStubList(c.job.Pipeline, entry))
		}
	}
	return c
}

// FindPipeline returns the pipeline with a name, which may be empty if the config has one pipeline.
func FindPipeline(cfg *pipeline.Config, name string) (*pipeline.Pipeline, *NameError) {
	names := slices.Sorted(maps.Keys(cfg.Pipelines))
	switch {
	case name == "" && len(names) == 1:
		return cfg.Pipelines[names[0]], nil
	case name == "":
		return nil, &NameError{fmt.Sprintf("the test names no pipeline, and the config has %d", len(names)), "set pipeline to one of: " + strings.Join(names, ", ")}
	case cfg.Pipelines[name] == nil:
		return nil, &NameError{fmt.Sprintf("the config has no pipeline %q", name), yamlfield.SuggestName(name, names)}
	}
	return cfg.Pipelines[name], nil
}

func parsePipelineName(cfg *pipeline.Config, f yamlfield.Field) *pipeline.Pipeline {
	p, err := FindPipeline(cfg, f.Text())
	if err != nil {
		f.ReportCause(err.Cause, err.Fix)
	}
	return p
}

// parseJSON returns nil if f is not set.
func parseJSON(f yamlfield.Field) json.RawMessage {
	if !f.IsSet() {
		return nil
	}
	data, err := jsonvalue.Encode(f.Literal())
	if err != nil {
		f.Report("cannot be used: "+err.Error(), "correct that value")
	}
	return data
}

func parseTextMap(f yamlfield.Field) map[string]string {
	texts := map[string]string{}
	for _, entry := range f.Entries() {
		texts[entry.Name] = entry.LiteralText()
	}
	return texts
}

func parseMessage(f yamlfield.Field) pipeline.Message {
	s := f.Section(expr.MessageFields...)
	s.Get("event").Section(expr.EventFields...)
	return pipeline.Message{ID: s.Get("id").LiteralText(), Group: s.Get("group").LiteralText(), Attributes: parseTextMap(s.Get("attributes")), Event: parseTextMap(s.Get("event"))}
}

func parseExpectation(f yamlfield.Field) expectation {
	s := f.Section("output", "reason", "step", "detail", "undone", "work_id", "min_duration", "max_duration")
	s.GetOneOf("output", "reason")
	for _, field := range []yamlfield.Field{s.Get("step"), s.Get("detail")} {
		if field.IsSet() && !s.Get("reason").IsSet() {
			field.Report("describes a failure, and the test expects none", "add `reason`, or remove it")
		}
	}
	parseText := func(name string) expectedValue[string] {
		return newExpectedValue(s.Get(name), s.Get(name).LiteralText())
	}
	parseDuration := func(name string) expectedValue[time.Duration] {
		return newExpectedValue(s.Get(name), s.Get(name).Duration(0, 0))
	}
	undone := []any{}
	for _, item := range s.Get("undone").Items() {
		undone = append(undone, item.Text())
	}
	return expectation{
		line: f.Line(), output: newExpectedValue(s.Get("output"), s.Get("output").Literal()), undone: newExpectedValue[any](s.Get("undone"), undone),
		workID: parseText("work_id"), reason: parseText("reason"), step: parseText("step"), detail: parseText("detail"),
		minDuration: parseDuration("min_duration"), maxDuration: parseDuration("max_duration"),
	}
}

func newExpectedValue[T any](f yamlfield.Field, value T) expectedValue[T] {
	if !f.IsSet() {
		return expectedValue[T]{}
	}
	return expectedValue[T]{value, f.Line()}
}
