package stepkind

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/openai/openai-go/v3"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// maxBatchBytes keeps a request within OpenAI's 300,000 tokens, since a token has at least one byte.
	maxBatchBytes      = 300_000
	maxCohereBatchSize = 96
)

// embedFormat is the format of an embedding request. On Bedrock, each model has its own.
type embedFormat int

const (
	formatOpenAI embedFormat = iota
	formatTitan
	formatCohere
)

// embedRequest is all of a request but its texts.
type embedRequest struct {
	client       modelClient
	format       embedFormat
	model        string
	params       map[string]any
	maxTextCount int
}

// embeddings has a vector for each text of a request.
type embeddings struct {
	model      string
	vectors    []json.RawMessage
	tokenCount int64
	// isEstimated is set if tokenCount is a share of a request's, or the server reported none.
	isEstimated bool
}

// addUsage adds the tokens of other, and takes its model.
func (e *embeddings) addUsage(other embeddings) {
	e.model, e.tokenCount, e.isEstimated = cmp.Or(other.model, e.model), e.tokenCount+other.tokenCount, e.isEstimated || other.isEstimated
}

// selectBedrockFormat also tests params, since the ARN of a provisioned model does not name its maker.
func (r *embedRequest) selectBedrockFormat() {
	if strings.Contains(r.model, "cohere.") || r.params["input_type"] != nil {
		r.format, r.maxTextCount = formatCohere, min(r.maxTextCount, maxCohereBatchSize)
	} else {
		r.format, r.maxTextCount = formatTitan, 1
	}
}

// countFittingTexts returns how many of the first texts fit in one request. It is at least 1.
func (r *embedRequest) countFittingTexts(texts []string) int {
	byteCount := 0
	for i, text := range texts {
		if byteCount += len(text); i > 0 && (i == r.maxTextCount || byteCount > maxBatchBytes) {
			return i
		}
	}
	return len(texts)
}

// send makes one request. A response whose vectors are rejected was billed, so its tokens accompany the failure.
func (r *embedRequest) send(ctx context.Context, texts []string) (embeddings, *failure.Error) {
	send := r.sendToBedrock
	if r.format == formatOpenAI {
		send = r.sendToOpenAI
	}
	result, err := send(ctx, texts)
	if err != nil {
		return embeddings{}, r.client.call.redactFailure(classifyModelError(ctx, r.model, err))
	}
	if result.model = excerptHead(cmp.Or(result.model, r.model)); result.tokenCount <= 0 {
		result.tokenCount, result.isEstimated = estimateTokens(countTextBytes(texts)), true
	}
	if len(result.vectors) != len(texts) || slices.ContainsFunc(result.vectors, isInvalidVector) {
		return result, r.client.call.redactFailure(&failure.Error{
			Reason: results.ReasonRejected, Status: http.StatusOK, Detail: fmt.Sprintf("model %s did not give one list of numbers for each of %d inputs", excerptHead(r.model), len(texts)),
		})
	}
	return result, nil
}

// isInvalidVector also refuses null, which some servers write for NaN.
func isInvalidVector(vector json.RawMessage) bool {
	var numbers []float64
	return json.Unmarshal(vector, &numbers) != nil || len(numbers) == 0 || slices.Contains(vector, 'n')
}

func (r *embedRequest) encodeBody(fields map[string]any) ([]byte, error) {
	merged := map[string]any{}
	maps.Copy(merged, r.params)
	maps.Copy(merged, fields)
	return jsonvalue.Encode(merged)
}

func (r *embedRequest) sendToOpenAI(ctx context.Context, texts []string) (embeddings, error) {
	body, err := r.encodeBody(map[string]any{"model": r.model, "input": texts})
	if err != nil {
		return embeddings{}, err
	}
	var res *http.Response
	service := openai.NewEmbeddingService(r.client.buildOpenAIOptions(body, &res)...)
	if _, err := service.New(ctx, openai.EmbeddingNewParams{}); err != nil {
		return embeddings{}, err
	}
	defer res.Body.Close()
	type item struct {
		Index     int
		Embedding json.RawMessage
	}
	var response struct {
		Model string
		Data  []item
		Error json.RawMessage
		Usage struct {
			PromptTokens int64 `json:"prompt_tokens"`
			TotalTokens  int64 `json:"total_tokens"`
		}
	}
	if err := readJSONResponse(ctx, res, openResponse(res), &response); err != nil {
		return embeddings{}, err
	}
	if f := r.client.rules.classifyEmbeddedError(string(response.Error)); f != nil {
		f.Detail = "the model " + f.Detail
		return embeddings{}, f
	}
	result := embeddings{model: response.Model, tokenCount: cmp.Or(response.Usage.PromptTokens, response.Usage.TotalTokens)}
	slices.SortStableFunc(response.Data, func(a, b item) int { return cmp.Compare(a.Index, b.Index) })
	for _, data := range response.Data {
		result.vectors = append(result.vectors, data.Embedding)
	}
	return result, nil
}

func (r *embedRequest) sendToBedrock(ctx context.Context, texts []string) (embeddings, error) {
	fields := map[string]any{"texts": texts}
	if r.format == formatTitan {
		fields = map[string]any{"inputText": texts[0]}
	}
	body, err := r.encodeBody(fields)
	if err != nil {
		return embeddings{}, err
	}
	output, err := r.client.newBedrockClient().InvokeModel(ctx, &bedrockruntime.InvokeModelInput{
		ModelId: &r.model, Body: body, ContentType: new("application/json"), Accept: new("application/json"),
	})
	if err != nil {
		return embeddings{}, err
	}
	var response struct {
		Embedding, Embeddings json.RawMessage
		InputTextTokenCount   int64
	}
	if err := json.Unmarshal(output.Body, &response); err != nil {
		return embeddings{}, err
	}
	result := embeddings{tokenCount: response.InputTextTokenCount}
	if res, ok := awsmiddleware.GetRawResponse(output.ResultMetadata).(*smithyhttp.Response); ok && result.tokenCount == 0 {
		result.tokenCount, _ = strconv.ParseInt(res.Header.Get("X-Amzn-Bedrock-Input-Token-Count"), 10, 64)
	}
	var vectorsByType map[string][]json.RawMessage
	switch {
	case r.format == formatTitan:
		result.vectors = []json.RawMessage{response.Embedding}
	case json.Unmarshal(response.Embeddings, &vectorsByType) == nil:
		result.vectors = vectorsByType["float"]
	default:
		err = json.Unmarshal(response.Embeddings, &result.vectors)
	}
	return result, err
}
