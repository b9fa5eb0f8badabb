package testrun

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// The values of `error` that are retried. The others are reasons.
const (
	errorTransient = "transient"
	errorThrottled = "throttled"
)

// listErrorNames returns the values of `error` that a kind can fail with.
func listErrorNames(kind string) []string {
	switch kind {
	case pipeline.KindWaitForSignal:
		return []string{results.ReasonSignalTimeout}
	case kindExec, pipeline.KindActivity:
		return []string{results.ReasonRefused, errorTransient}
	case kindGo:
		return []string{results.ReasonRefused, errorTransient, errorThrottled}
	}
	return []string{results.ReasonRefused, errorTransient, errorThrottled, results.ReasonUnauthorized, results.ReasonNoQuota}
}

func listStubFields(kind string) []string {
	switch kind {
	case pipeline.KindWaitForSignal:
		return []string{"output", "error", "delay"}
	case pipeline.KindActivity, kindWorkflow:
		return []string{"output", "error", "detail", "expected_request"}
	case kindHTTP, kindLLM:
		return []string{"output", "error", "detail", "effect", "response", "expected_request"}
	}
	return []string{"output", "error", "detail", "effect", "expected_request"}
}

// parseStubList reads one entry of a test's `steps`.
func parseStubList(p *pipeline.Pipeline, f yamlfield.Field) *StubList {
	list := &StubList{IsSequence: f.IsList(), Line: f.Line()}
	var kind string
	var err *NameError
	if list.Target, err = ParseTarget(f.Name); err == nil {
		kind, err = list.Target.FindKind(p)
	}
	if err != nil {
		f.ReportCause(err.Cause, err.Fix)
		return list
	}
	items := []yamlfield.Field{f}
	if list.IsSequence {
		items = f.Items()
	}
	for _, item := range items {
		list.Stubs = append(list.Stubs, parseStub(item.WithName("the stub of "+f.Name), kind))
	}
	return list
}

func parseStub(f yamlfield.Field, kind string) Stub {
	s := f.Section(listStubFields(kind)...)
	s.GetOneOf("output", "error", "response")
	s.GetOneOf("error", "delay")
	request := s.Get("expected_request")
	stub := Stub{Output: parseJSON(s.Get("output")), Delay: s.Get("delay").Duration(0, 0), ExpectedRequest: request.Literal(), Line: request.Line()}
	if _, isMap := stub.ExpectedRequest.(map[string]any); request.IsSet() && !isMap {
		request.Report("must be a map", "name the request's fields, as in `expected_request: {body: {amount: 20}}`")
	}
	if output := s.Get("output"); kind == kindLLM && !output.IsScalar() {
		for _, toolCall := range output.Section(modelOutputFields...).Get("tool_calls").Items() {
			toolCall.WithName("a tool call").Section("id", "name", "arguments").Get("name").Require("my_tool")
		}
	}
	if response := s.Get("response"); response.IsSet() {
		fields := response.SectionOrShorthand("status", "headers", "body")
		stub.Response = &Response{fields.Get("status").Int(http.StatusOK, 200, 599), parseTextMap(fields.Get("headers")), parseJSON(fields.Get("body"))}
	}
	if s.Get("error").IsSet() {
		stub.Failure = parseFailure(s, kind)
	}
	for _, field := range []yamlfield.Field{s.Get("detail"), s.Get("effect")} {
		if field.IsSet() && stub.Failure == nil {
			field.Report("has no effect without error", "add error, or remove it")
		}
	}
	return stub
}

// parseFailure returns the failure that the kind gives for such an error.
func parseFailure(s yamlfield.Section, kind string) *failure.Error {
	name := s.Get("error").Text()
	if isCustom := kind == kindWorkflow || kind == kindGo && failure.CheckCustomReason(name) == nil; !isCustom {
		s.Get("error").Enum(listErrorNames(kind)...)
	}
	f := &failure.Error{Reason: name, Detail: cmp.Or(s.Get("detail").LiteralText(), "its stub has `error: "+name+"`")}
	switch {
	case kind == kindWorkflow:
	case name == errorTransient:
		f.Reason = ""
	case name == errorThrottled:
		f.Reason, f.Class, f.Effect = "", failure.Throttled, failure.EffectNone
	case slices.Contains([]string{kindHTTP, kindLLM, kindEmbed, kindS3}, kind): // a program or a function may have failed halfway
		f.Effect = failure.EffectNone
	}
	if effect := s.Get("effect"); effect.IsSet() {
		if f.Effect = failure.EffectUnknown; effect.Enum("unknown", "none") == "none" {
			f.Effect = failure.EffectNone
		}
	}
	return f
}
