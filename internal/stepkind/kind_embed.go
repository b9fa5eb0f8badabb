package stepkind

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

const (
	// defaultVectorBytes is the JSON of a vector of about 1,500 numbers.
	defaultVectorBytes = 32 << 10
	// copiesPerVector counts the response, its decoded form, the output and the record.
	copiesPerVector = 4
	// maxEstimatedBytes keeps an estimate that is too high from failing a call as too large.
	maxEstimatedBytes = 32 << 20
)

// embedSpec computes embeddings.
type embedSpec struct {
	modelEndpoint
	input        *expr.Template
	maxBatchSize int
	// vectorBytes is the size of the last vector that the step received, or 0.
	vectorBytes atomic.Int64
}

func parseEmbed(f yamlfield.Field, access yamlfield.Access) Spec {
	endpoint, s := parseModelEndpoint(f, access, "input", "max_batch_size")
	spec := &embedSpec{
		modelEndpoint: endpoint,
		input:         s.Get("input").Require("${ .input.text }").Template(access),
		maxBatchSize:  s.Get("max_batch_size").Int(64, 1, 2048),
	}
	parsed := spec.buildSpec(spec.execute, spec.input)
	if isTitan := spec.isBedrock && strings.Contains(s.Get("model").Source(), "amazon.titan"); !isTitan { // it takes one text a request
		parsed.MaxBatchSize = spec.maxBatchSize
	}
	return parsed
}

func (spec *embedSpec) execute(ctx context.Context, c *call) (action.Output, error) {
	texts, isList := spec.evalInput(ctx, c)
	request, key := spec.evalRequest(ctx, c)
	spec.reportEmbedRequest(ctx, c, request, texts, isList)
	if c.err != nil {
		return action.Output{}, c.err
	}
	if err := c.checkSecretDestination(request.client.base); err != nil {
		return action.Output{}, err
	}
	total, err := spec.embedTexts(ctx, c, key, request, texts)
	var output action.Output
	if err == nil {
		fields := map[string]any{"model": total.model, "usage": map[string]any{"prompt_tokens": total.tokenCount}}
		if isList {
			fields["vectors"] = total.vectors
		} else {
			fields["vector"] = total.vectors[0]
		}
		output, err = encodeOutput(fields)
	}
	output.Model, output.InputTokens, output.IsUsageEstimated = total.model, total.tokenCount, total.isEstimated
	return output, err
}

// embedTexts sends the parts of a long list in sequence, so that a step has one request open. Tokens may accompany an error.
func (spec *embedSpec) embedTexts(ctx context.Context, c *call, key batchKey, request *embedRequest, texts []string) (embeddings, error) {
	total, gate := embeddings{model: request.model, vectors: []json.RawMessage{}}, cmp.Or[action.Gate](c.Gate, openGate{})
	for len(texts) > 0 {
		count := request.countFittingTexts(texts)
		// Each call reserves its part of the response first. A batch that waited for memory could be waiting for its own calls.
		estimatedBytes := int64(count) * cmp.Or(spec.vectorBytes.Load(), defaultVectorBytes) * copiesPerVector
		if err := memory.Retain(ctx, min(estimatedBytes, maxEstimatedBytes)); err != nil {
			return total, err
		}
		part, err := c.embedBatcher.embed(ctx, gate, key, request, texts[:count])
		if total.addUsage(part); err != nil {
			return total, err
		}
		spec.vectorBytes.Store(int64(len(part.vectors[0])))
		total.vectors, texts = append(total.vectors, part.vectors...), texts[count:]
	}
	return total, nil
}

func (spec *embedSpec) evalInput(ctx context.Context, c *call) (texts []string, isList bool) {
	value := c.eval(ctx, spec.input.Eval)
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	for _, item := range items {
		text, _ := item.(string)
		if text == "" {
			c.rejectValue("input must give a string that is not empty, or a list of such strings, not %s", excerptValue(item))
			break
		}
		texts = append(texts, text)
	}
	c.encodeRequestValue(value) // a text that cannot be encoded must not enter a batch
	return texts, isList
}

// evalRequest returns a request that holds nothing of the attempt, and a key that is equal for equal requests.
func (spec *embedSpec) evalRequest(ctx context.Context, c *call) (*embedRequest, batchKey) {
	request := &embedRequest{model: c.eval(ctx, spec.model.Text), client: spec.evalClient(ctx, c), maxTextCount: spec.maxBatchSize}
	if spec.params != nil {
		request.params = maps.Clone(c.evalMap(ctx, spec.params, "params"))
		maps.DeleteFunc(request.params, func(_ string, value any) bool { return value == nil })
		if format := request.params["encoding_format"]; request.params["model"] != nil || request.params["input"] != nil || format != nil && format != "float" {
			c.rejectValue("params may not set model, input, or an encoding_format other than float")
		}
	}
	params := c.encodeRequestValue(request.params)
	if c.err != nil {
		return nil, batchKey{}
	}
	if spec.isBedrock {
		request.selectBedrockFormat()
	}
	header := request.client.header
	for _, name := range []string{"Idempotency-Key", "Traceparent", "Tracestate"} { // these identify one job
		if spec.headers[name] == nil {
			header.Del(name)
		}
	}
	request.client.call = &call{
		Invocation: &action.Invocation{Scope: &action.Scope{}}, Clients: c.Clients, policy: c.policy, usage: c.usage, isHostFromJob: c.isHostFromJob, auth: c.auth,
	}
	return request, batchKey{spec, sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", request.client.base, header, request.model, params)), c.Normalize()}
}
