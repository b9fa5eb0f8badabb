package stepkind

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
)

// streamCopyCount is how many copies of a stream's content exist until it is stored.
const streamCopyCount = 8

// completionBuilder joins the deltas of a stream. Unlike the SDK's accumulator, it keeps providers' own fields,
// such as reasoning signatures, which the next request must repeat.
type completionBuilder struct {
	model, finishReason string
	usage               any
	message, logprobs   deltaObject
	toolCalls           []deltaObject
	toolCallsByIndex    map[string]deltaObject
	// byteCount is the size of the deltas, and retainedBytes the part of it that has a memory reservation.
	byteCount, retainedBytes int64
}

func newCompletionBuilder() *completionBuilder {
	return &completionBuilder{message: deltaObject{}, logprobs: deltaObject{}, toolCallsByIndex: map[string]deltaObject{}}
}

// deltaObject is a JSON object that arrives in parts. Its values are JSON values, *strings.Builder and deltaObject.
type deltaObject map[string]any

// concatenatedFields are the strings that arrive in parts. Servers may repeat any other string in each delta.
var concatenatedFields = []string{"content", "refusal", "reasoning", "reasoning_content", "arguments", "data", "transcript"}

func (o deltaObject) merge(delta map[string]any) {
	for name, value := range delta {
		switch value := value.(type) {
		case nil:
		case map[string]any:
			member, ok := o[name].(deltaObject)
			if !ok {
				member = deltaObject{}
				o[name] = member
			}
			member.merge(value)
		case []any:
			items, _ := o[name].([]any)
			o[name] = append(items, value...)
		case string:
			if text, ok := o[name].(*strings.Builder); ok {
				text.WriteString(value)
			} else if slices.Contains(concatenatedFields, name) {
				text = new(strings.Builder)
				text.WriteString(value)
				o[name] = text
			} else if value != "" {
				o[name] = value
			}
		default:
			o[name] = value
		}
	}
}

func (o deltaObject) toMap() map[string]any {
	fields := make(map[string]any, len(o))
	for name, value := range o {
		switch value := value.(type) {
		case *strings.Builder:
			fields[name] = value.String()
		case deltaObject:
			fields[name] = value.toMap()
		default:
			fields[name] = value
		}
	}
	return fields
}

// addDelta takes a delta in OpenAI's format. logprobs may be nil.
func (b *completionBuilder) addDelta(ctx context.Context, delta, logprobs map[string]any) error {
	if b.byteCount += jsonvalue.EstimateEncodedSize(delta) + jsonvalue.EstimateEncodedSize(logprobs); b.byteCount > jsonvalue.MaxValueBytes {
		return errValueTooLarge
	}
	if b.byteCount > b.retainedBytes {
		growth := b.byteCount - b.retainedBytes + 16<<10
		if err := memory.Retain(ctx, growth*streamCopyCount); err != nil {
			return err
		}
		b.retainedBytes += growth
	}
	if parts, isList := delta["content"].([]any); isList {
		data, _ := json.Marshal(parts) // they were decoded from JSON
		delta["content"] = decodeContent(string(data))
	}
	toolCalls, _ := delta["tool_calls"].([]any)
	for _, item := range toolCalls {
		part, _ := item.(map[string]any)
		index := fmt.Sprint(part["index"])
		delete(part, "index")
		// Gemini gives every call the same index, or none, so a new ID also starts a call.
		toolCall := b.toolCallsByIndex[index]
		if id, _ := part["id"].(string); toolCall == nil || id != "" && toolCall["id"] != nil && toolCall["id"] != id {
			toolCall = deltaObject{}
			b.toolCalls, b.toolCallsByIndex[index] = append(b.toolCalls, toolCall), toolCall
		}
		toolCall.merge(part)
	}
	delete(delta, "tool_calls")
	b.message.merge(delta)
	b.logprobs.merge(logprobs)
	return nil
}

// buildCompletion fails without a finish reason, which alone shows that the content is complete. streamErr may be nil.
func (b *completionBuilder) buildCompletion(streamErr error) (*openai.ChatCompletion, error) {
	if b.finishReason == "" {
		return nil, &failure.Error{Detail: "the stream ended before its finish reason: " + excerptHead(cmp.Or(streamErr, io.ErrUnexpectedEOF).Error()), Abandoned: streamErr != nil}
	}
	message := b.message.toMap()
	var toolCalls []any
	for _, toolCall := range b.toolCalls {
		toolCalls = append(toolCalls, toolCall.toMap())
	}
	if len(toolCalls) > 0 {
		message["tool_calls"] = toolCalls
	}
	choice := map[string]any{"finish_reason": b.finishReason, "message": message}
	if len(b.logprobs) > 0 {
		choice["logprobs"] = b.logprobs.toMap()
	}
	data, err := jsonvalue.Encode(map[string]any{"model": b.model, "usage": b.usage, "choices": []any{choice}})
	if err != nil {
		return nil, err
	}
	var completion openai.ChatCompletion
	return &completion, json.Unmarshal(data, &completion)
}

// describeStreamError completes the failure of an error that arrived in a stream. After some content, the call has been billed.
func (b *completionBuilder) describeStreamError(f *failure.Error) *failure.Error {
	f.Detail = "the model " + f.Detail
	if len(b.message) > 0 || len(b.toolCalls) > 0 {
		f.Effect = failure.EffectUnknown
	}
	return f
}

// completionChunk is one event of an OpenAI stream.
type completionChunk struct {
	Model   string
	Usage   map[string]any
	Error   json.RawMessage
	Choices []struct {
		Index           int
		Delta, Logprobs map[string]any
		FinishReason    string `json:"finish_reason"`
		Error           json.RawMessage
	}
}

// readEventStream reads the first choice of server-sent events.
func (r statusRules) readEventStream(ctx context.Context, res *http.Response, body io.Reader, builder *completionBuilder) (*openai.ChatCompletion, error) {
	// Some servers omit the blank line that ends the last event.
	events := ssestream.NewDecoder(&http.Response{Body: io.NopCloser(io.MultiReader(body, strings.NewReader("\n\n")))})
	for events.Next() {
		data := bytes.TrimSpace(events.Event().Data)
		if string(data) == "[DONE]" {
			break
		} else if len(data) == 0 || events.Event().Type == "ping" {
			continue
		}
		var chunk completionChunk
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if events.Event().Type == "error" {
			chunk.Error = data
		} else if err := decoder.Decode(&chunk); err != nil {
			return nil, classifyBodyError(res, contentError{err})
		}
		if builder.model = cmp.Or(chunk.Model, builder.model); chunk.Usage != nil {
			builder.usage = chunk.Usage
		}
		f := r.classifyEmbeddedError(string(chunk.Error))
		for _, choice := range chunk.Choices {
			if choice.Index != 0 {
				continue
			}
			f, builder.finishReason = cmp.Or(f, r.classifyEmbeddedError(string(choice.Error))), cmp.Or(choice.FinishReason, builder.finishReason)
			if err := builder.addDelta(ctx, choice.Delta, choice.Logprobs); err != nil {
				return nil, classifyBodyError(res, err)
			}
		}
		if f != nil {
			return nil, builder.describeStreamError(f)
		}
	}
	return builder.buildCompletion(events.Err())
}
