package stepkind

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"

	"github.com/openai/openai-go/v3"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/results"
)

// evalTools sets chat's tools and toolNames.
func (spec *llmSpec) evalTools(ctx context.Context, c *call, chat *chatRequest) {
	value := c.eval(ctx, spec.tools.Eval)
	tools, ok := value.([]any)
	if !ok {
		c.rejectValue("tools must give a list, not %s", excerptValue(value))
	}
	chat.toolNames = map[string]bool{}
	for _, item := range tools {
		tool, _ := item.(map[string]any)
		function, _ := tool["function"].(map[string]any)
		name, _ := function["name"].(string)
		if name == "" || tool["type"] != "function" {
			c.rejectValue("a tool must be {type: function, function: {name, description, parameters}}, not %s", excerptValue(item))
		}
		chat.toolNames[name] = true
	}
	if len(tools) > 0 { // servers refuse an empty list
		chat.tools = orderProperties(tools, spec.tools)
	}
}

// convertToolCalls returns the outputs `message` and `tool_calls`. text is the message's content.
func (r *chatRequest) convertToolCalls(response *openai.ChatCompletionMessage, text string) (message map[string]any, toolCalls []any, _ *failure.Error) {
	decoded, _ := jsonvalue.Decode([]byte(response.RawJSON()))
	received, _ := decoded.(map[string]any)
	message, toolCalls = map[string]any{"role": "assistant", "content": nil}, []any{}
	// Providers require their reasoning in the next request, and some refuse any other field of a response.
	for _, name := range []string{"reasoning_content", "reasoning_details", bedrockReasoningField, "extra_content"} {
		if received[name] != nil {
			message[name] = received[name]
		}
	}
	if text != "" {
		message["content"] = text
	}
	items, _ := received["tool_calls"].([]any)
	if len(items) != len(response.ToolCalls) {
		return nil, nil, &failure.Error{Reason: results.ReasonRejected, Detail: "gave tool calls that cannot be decoded: " + excerptHead(response.RawJSON())}
	}
	for _, item := range items {
		toolCall, _ := item.(map[string]any)
		function, _ := toolCall["function"].(map[string]any)
		name, _ := function["name"].(string)
		if !r.toolNames[name] {
			return nil, nil, &failure.Error{Reason: results.ReasonRejected, Detail: "called " + excerptValue(name) + ", which is not in tools"}
		}
		encoded, _ := jsonvalue.AsText(function["arguments"]) // some servers send a map, and null gives ""
		encoded = cmp.Or(strings.TrimSpace(encoded), "{}")
		arguments, _ := jsonvalue.Decode([]byte(encoded))
		if _, isMap := arguments.(map[string]any); !isMap {
			return nil, nil, &failure.Error{Reason: results.ReasonRejected, Detail: "called " + name + " with arguments that are not a JSON object: " + excerptHead(encoded)}
		}
		id, _ := toolCall["id"].(string)
		if id == "" { // a tool's result must name its call
			id = "call_" + rand.Text()
		}
		delete(toolCall, "index")
		toolCall["id"], toolCall["type"], function["arguments"] = id, "function", encoded
		toolCalls = append(toolCalls, map[string]any{"id": id, "name": name, "arguments": arguments})
	}
	if len(items) > 0 {
		message["tool_calls"] = items
	}
	return message, toolCalls, nil
}
