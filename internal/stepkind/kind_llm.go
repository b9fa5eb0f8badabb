package stepkind

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"sync"

	"github.com/openai/openai-go/v3"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// llmSpec is a chat call. Exactly one of prompt and messages is set. The other templates may be nil.
type llmSpec struct {
	modelEndpoint
	system, prompt, messages *expr.Template
	schema, tools            *expr.Template
	// staticSchema is the compiled schema, if it has no expression.
	staticSchema                 *jsonschema.Schema
	isStream, keepsTruncatedText bool
	// acceptedForms maps the name of a model that refused the first requestForm to the one that it accepted.
	acceptedForms sync.Map
}

// requestForm has the parts of a request that a server may not support.
type requestForm struct {
	schemaMode schemaMode
	isStream   bool
}

func parseLLM(f yamlfield.Field, access yamlfield.Access) Spec {
	endpoint, s := parseModelEndpoint(f, access, "system", "prompt", "messages", "schema", "tools", "stream", "on_truncation")
	if _, ok := s.GetOneOf("prompt", "messages"); !ok {
		f.Report("has no prompt", "add prompt or messages")
	}
	spec := &llmSpec{
		modelEndpoint:      endpoint,
		system:             s.Get("system").TextTemplate(access),
		prompt:             s.Get("prompt").TextTemplate(access),
		messages:           s.Get("messages").ListTemplate(access),
		schema:             s.Get("schema").MapTemplate(access),
		tools:              s.Get("tools").ListTemplate(access),
		isStream:           !s.Get("stream").IsSet() || s.Get("stream").Bool(),
		keepsTruncatedText: s.Get("on_truncation").Enum("fail", "keep") == "keep",
	}
	if spec.schema != nil && spec.schema.Shape() == expr.ShapeMap {
		if schema, ok := spec.schema.Static(); ok {
			var err error
			if spec.staticSchema, err = compileSchema(schema); err != nil {
				s.Get("schema").ReportCause("schema: "+err.Error(), "correct it; a $ref may point only inside it")
			}
		}
	}
	if spec.keepsTruncatedText && spec.schema != nil {
		s.Get("on_truncation").Report("cannot be keep with a schema, since truncated JSON is not valid", "remove one of them")
	}
	built := spec.buildSpec(spec.execute, spec.system, spec.prompt, spec.messages, spec.schema, spec.tools)
	built.Model.HasOutputTokens = true
	return built
}

func (spec *llmSpec) execute(ctx context.Context, c *call) (action.Output, error) {
	chat, client := spec.evalRequest(ctx, c), spec.evalClient(ctx, c)
	spec.reportChatRequest(ctx, client, chat)
	_, hasStreamParam := chat.params["stream"]
	firstForm, complete := requestForm{modeJSONSchema, spec.isStream && !hasStreamParam}, client.completeWithOpenAI
	if spec.isBedrock && c.StubResponse == nil {
		firstForm.schemaMode, complete = modeStrictSchema, client.completeWithBedrock
	}
	if firstForm.isStream && c.err == nil && spec.headers["Accept-Encoding"] == nil {
		client.header.Del("Accept-Encoding") // a proxy that compresses a stream may buffer it
	}
	form := firstForm
	if accepted, ok := spec.acceptedForms.Load(chat.model); ok {
		form = accepted.(requestForm)
		form.isStream = form.isStream && firstForm.isStream
	}
	for {
		body := spec.encodeRequest(c, chat, form)
		if c.err != nil {
			return action.Output{}, c.err
		}
		builder := newCompletionBuilder()
		completion, err := complete(ctx, body, builder)
		if err == nil {
			if form != firstForm && !c.isHostFromJob {
				spec.acceptedForms.Store(chat.model, form)
			}
			return chat.convertCompletion(completion)
		}
		refusal, canRetry := errors.AsType[*responseError](err)
		if canRetry {
			form, canRetry = chat.selectNextForm(form, refusal)
		}
		if !canRetry {
			return chat.countPartialResponse(builder), classifyModelError(ctx, chat.model, err)
		}
	}
}

// streamRefusalPattern is broad, because a wrong match costs only one more refusal.
var streamRefusalPattern = regexp.MustCompile(`(?i)\bstream|ResponseStream`)

// selectNextForm returns the form to try after a server refused form.
func (r *chatRequest) selectNextForm(form requestForm, refusal *responseError) (next requestForm, ok bool) {
	isUnsupported := refusal.cause == causeBadRequest || refusal.cause == causeForbidden || refusal.failure.Status == http.StatusNotImplemented
	if form.isStream && isUnsupported && streamRefusalPattern.Match(refusal.body) {
		return requestForm{schemaMode: form.schemaMode}, true
	}
	form.schemaMode, ok = selectNextMode(form.schemaMode, refusal.cause)
	return form, ok && r.schemaToSend != nil
}

var eventStreamStartPattern = regexp.MustCompile(`^\s*(:|data:|event:|id:|retry:)`)

// completeWithOpenAI reads a stream or one JSON value, whichever of them was requested. builder keeps what a failed stream delivered.
func (m modelClient) completeWithOpenAI(ctx context.Context, request []byte, builder *completionBuilder) (*openai.ChatCompletion, error) {
	var res *http.Response
	service := openai.NewChatCompletionService(m.buildOpenAIOptions(request, &res)...)
	if _, err := service.New(ctx, openai.ChatCompletionNewParams{}); err != nil {
		return nil, err
	}
	defer res.Body.Close()
	body := openResponse(res)
	buffered := bufio.NewReader(&errorRecorder{reader: body.body})
	body.body = buffered
	// Servers mislabel both formats, so the content decides.
	if start, _ := buffered.Peek(16); eventStreamStartPattern.MatchString(strings.TrimPrefix(string(start), "\uFEFF")) {
		return m.rules.readEventStream(ctx, res, buffered, builder)
	}
	var completion openai.ChatCompletion
	return &completion, readJSONResponse(ctx, res, body, &completion)
}
