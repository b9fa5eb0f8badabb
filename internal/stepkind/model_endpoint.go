package stepkind

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/openai/openai-go/v3/option"

	"github.com/sqsflow/sqsflow/internal/envvar"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

// modelEndpoint has the fields that llm and embed share. Only model is always set.
type modelEndpoint struct {
	isBedrock       bool
	baseURL, apiKey *expr.Template
	headers         map[string]*expr.Template
	auth            authenticator
	model, params   *expr.Template
}

// parseModelEndpoint reads a section that may also have kindFields.
func parseModelEndpoint(f yamlfield.Field, access yamlfield.Access, kindFields ...string) (modelEndpoint, yamlfield.Section) {
	s := f.Section(append([]string{"provider", "base_url", "api_key", "headers", "auth", "model", "params"}, kindFields...)...)
	s.GetOneOf("api_key", "auth")
	endpoint := modelEndpoint{
		isBedrock: s.Get("provider").Enum("openai", "bedrock") == "bedrock",
		baseURL:   parseURL(s.Get("base_url"), access),
		apiKey:    parseHeaderValue(s.Get("api_key"), access.WithCredential(true)),
		headers:   parseHeaders(s.Get("headers"), access),
		auth:      parseAuth(s, access),
		model:     s.Get("model").Require("my-model").TextTemplate(access.AsToken()),
		params:    s.Get("params").MapTemplate(access),
	}
	if endpoint.auth != nil && endpoint.isBedrock {
		s.Get("auth").Report("cannot be used with `provider: bedrock`, which signs its own requests", "remove it")
	} else if endpoint.auth != nil {
		s.Get("base_url").Require("https://models.example.com/v1")
	}
	return endpoint, s
}

// buildSpec takes the templates whose text the model reads.
func (spec *modelEndpoint) buildSpec(execute executeFunc, inputs ...*expr.Template) Spec {
	model := &ModelSpec{Name: spec.model, params: spec.params, inputs: inputs}
	return Spec{NoSideEffects: true, IsBilled: true, Model: model, URL: spec.baseURL, findDownstream: spec.findDownstream, execute: withRedaction(execute)}
}

func (spec *modelEndpoint) buildStatusRules() statusRules {
	return statusRules{isModelConfigured: !spec.model.Usage().ReadsJob()}
}

// evalEndpoint returns the base URL and the headers. For Bedrock without a base_url, the URL only names the downstream.
func (spec *modelEndpoint) evalEndpoint(ctx context.Context, c *call) (*url.URL, http.Header) {
	header := c.evalHeaders(ctx, spec.headers)
	if spec.apiKey != nil {
		if key := c.eval(ctx, spec.apiKey.Header); key != "" {
			header.Set("Authorization", "Bearer "+envvar.TrimBearer(key))
			c.hasCredentialHeader = c.hasCredentialHeader || !isSuppliedByJob(spec.apiKey)
		}
	}
	c.setAuth(spec.auth)
	c.hasCredentialHeader = c.hasCredentialHeader || spec.isBedrock && header.Get("Authorization") == ""
	switch {
	case spec.baseURL != nil:
		base := c.evalURL(ctx, spec.baseURL)
		// Providers' examples show the whole endpoint, to which the SDK would append its path again.
		base.Path = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/chat/completions"), "/embeddings")
		return base, header
	case spec.isBedrock:
		return &url.URL{Host: "bedrock-runtime." + c.AWS.Region}, header
	case header.Get("Authorization") == "":
		c.setError(failure.New(results.ReasonUnauthorized, "the step needs a base_url, or for OpenAI an api_key such as ${ env.OPENAI_API_KEY }"))
	}
	return &url.URL{Scheme: "https", Host: "api.openai.com", Path: "/v1"}, header
}

// modelClient gives an SDK the transport and the failure classes of http steps.
type modelClient struct {
	call   *call
	base   *url.URL
	header http.Header
	rules  statusRules
}

func (spec *modelEndpoint) evalClient(ctx context.Context, c *call) modelClient {
	base, header := spec.evalEndpoint(ctx, c)
	return modelClient{c, base, header, spec.buildStatusRules()}
}

func (m modelClient) Do(req *http.Request) (*http.Response, error) {
	return m.call.sendRequest(req, m.rules)
}

// buildOpenAIOptions makes a service send body and leave its response in res.
// The request is sent as bytes because it may hold fields that the SDK lacks.
// The caller reads the response because the SDK has no size limit and requires a JSON Content-Type.
// openai.NewClient would add the OPENAI_* variables, and send their keys to any base_url.
func (m modelClient) buildOpenAIOptions(body []byte, res **http.Response) []option.RequestOption {
	options := []option.RequestOption{
		option.WithBaseURL(m.base.String()), option.WithHTTPClient(m), option.WithMaxRetries(0),
		option.WithRequestBody("application/json", body), option.WithResponseBodyInto(res),
	}
	// The SDK drops a base URL's query, where some servers take their API version.
	for name, values := range m.base.Query() {
		for _, value := range values {
			options = append(options, option.WithQueryAdd(name, value))
		}
	}
	for name := range m.header {
		options = append(options, option.WithHeader(name, m.header.Get(name)))
	}
	return options
}

// classifyModelError classifies any error of a call through an SDK.
func classifyModelError(ctx context.Context, model string, err error) *failure.Error {
	if f, isClassified := failure.As(err); isClassified {
		return f
	}
	return &failure.Error{
		Reason: findLimitReason(err), Detail: fmt.Sprintf("the call to model %s failed: %s", excerptHead(model), excerptHead(err.Error())), Abandoned: ctx.Err() != nil,
	}
}

// readJSONResponse decodes the body of a successful response into target. An invalid one is retried, since a model call has no effect but its cost.
func readJSONResponse(ctx context.Context, res *http.Response, body content, target any) error {
	format := parseContentType(res.Header.Get("Content-Type"))
	format.class = mediaJSON
	data, err := format.readValue(ctx, body)
	if err != nil {
		return classifyBodyError(res, err)
	}
	if err := json.Unmarshal(data, target); err != nil {
		return classifyBodyError(res, contentError{err})
	}
	return nil
}
