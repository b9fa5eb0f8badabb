package stepkind

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/openai/openai-go/v3"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/results"
)

// The finish reasons of an unusable response, in lower case. They are those of OpenAI, Anthropic, Gemini, Bedrock, Mistral, Cohere, DeepSeek and vLLM.
var (
	truncatedFinishReasons = []string{"length", "model_length", "max_tokens", "model_context_window_exceeded", "error_limit"}
	filteredFinishReasons  = []string{
		"content_filter", "content_filtered", "guardrail_intervened", "refusal", "error_toxic", "safety", "recitation", "language",
		"blocklist", "prohibited_content", "spii", "image_safety", "image_prohibited_content", "image_recitation",
	}
	malformedFinishReasons = []string{"function_call_filter", "malformed_function_call", "unexpected_tool_call", "malformed_response", "malformed_model_output", "malformed_tool_use"}
	failedFinishReasons    = []string{"error", "abort", "insufficient_system_resource", "other", "timeout"}
)

// convertCompletion returns an output even with an error, so that the tokens are counted.
func (r *chatRequest) convertCompletion(completion *openai.ChatCompletion) (action.Output, error) {
	model := excerptHead(cmp.Or(completion.Model, r.model))
	fields := map[string]any{"text": nil, "json": nil, "model": model, "usage": nil}
	if usage, err := jsonvalue.Decode([]byte(completion.Usage.RawJSON())); err == nil {
		fields["usage"] = usage
	}
	text, rejection := r.extractText(completion)
	if text != "" {
		fields["text"] = text
	}
	var toolCalls []any
	if len(completion.Choices) > 0 {
		choice := &completion.Choices[0]
		fields["finish_reason"] = normalizeFinishReason(choice)
		if logprobs, _ := jsonvalue.Decode([]byte(choice.JSON.Logprobs.Raw())); logprobs != nil {
			fields["logprobs"] = logprobs
		}
		if rejection == nil && r.toolNames != nil {
			fields["message"], toolCalls, rejection = r.convertToolCalls(&choice.Message, text)
			fields["tool_calls"] = toolCalls
		}
	}
	if rejection == nil && r.expectsJSON && len(toolCalls) == 0 {
		fields["json"], rejection = r.decodeStructuredOutput(text)
	}

	output, err := encodeOutput(fields)
	output.Model = model
	r.setTokenCounts(&output, completion.Usage, measureCompletion(completion))
	if rejection != nil {
		rejection.Status = cmp.Or(rejection.Status, http.StatusOK)
		rejection.Detail = "model " + model + " " + rejection.Detail
		return output, rejection
	}
	return output, err
}

// extractText returns the text of a response, and an error if that text is incomplete or unusable.
func (r *chatRequest) extractText(completion *openai.ChatCompletion) (string, *failure.Error) {
	if f := r.rules.classifyEmbeddedError(completion.JSON.ExtraFields["error"].Raw()); f != nil {
		return "", f
	}
	if len(completion.Choices) == 0 {
		return "", &failure.Error{Detail: appendExcerpt("gave no choices", excerptHead(completion.RawJSON()))}
	}
	choice := completion.Choices[0]
	if f := r.rules.classifyEmbeddedError(choice.JSON.ExtraFields["error"].Raw()); f != nil {
		return "", f
	}
	text := decodeContent(choice.Message.JSON.Content.Raw())
	finish, hasToolCalls := normalizeFinishReason(&choice), len(choice.Message.ToolCalls) > 0
	stopped := "stopped with finish reason " + excerptHead(choice.FinishReason)
	switch {
	case finish == "length" && r.keepsTruncatedText && !r.expectsJSON && !hasToolCalls && strings.TrimSpace(text) != "":
	case finish == "length":
		return text, &failure.Error{Reason: results.ReasonTruncated, Detail: fmt.Sprintf(
			"was cut off after %d tokens; raise max_completion_tokens or max_tokens in params, or shorten the prompt", completion.Usage.CompletionTokens)}
	case slices.Contains(filteredFinishReasons, finish):
		return text, &failure.Error{Reason: results.ReasonRefused, Detail: stopped + ", which is a content filter"}
	case choice.Message.Refusal != "":
		return text, &failure.Error{Reason: results.ReasonRefused, Detail: appendExcerpt("refused", excerptHead(choice.Message.Refusal))}
	case slices.Contains(malformedFinishReasons, finish):
		return text, &failure.Error{Reason: results.ReasonRejected, Detail: stopped}
	case slices.Contains(failedFinishReasons, finish):
		return text, &failure.Error{Detail: stopped}
	case hasToolCalls && r.toolNames == nil:
		return text, &failure.Error{Reason: results.ReasonRefused, Detail: "called a tool, but the step has no `tools`"}
	case !hasToolCalls && strings.TrimSpace(text) == "":
		return text, &failure.Error{Reason: results.ReasonRejected, Detail: "gave an empty response"}
	}
	return text, nil
}

// normalizeFinishReason returns stop, length or tool_calls for a usable response, whatever the provider calls them.
func normalizeFinishReason(choice *openai.ChatCompletionChoice) string {
	// Gemini appends its own reason, as in "content_filter: RECITATION".
	finish, _, _ := strings.Cut(strings.ToLower(choice.FinishReason), ":")
	switch {
	case slices.Contains(truncatedFinishReasons, finish):
		return "length"
	case slices.Contains(slices.Concat(filteredFinishReasons, malformedFinishReasons, failedFinishReasons), finish):
		return finish
	case len(choice.Message.ToolCalls) > 0:
		return "tool_calls"
	}
	return "stop"
}

// decodeContent reads a message's content, which is a string, a list of parts, or JSON that the server has already parsed.
func decodeContent(raw string) string {
	if strings.HasPrefix(raw, "{") {
		return raw
	}
	var text string
	if json.Unmarshal([]byte(raw), &text) == nil {
		return text
	}
	var parts []struct{ Type, Text string }
	if json.Unmarshal([]byte(raw), &parts) != nil {
		return ""
	}
	var joined strings.Builder
	for _, part := range parts {
		if part.Type == "text" || part.Type == "output_text" {
			joined.WriteString(part.Text)
		}
	}
	return joined.String()
}

// classifyEmbeddedError classifies an error that came inside a 200, by the status that it names if it names one.
func (r statusRules) classifyEmbeddedError(raw string) *failure.Error {
	if raw == "" || raw == "null" || raw == "false" || raw == `""` || raw == "{}" {
		return nil
	}
	response := newErrorResponse(http.StatusInternalServerError, nil, []byte(raw))
	if response.findProviderError() != nil {
		response.status = http.StatusBadRequest // the provider refused the call before it ran the model
	}
	for _, code := range response.codes {
		if status, _ := strconv.Atoi(code); status >= 400 && status <= 599 {
			response.status = status
		}
	}
	f := r.classifyResponse(response).failure
	f.Detail = appendExcerpt("answered with an error", excerptHead(raw))
	return f
}

// decodeStructuredOutput decodes and validates content that must be JSON.
func (r *chatRequest) decodeStructuredOutput(text string) (any, *failure.Error) {
	text, err := extractJSON(text)
	if err != nil {
		return nil, &failure.Error{Reason: results.ReasonRejected, Detail: err.Error()}
	}
	value, err := jsonvalue.Decode([]byte(text))
	if err != nil {
		return nil, &failure.Error{Reason: results.ReasonRejected, Detail: appendExcerpt("did not answer in JSON", excerptHead(err.Error()))}
	}
	if r.schema != nil {
		if err := r.schema.Validate(value); err != nil {
			// The first line only names the schema's internal address.
			_, causes, _ := strings.Cut(err.Error(), "\n")
			return value, &failure.Error{Reason: results.ReasonRejected, Detail: appendExcerpt("gave JSON that does not fit the schema", excerptHead(strings.TrimPrefix(causes, "- ")))}
		}
	}
	return value, nil
}
