package stepkind

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

func formatErrorMessage(message string) string { return `{"error":{"message":"` + message + `"}}` }
func formatErrorCode(code string) string       { return `{"error":{"code":"` + code + `"}}` }

func TestEveryProviderErrorIsClassified(t *testing.T) {
	t.Parallel()
	var (
		noQuota      = failure.Error{Reason: results.ReasonNoQuota}
		unauthorized = failure.Error{Reason: results.ReasonUnauthorized}
		refused      = failure.Error{Reason: results.ReasonRefused}
		throttled    = failure.Error{Class: failure.Throttled}
	)
	const geminiKeyError = `{"error":{"code":400,"status":"INVALID_ARGUMENT","details":[{"@type":"x","reason":"API_KEY_INVALID"}]}}`
	testedRows := map[string]bool{}
	for _, c := range []struct {
		row      string
		status   int
		body     string
		expected failure.Error
	}{
		{"OpenAI billing", 429, `{"error":{"type":"insufficient_quota","code":null}}`, noQuota},
		{"OpenAI billing", 400, formatErrorCode("billing_hard_limit_reached"), noQuota},
		{"Anthropic credit", 400, `{"type":"error","error":{"type":"invalid_request_error","message":"Your credit balance is too low to access the Anthropic API."}}`, noQuota},
		{"Anthropic spend limit", 400, formatErrorMessage("You have reached your specified workspace API usage limits."), noQuota},
		{"Anthropic spend limit", 429, `{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`, noQuota},
		{"Gemini daily quota", 429, `[{"error":{"status":"RESOURCE_EXHAUSTED","details":[{"violations":[{"quotaId":"GenerateRequestsPerDayPerProjectPerModel"}]},{"retryDelay":"9s"}]}}]`, noQuota},
		{"Gemini or OpenAI limit of zero", 429, formatErrorMessage("Quota exceeded for metric: a.b/requests, limit: 0, model: m"), noQuota},
		{"Google billing", 403, `{"error":{"errors":[{"reason":"dailyLimitExceeded"}]}}`, noQuota},
		{"Groq spend limit", 400, formatErrorCode("blocked_api_access"), noQuota},
		{"OpenRouter key limit", 403, formatErrorMessage("Key limit exceeded (total limit)."), noQuota},
		{"Cohere trial", 429, `{"message":"You are using a Trial key, which is limited to 1000 API calls / month."}`, noQuota},
		{"xAI credit", 403, `{"code":"Forbidden","error":"Your team has either used all available credits or reached its monthly spending limit."}`, noQuota},
		{"LiteLLM budget", 400, `{"error":{"type":"budget_exceeded"}}`, noQuota},

		{"OpenAI or xAI key", 400, `{"error":"Incorrect API key provided: xa***"}`, unauthorized},
		{"Gemini key", 400, geminiKeyError, unauthorized},
		{"Gemini key", 400, "[" + geminiKeyError + "]", unauthorized},
		{"Gemini key", 400, formatErrorMessage("Please pass a valid API key"), unauthorized},
		{"Groq account", 400, formatErrorCode("organization_restricted"), unauthorized},
		{"AWS credentials", 400, `<?xml version="1.0"?><Error><Code>ExpiredToken</Code></Error>`, unauthorized},
		{"AWS credentials", 403, `{"__type":"com.amazon.coral.service#UnrecognizedClientException"}`, unauthorized},

		{"OpenAI, Groq or vLLM model", 404, formatErrorCode("model_not_found"), unauthorized},
		{"OpenAI, Groq or vLLM model", 404, "{\"object\":\"error\",\"message\":\"The model `m` does not exist.\",\"code\":404}", unauthorized},
		{"Azure deployment", 404, formatErrorCode("DeploymentNotFound"), unauthorized},
		{"Anthropic model", 404, `{"error":{"type":"not_found_error","message":"model: claude-0"}}`, unauthorized},
		{"Gemini model", 404, formatErrorMessage("models/gemini-0 is not found for API version v1beta"), unauthorized},
		{"Mistral model", 400, `{"object":"error","message":"Invalid model: m","type":"invalid_model","code":"1500"}`, unauthorized},
		{"DeepSeek model", 400, formatErrorMessage("Model Not Exist"), unauthorized},
		{"OpenRouter model", 400, formatErrorMessage("a/b is not a valid model ID"), unauthorized},
		{"Together model", 404, formatErrorCode("model_not_available"), unauthorized},
		{"Cohere or Ollama model", 404, `{"error":"model \"m\" not found, try pulling it first"}`, unauthorized},
		{"Bedrock model", 400, `{"message":"The provided model identifier is invalid."}`, unauthorized},
		{"LiteLLM model", 400, formatErrorMessage("/chat/completions: Invalid model name passed in model=m"), unauthorized},

		{"OpenAI or Groq request over the token rate", 429, `{"error":{"message":"Request too large for m on tokens per min (TPM): Limit 30000, Requested 30601.","code":"rate_limit_exceeded"}}`, refused},
		{"Together context length", 403, formatErrorMessage("Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097"), refused},
		{"vLLM, llama.cpp or Ollama context length", 500, `{"error":"the input length exceeds the context length"}`, refused},
		{"llama.cpp embedding input", 500, formatErrorMessage("input (702 tokens) is too large to process. increase the physical batch size (current batch size: 512)"), refused},
		{"OpenRouter moderation", 403, formatErrorMessage("m requires moderation on p. Your input was flagged for x."), refused},
		{"Stripe declined card", 402, `{"error":{"type":"card_error","code":"card_declined"}}`, refused},
		{"S3 archived object", 403, `<Error><Code>InvalidObjectState</Code></Error>`, refused},

		{"Groq invalid output", 400, `{"error":{"code":"json_validate_failed","failed_generation":"insufficient_quota, and then a trunca`, failure.Error{Reason: results.ReasonRejected}},
		{"Anthropic strict schema", 400, formatErrorMessage("response_format.json_schema.strict: Field required"), refused},
		{"DeepSeek response format", 400, formatErrorMessage("This response_format type is unavailable now"), refused},
		{"DeepSeek response format", 422, "Failed to deserialize: response_format.type `json_schema` is unavailable now", refused},
		{"OpenAI or Groq response format", 400, formatErrorMessage("'response_format' of type 'json_schema' is not supported with this model."), refused},

		{"AWS throttling", 400, `{"__type":"ThrottlingException"}`, throttled},
		{"Anthropic overload", 503, `{"error":{"type":"overloaded_error"}}`, throttled},
		{"OpenAI rate limit", 503, formatErrorCode("slow_down"), throttled},
		{"Google rate limit", 403, `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`, throttled},
		{"Groq flex tier", 498, formatErrorCode("capacity_exceeded"), throttled},
		{"GitHub rate limit", 403, `{"message":"You have exceeded a secondary rate limit."}`, throttled},
		{"Bedrock model failure", 424, `{"__type":"ModelErrorException"}`, failure.Error{}},
		{"S3 idle connection", 400, `<Error><Code>RequestTimeout</Code></Error>`, failure.Error{}},

		{"", 400, `{"error":{"type":"invalid_request_error","message":"prompt is too long: 210000 tokens > 200000 maximum"}}`, refused},
		{"", 400, formatErrorMessage("model: Field required"), refused},
		{"", 402, formatErrorMessage("Insufficient Balance"), noQuota},
		{"", 429, formatErrorMessage("You exceeded your current quota. Quota exceeded for metric: a.b/requests, limit: 10"), throttled},
		{"", 429, `{"message":"You are using a Trial key, which is limited to 40 API calls / minute."}`, throttled},
	} {
		response := newErrorResponse(c.status, nil, []byte(c.body))
		actualRow := ""
		if row := response.findProviderError(); row != nil {
			actualRow = row.name
		}
		assert.Equal(t, c.row, actualRow, c.body)
		testedRows[actualRow] = true
		if c.expected.Status = c.status; c.status != http.StatusInternalServerError {
			c.expected.Effect = failure.EffectNone
		}
		assert.Equal(t, c.expected, *statusRules{isModelConfigured: true}.classifyResponse(response).failure, c.body)
	}
	for _, row := range providerErrors {
		assert.True(t, testedRows[row.name], "%s has no test", row.name)
	}
}

func TestAWSErrorTypeHeaderIsACode(t *testing.T) {
	t.Parallel()
	response := newErrorResponse(400, http.Header{"X-Amzn-Errortype": {"ServiceQuotaExceededException:http://example.com/"}}, nil)
	require.Equal(t, failure.Throttled, statusRules{}.classifyResponse(response).failure.Class)
}

func TestRetryDelayIsReadFromHeadersAndBodies(t *testing.T) {
	t.Parallel()
	const second = time.Second
	for _, c := range []struct {
		body     string
		headers  []string
		expected time.Duration
	}{
		{"", []string{"retry-after", "6"}, 6 * second},
		{"", []string{"retry-after", "0"}, 0},
		{"", []string{"x-ms-retry-after-ms", "1500"}, 1500 * time.Millisecond},
		{"", []string{"x-ratelimit-remaining", "0", "x-ratelimit-reset", "1700000009"}, 9 * second},
		{"", []string{"x-ratelimit-remaining", "0", "x-ratelimit-reset", "1700000009000"}, 9 * second},
		{"", []string{"x-rate-limit-remaining", "0", "x-rate-limit-reset", "1600000000"}, 0},
		{"", []string{"x-ratelimit-remaining", "0"}, 0},
		{"", []string{"ratelimit-remaining", "0", "ratelimit-reset", "12"}, 12 * second},
		{"", []string{"ratelimit", `"default";r=0;t=30`}, 30 * second},
		{"", []string{"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1m3s", "x-ratelimit-remaining-requests", "4", "x-ratelimit-reset-requests", "9m"}, 63 * second},
		{"", []string{"anthropic-ratelimit-requests-remaining", "0", "anthropic-ratelimit-requests-reset", "2023-11-14T22:13:25Z"}, 5 * second},
		{formatErrorMessage("Please try again in 20ms."), []string{"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1m"}, 20 * time.Millisecond},
		{formatErrorMessage("Please try again in 7m12.5s. Need more tokens?"), nil, 432500 * time.Millisecond},
		{formatErrorMessage("Please retry after 6 seconds."), nil, 6 * second},
		{formatErrorMessage("Please retry after 86400 seconds."), nil, time.Hour},
		{`[{"error":{"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"45s"}]}}]`, nil, 45 * second},
		{`{"retry_after":1.5,"global":false}`, nil, 1500 * time.Millisecond},
	} {
		header := http.Header{"Date": {"Tue, 14 Nov 2023 22:13:20 GMT"}} // Unix time 1700000000
		for i := 0; i < len(c.headers); i += 2 {
			header.Set(c.headers[i], c.headers[i+1])
		}
		for _, status := range []int{403, 429, 503} {
			expected := failure.Error{Status: status, Class: failure.Throttled, Effect: failure.EffectNone, RetryAfter: c.expected}
			assert.Equal(t, expected, *statusRules{}.classifyResponse(newErrorResponse(status, header, []byte(c.body))).failure, "%s %v", c.body, c.headers)
		}
	}
	header := http.Header{"X-Ratelimit-Remaining": {"59"}, "X-Ratelimit-Reset": {"30"}}
	require.Equal(t, failure.Transient, statusRules{}.classifyResponse(newErrorResponse(403, header, nil)).failure.Class)
}
