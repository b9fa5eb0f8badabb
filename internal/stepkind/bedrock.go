package stepkind

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/auth/bearer"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/openai/openai-go/v3"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
)

// newBedrockClient returns a client for one call.
func (m modelClient) newBedrockClient() *bedrockruntime.Client {
	return bedrockruntime.NewFromConfig(m.call.AWS, func(o *bedrockruntime.Options) {
		o.Retryer, o.RetryMaxAttempts, o.HTTPClient = aws.NopRetryer{}, 0, smithyhttp.ClientDoFunc(m.sendBedrockRequest)
		if m.base.Scheme != "" {
			o.BaseEndpoint, o.Region = new(m.base.String()), m.call.findRegion(m.base.Hostname())
		}
		if m.header.Get("Authorization") != "" { // a Bedrock API key replaces the signature
			o.AuthSchemePreference = []string{"noAuth"}
		} else if o.BearerAuthTokenProvider == nil { // without credentials, the SDK would call a nil provider
			o.BearerAuthTokenProvider = bearer.TokenProviderFunc(func(context.Context) (bearer.Token, error) { return bearer.Token{}, newNoCredentialsError() })
		}
		for name := range m.header {
			if name != "Accept-Encoding" && name != "User-Agent" { // the SDK decompresses nothing, and names itself
				o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue(name, m.header.Get(name)))
			}
		}
	})
}

func (m modelClient) sendBedrockRequest(req *http.Request) (*http.Response, error) {
	m.call.recordSecrets(req.Header)
	res, err := m.Do(req)
	if err == nil {
		res.Body = http.MaxBytesReader(nil, res.Body, jsonvalue.MaxValueBytes)
	}
	return res, err
}

// completeWithBedrock translates a request in OpenAI's format to Converse or ConverseStream, and the response back.
func (m modelClient) completeWithBedrock(ctx context.Context, request []byte, builder *completionBuilder) (*openai.ChatCompletion, error) {
	input, isStream, err := convertToConverseInput(request)
	if err != nil {
		return nil, err
	}
	response := &bedrockResponse{completionBuilder: builder}
	response.model = *input.ModelId
	if isStream {
		return m.converseStream(ctx, input, response)
	}
	output, err := m.newBedrockClient().Converse(ctx, input)
	if err != nil {
		return nil, err
	}
	if message, ok := output.Output.(*types.ConverseOutputMemberMessage); ok {
		for i, block := range message.Value.Content {
			if err := response.addBlock(ctx, i, block); err != nil {
				return nil, err
			}
		}
	}
	response.finishReason = string(output.StopReason)
	response.setUsage(output.Usage)
	return response.buildCompletion(nil)
}

func (m modelClient) converseStream(ctx context.Context, input *bedrockruntime.ConverseInput, response *bedrockResponse) (*openai.ChatCompletion, error) {
	streamInput := &bedrockruntime.ConverseStreamInput{
		ModelId: input.ModelId, System: input.System, Messages: input.Messages, InferenceConfig: input.InferenceConfig,
		ToolConfig: input.ToolConfig, OutputConfig: input.OutputConfig, AdditionalModelRequestFields: input.AdditionalModelRequestFields,
	}
	if g := input.GuardrailConfig; g != nil {
		streamInput.GuardrailConfig = &types.GuardrailStreamConfiguration{GuardrailIdentifier: g.GuardrailIdentifier, GuardrailVersion: g.GuardrailVersion, Trace: g.Trace}
	}
	output, err := m.newBedrockClient().ConverseStream(ctx, streamInput)
	if err != nil {
		return nil, err
	}
	stream := output.GetStream()
	defer stream.Close()
	for event := range stream.Events() {
		if err := response.addEvent(ctx, event); err != nil {
			return nil, err
		}
	}
	if exception, ok := errors.AsType[smithy.APIError](stream.Err()); ok {
		fields := map[string]any{"type": exception.ErrorCode(), "message": exception.ErrorMessage()}
		if _, isInvalid := exception.(*types.ValidationException); isInvalid {
			fields["code"] = http.StatusBadRequest
		}
		body, _ := json.Marshal(fields) // strings and a number cannot fail
		return nil, response.describeStreamError(m.rules.classifyEmbeddedError(string(body)))
	}
	return response.buildCompletion(stream.Err())
}

// bedrockReasoningField is the member of an assistant's message that has its list of reasoningBlock.
const bedrockReasoningField = "reasoning_blocks"

// reasoningBlock is a model's reasoning, which Bedrock requires unchanged beside the results of its tool calls.
type reasoningBlock struct {
	Text      string `json:"text,omitempty"`
	Signature string `json:"signature,omitempty"`
	Redacted  []byte `json:"redacted,omitempty"`
}

// bedrockResponse converts Bedrock's blocks and events to OpenAI's deltas.
type bedrockResponse struct {
	*completionBuilder
	// reasoning is the streamed block that has not ended yet, and reasoningText its text.
	reasoning     reasoningBlock
	reasoningText []byte
}

func (r *bedrockResponse) addText(ctx context.Context, text string) error {
	return r.addDelta(ctx, map[string]any{"content": text}, nil)
}

func (r *bedrockResponse) addToolCall(ctx context.Context, index int, id, name *string, arguments string) error {
	function := map[string]any{"name": aws.ToString(name), "arguments": arguments}
	return r.addDelta(ctx, map[string]any{"tool_calls": []any{map[string]any{"index": index, "id": aws.ToString(id), "function": function}}}, nil)
}

func (r *bedrockResponse) addReasoning(ctx context.Context, block reasoningBlock) error {
	if block.Text == "" && block.Signature == "" && len(block.Redacted) == 0 {
		return nil
	}
	return r.addDelta(ctx, map[string]any{bedrockReasoningField: []any{block}}, nil)
}

func (r *bedrockResponse) addBlock(ctx context.Context, index int, block types.ContentBlock) error {
	switch block := block.(type) {
	case *types.ContentBlockMemberText:
		return r.addText(ctx, block.Value)
	case *types.ContentBlockMemberToolUse:
		var arguments []byte
		if block.Value.Input != nil {
			var err error
			if arguments, err = block.Value.Input.MarshalSmithyDocument(); err != nil {
				return err
			}
		}
		return r.addToolCall(ctx, index, block.Value.ToolUseId, block.Value.Name, string(arguments))
	case *types.ContentBlockMemberReasoningContent:
		switch content := block.Value.(type) {
		case *types.ReasoningContentBlockMemberReasoningText:
			return r.addReasoning(ctx, reasoningBlock{Text: aws.ToString(content.Value.Text), Signature: aws.ToString(content.Value.Signature)})
		case *types.ReasoningContentBlockMemberRedactedContent:
			return r.addReasoning(ctx, reasoningBlock{Redacted: content.Value})
		}
	}
	return nil
}

func (r *bedrockResponse) addEvent(ctx context.Context, event types.ConverseStreamOutput) error {
	switch event := event.(type) {
	case *types.ConverseStreamOutputMemberContentBlockStart:
		if start, ok := event.Value.Start.(*types.ContentBlockStartMemberToolUse); ok {
			return r.addToolCall(ctx, int(aws.ToInt32(event.Value.ContentBlockIndex)), start.Value.ToolUseId, start.Value.Name, "")
		}
	case *types.ConverseStreamOutputMemberContentBlockDelta:
		switch delta := event.Value.Delta.(type) {
		case *types.ContentBlockDeltaMemberText:
			return r.addText(ctx, delta.Value)
		case *types.ContentBlockDeltaMemberToolUse:
			return r.addToolCall(ctx, int(aws.ToInt32(event.Value.ContentBlockIndex)), nil, nil, aws.ToString(delta.Value.Input))
		case *types.ContentBlockDeltaMemberReasoningContent:
			switch part := delta.Value.(type) {
			case *types.ReasoningContentBlockDeltaMemberText:
				r.reasoningText = append(r.reasoningText, part.Value...)
			case *types.ReasoningContentBlockDeltaMemberSignature:
				r.reasoning.Signature = cmp.Or(part.Value, r.reasoning.Signature)
			case *types.ReasoningContentBlockDeltaMemberRedactedContent:
				r.reasoning.Redacted = append(r.reasoning.Redacted, part.Value...)
			}
		}
	case *types.ConverseStreamOutputMemberContentBlockStop:
		block := r.reasoning
		block.Text, r.reasoning, r.reasoningText = string(r.reasoningText), reasoningBlock{}, nil
		return r.addReasoning(ctx, block)
	case *types.ConverseStreamOutputMemberMessageStop:
		r.finishReason = string(event.Value.StopReason)
	case *types.ConverseStreamOutputMemberMetadata:
		r.setUsage(event.Value.Usage)
	}
	return nil
}

// setUsage counts cached tokens as prompt tokens, as OpenAI does.
func (r *bedrockResponse) setUsage(usage *types.TokenUsage) {
	if usage == nil {
		return
	}
	cachedCount, outputCount := int(aws.ToInt32(usage.CacheReadInputTokens)), int(aws.ToInt32(usage.OutputTokens))
	inputCount := int(aws.ToInt32(usage.InputTokens)) + int(aws.ToInt32(usage.CacheWriteInputTokens)) + cachedCount
	fields := map[string]any{"prompt_tokens": inputCount, "completion_tokens": outputCount, "total_tokens": inputCount + outputCount}
	if cachedCount > 0 {
		fields["prompt_tokens_details"] = map[string]any{"cached_tokens": cachedCount}
	}
	r.usage = fields
}
