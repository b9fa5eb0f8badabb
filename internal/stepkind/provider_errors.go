package stepkind

import (
	"regexp"
	"slices"
)

// errorCause is why a downstream failed a call.
type errorCause int

const (
	causeTransient errorCause = iota
	causeThrottled
	causeBadCredential
	causeNoQuota
	causeUnknownModel
	causeForbidden
	causeBadRequest
	// causeBadOutput is a model's output that the provider itself rejected.
	causeBadOutput
	// The causes below are refusals of a response_format.
	causeStrictRequired
	causeJSONSchemaUnsupported
)

// providerError is a response whose status alone would give the wrong cause. It matches by any of its codes, or by its message.
type providerError struct {
	name    string
	cause   errorCause
	codes   []string
	message *regexp.Regexp
}

func matchMessage(pattern string) *regexp.Regexp { return regexp.MustCompile("(?i)" + pattern) }

// providerErrors is searched in order. It ignores hosts and statuses, because gateways relay these errors under their own.
var providerErrors = []providerError{
	{"OpenAI billing", causeNoQuota, []string{
		"insufficient_quota", "billing_hard_limit_reached", "billing_not_active", "credit_balance_exhausted", "organization_usage_limit_exceeded",
		"organization_spend_limit_exceeded", "project_spend_limit_exceeded", "api_key_spend_limit_exceeded",
	}, matchMessage(`\binsufficient_quota\b`)},
	{"Anthropic credit", causeNoQuota, []string{"billing_error"}, matchMessage(`credit balance is too low`)},
	{"Anthropic spend limit", causeNoQuota, []string{"enforced_spend_limit_reached"}, matchMessage(`reached your (specified )?(workspace )?API usage limits`)},
	{"Gemini daily quota", causeNoQuota, []string{"GenerateRequestsPerDayPerProjectPerModel", "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}, nil},
	{"Gemini or OpenAI limit of zero", causeNoQuota, nil, matchMessage(`Quota exceeded for metric: \S+ limit: 0\b|: Limit 0, Requested`)},
	{"Google billing", causeNoQuota, []string{"BILLING_DISABLED", "dailyLimitExceeded", "quotaExceeded"}, matchMessage(`free tier is not available in your country`)},
	{"Groq spend limit", causeNoQuota, []string{"blocked_api_access"}, nil},
	{"OpenRouter key limit", causeNoQuota, nil, matchMessage(`^Key limit exceeded`)},
	{"Cohere trial", causeNoQuota, nil, matchMessage(`limited to [\d,]+ API calls / month`)},
	{"xAI credit", causeNoQuota, nil, matchMessage(`used all available credits`)},
	{"LiteLLM budget", causeNoQuota, []string{"budget_exceeded"}, nil},

	{"OpenAI or xAI key", causeBadCredential, []string{"invalid_api_key", "account_deactivated"}, matchMessage(`Incorrect API key provided`)},
	{"Gemini key", causeBadCredential, []string{"API_KEY_INVALID", "API_KEY_SERVICE_BLOCKED", "SERVICE_DISABLED", "CONSUMER_SUSPENDED"},
		matchMessage(`API key (not valid|expired|was reported as leaked)|pass a valid API key`)},
	{"Groq account", causeBadCredential, []string{"organization_restricted"}, nil},
	{"AWS credentials", causeBadCredential, []string{
		"ExpiredToken", "ExpiredTokenException", "InvalidToken", "TokenRefreshRequired", "InvalidAccessKeyId", "InvalidClientTokenId",
		"UnrecognizedClientException", "SignatureDoesNotMatch", "InvalidSignatureException",
	}, nil},

	{"OpenAI, Groq or vLLM model", causeUnknownModel, []string{"model_not_found", "model_decommissioned"}, matchMessage(`\bThe model \S+ does not exist`)},
	{"Azure deployment", causeUnknownModel, []string{"DeploymentNotFound", "unknown_model"}, nil},
	{"Anthropic model", causeUnknownModel, nil, matchMessage(`^model: [\w.@-]+$`)},
	{"Gemini model", causeUnknownModel, nil, matchMessage(`models/\S+ is (not found|no longer available)`)},
	{"Mistral model", causeUnknownModel, []string{"invalid_model"}, nil},
	{"DeepSeek model", causeUnknownModel, nil, matchMessage(`^Model Not Exist`)},
	{"OpenRouter model", causeUnknownModel, nil, matchMessage(`is not a valid model ID|^No endpoints found for `)},
	{"Together model", causeUnknownModel, []string{"model_not_available"}, nil},
	{"Cohere or Ollama model", causeUnknownModel, nil, matchMessage(`^model ["']\S+["'] (not found|was removed)`)},
	{"Bedrock model", causeUnknownModel, nil, matchMessage(`provided model identifier is invalid|don't have access to the model|with on-demand throughput isn.t supported|model version has reached the end of its life`)},
	{"LiteLLM model", causeUnknownModel, nil, matchMessage(`Invalid model name passed in`)},

	{"OpenAI or Groq request over the token rate", causeBadRequest, nil, matchMessage(`Request too large for .* Limit \d+, Requested \d+`)},
	{"Together context length", causeBadRequest, nil, matchMessage("Input token count \\+|`inputs` tokens \\+ `max_new_tokens`")},
	{"vLLM, llama.cpp or Ollama context length", causeBadRequest, []string{"context_length_exceeded"},
		matchMessage(`maximum context length is|exceeds the (available )?context (size|length)`)},
	{"llama.cpp embedding input", causeBadRequest, nil, matchMessage(`^input (\(\d+ tokens\) )?is (too large to process|larger than the max context size)`)},
	{"OpenRouter moderation", causeBadRequest, nil, matchMessage(`Your input was flagged`)},
	{"Stripe declined card", causeBadRequest, []string{"card_error"}, nil},
	{"S3 archived object", causeBadRequest, []string{"InvalidObjectState"}, nil},

	{"Groq invalid output", causeBadOutput, []string{"json_validate_failed", "tool_use_failed", "output_parse_failed"}, nil},
	{"Anthropic strict schema", causeStrictRequired, nil, matchMessage(`json_schema\.strict: (Field required|Input should be True)`)},
	{"DeepSeek response format", causeJSONSchemaUnsupported, nil, matchMessage(`response_format.type (\S+ )?is unavailable`)},
	{"OpenAI or Groq response format", causeJSONSchemaUnsupported, nil, matchMessage(`json_schema. is not supported with this model|does not support response format .json_schema`)},

	{"AWS throttling", causeThrottled, []string{
		"SlowDown", "Throttling", "ThrottlingException", "TooManyRequestsException", "RequestLimitExceeded",
		"ProvisionedThroughputExceededException", "ServiceQuotaExceededException",
	}, nil},
	{"Anthropic overload", causeThrottled, []string{"overloaded_error", "rate_limit_error"}, nil},
	{"OpenAI rate limit", causeThrottled, []string{"rate_limit_exceeded", "slow_down"}, nil},
	{"Google rate limit", causeThrottled, []string{"rateLimitExceeded", "userRateLimitExceeded", "RESOURCE_EXHAUSTED"}, nil},
	{"Groq flex tier", causeThrottled, []string{"capacity_exceeded"}, nil},
	{"GitHub rate limit", causeThrottled, nil, matchMessage(`exceeded a secondary rate limit|^API rate limit exceeded`)},

	{"Bedrock model failure", causeTransient, []string{"ModelErrorException", "ModelStreamErrorException"}, nil},
	{"S3 idle connection", causeTransient, []string{"RequestTimeout"}, nil},
}

// findProviderError returns the first row of providerErrors that matches, or nil.
func (e *errorResponse) findProviderError() *providerError {
	for i, row := range providerErrors {
		if slices.ContainsFunc(e.codes, func(code string) bool { return slices.Contains(row.codes, code) }) ||
			row.message != nil && slices.ContainsFunc(e.messages, row.message.MatchString) {
			return &providerErrors[i]
		}
	}
	return nil
}
