package stepkind

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
)

const (
	bytesPerToken = 4
	// attachmentTokens stands for an image or a file, whose tokens do not follow from its size.
	attachmentTokens = 1000
	// defaultOutputTokens is the estimate for a completion whose request sets no limit.
	defaultOutputTokens = 1000
	// maxTokenCount bounds a count from a request or a response, so that sums cannot overflow.
	maxTokenCount = 1 << 32
)

// ModelSpec has the fields that decide what a model call consumes.
type ModelSpec struct {
	Name *expr.Template
	// HasOutputTokens is false for embeddings.
	HasOutputTokens bool

	// params, and any of inputs, may be nil.
	params *expr.Template
	inputs []*expr.Template
}

// bind returns nil for a nil spec.
func (spec *ModelSpec) bind() *action.Model {
	if spec == nil {
		return nil
	}
	return &action.Model{EvalName: spec.Name.Text, IsNameFromJob: spec.Name.Usage().ReadsJob(), HasOutputTokens: spec.HasOutputTokens, EstimateTokens: spec.estimateCall}
}

func (spec *ModelSpec) estimateCall(ctx context.Context, scope *action.Scope) (action.TokenCounts, error) {
	c := &call{Invocation: &action.Invocation{Scope: scope}}
	var byteCount int64
	for _, input := range spec.inputs {
		if input != nil {
			byteCount += measureText(c.eval(ctx, input.Eval), 0)
		}
	}
	tokens := action.TokenCounts{Input: estimateTokens(byteCount)}
	if spec.HasOutputTokens {
		tokens.Output = defaultOutputTokens
	}
	if spec.HasOutputTokens && spec.params != nil {
		params := c.evalMap(ctx, spec.params, "params")
		for _, name := range []string{"max_tokens", "max_completion_tokens"} {
			var limit int64
			if json.Unmarshal(c.encodeRequestValue(params[name]), &limit) == nil && limit > 0 {
				tokens.Output = min(limit, maxTokenCount)
			}
		}
	}
	return tokens, c.err
}

// estimateTokens returns the tokens of about byteCount bytes of English text.
func estimateTokens(byteCount int64) int64 { return (byteCount + bytesPerToken - 1) / bytesPerToken }

// measureText returns the bytes of the strings in a JSON value, up to about jsonvalue.MaxValueBytes.
func measureText(value any, depth int) (byteCount int64) {
	addMember := func(member any) {
		if byteCount < jsonvalue.MaxValueBytes && depth < jsonvalue.MaxDepth {
			byteCount += 1 + measureText(member, depth+1)
		}
	}
	switch value := value.(type) {
	case string:
		if strings.HasPrefix(value, "data:") && strings.Contains(value, ";base64,") {
			return attachmentTokens * bytesPerToken
		}
		return int64(len(value))
	case []any:
		for _, item := range value {
			addMember(item)
		}
	case map[string]any:
		for _, field := range value {
			addMember(field)
		}
	}
	return byteCount
}
