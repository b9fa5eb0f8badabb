package stepkind

import (
	"encoding/json"

	"github.com/openai/openai-go/v3"

	"github.com/sqsflow/sqsflow/internal/action"
)

// setTokenCounts sets the counts that usage reports. Without any, it estimates them, if the model generated outputBytes.
func (r *chatRequest) setTokenCounts(output *action.Output, usage openai.CompletionUsage, outputBytes int64) {
	output.InputTokens = min(max(usage.PromptTokens, 0), maxTokenCount)
	// Gemini and xAI bill reasoning tokens as output, but count them only in the total.
	output.OutputTokens = max(min(usage.CompletionTokens, maxTokenCount), min(max(usage.TotalTokens, 0), maxTokenCount)-output.InputTokens, 0)
	if output.InputTokens+output.OutputTokens == 0 && outputBytes > 0 {
		output.InputTokens, output.OutputTokens = estimateTokens(measureText([]any{r.messages, r.tools}, 0)), estimateTokens(outputBytes)
		output.IsUsageEstimated = true
	}
}

// measureCompletion returns the bytes that the model generated.
func measureCompletion(completion *openai.ChatCompletion) (byteCount int64) {
	for _, choice := range completion.Choices {
		byteCount += int64(len(decodeContent(choice.Message.JSON.Content.Raw())) + len(choice.Message.Refusal))
		for _, toolCall := range choice.Message.ToolCalls {
			byteCount += int64(len(toolCall.Function.Name) + len(toolCall.Function.Arguments))
		}
	}
	return byteCount
}

// countPartialResponse returns the tokens of a response that failed after the part in builder had arrived.
func (r *chatRequest) countPartialResponse(builder *completionBuilder) (output action.Output) {
	var usage openai.CompletionUsage
	if data, err := json.Marshal(builder.usage); err == nil {
		_ = json.Unmarshal(data, &usage) // an unreadable count is estimated
	}
	outputBytes := measureText(builder.message.toMap(), 0)
	for _, toolCall := range builder.toolCalls {
		outputBytes += measureText(toolCall.toMap(), 0)
	}
	r.setTokenCounts(&output, usage, outputBytes)
	output.IsUsageEstimated = output.InputTokens+output.OutputTokens > 0 // the model may have continued
	return output
}
