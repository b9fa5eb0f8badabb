package testrun

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
)

// Response is an HTTP response, which its step classifies and decodes as it would a real one.
type Response struct {
	Status  int
	Headers map[string]string
	// Body is JSON. A string is sent as text, unless Headers has a JSON Content-Type.
	Body json.RawMessage
}

// responseKey is the context key of a call's *Response.
type responseKey struct{}

// buildHTTPResponse is the Clients.StubResponse of a test.
func buildHTTPResponse(req *http.Request) *http.Response {
	stub := req.Context().Value(responseKey{}).(*Response)
	header, body := http.Header{}, stub.Body
	for name, value := range stub.Headers {
		header.Set(name, value)
	}
	contentType := "application/json"
	var text string
	if bytes.HasPrefix(body, []byte(`"`)) && !bytes.Contains([]byte(header.Get("Content-Type")), []byte("json")) && json.Unmarshal(body, &text) == nil {
		contentType, body = "text/plain; charset=utf-8", []byte(text)
	}
	header.Set("Content-Type", cmp.Or(header.Get("Content-Type"), contentType))
	return &http.Response{StatusCode: stub.Status, Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: req}
}

// modelOutputFields are the members of an llm stub's output.
var modelOutputFields = []string{"text", "json", "tool_calls", "finish_reason", "model", "usage"}

// buildCompletion returns the response for which an llm step gives output. The step then applies its schema and its tools,
// and fills in the rest of its output. A string is short for {text: STRING}.
func buildCompletion(output json.RawMessage) Response {
	value, _ := jsonvalue.DecodeStored(output) // null if there is no output
	fields, isMap := value.(map[string]any)
	if !isMap {
		fields = map[string]any{"text": value}
	}
	message := map[string]any{"role": "assistant", "content": fields["text"]}
	if fields["text"] == nil && fields["json"] != nil {
		content, _ := jsonvalue.Encode(fields["json"]) // it has just been decoded
		message["content"] = string(content)
	}
	items, _ := fields["tool_calls"].([]any)
	var toolCalls []any
	for i, item := range items {
		toolCall, _ := item.(map[string]any)
		id, _ := toolCall["id"].(string)
		arguments, _ := jsonvalue.AsText(toolCall["arguments"])
		toolCalls = append(toolCalls, map[string]any{
			"id": cmp.Or(id, fmt.Sprint("call_", i)), "type": "function", "function": map[string]any{"name": toolCall["name"], "arguments": arguments},
		})
	}
	if toolCalls != nil {
		message["tool_calls"] = toolCalls
	}
	finishReason, _ := fields["finish_reason"].(string)
	choice := map[string]any{"message": message, "finish_reason": cmp.Or(finishReason, "stop")}
	body, _ := jsonvalue.Encode(map[string]any{"model": fields["model"], "usage": fields["usage"], "choices": []any{choice}})
	return Response{Status: http.StatusOK, Body: body}
}

// readPromptTokens returns the count in an embed step's output, or 0, for the job's budget.
func readPromptTokens(output json.RawMessage) int64 {
	var decoded struct {
		Usage struct {
			PromptTokens int64 `json:"prompt_tokens"`
		}
	}
	_ = json.Unmarshal(output, &decoded) // a stub may have any shape
	return decoded.Usage.PromptTokens
}
