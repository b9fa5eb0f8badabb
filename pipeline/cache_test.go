package pipeline

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/stepkind"
)

func TestParseRejectsInvalidCacheTTL(t *testing.T) {
	t.Parallel()
	for fields, expected := range map[string]string{
		"jq: .input":                                         "with jq, which makes no call",
		"sleep: 1d":                                          "with sleep, which makes no call",
		"s3: {put: 's3://b/k', body: 1}":                     "with put",
		"steps: [{name: inner, go: f}]":                      "on a block",
		"go: f\nundo: {go: g}":                               "with undo",
		"go: f\nfallback: [{go: g, undo: {go: h}}]":          "with undo",
		"go: f\npoll: {until: true}":                         "with poll",
		"go: f\nrepeat: {until: true, max_iterations: 2}":    "with repeat",
		"go: f\npivot: true":                                 "with pivot",
		"go: f\nretry: {unknown: fail}":                      "with `unknown: fail`",
		"go: f\nfallback: [{go: g, retry: {unknown: fail}}]": "with `unknown: fail`",
	} {
		_, err := Parse("f.yaml", []byte(buildStepConfig("cache_ttl: 1d\n"+fields)))
		require.ErrorContains(t, err, ":7: cache_ttl cannot be used "+expected, fields)
	}
}

// digestRequest evaluates the request of the config's only step, for the job workID.
func digestRequest(t *testing.T, fields, workID string) *action.RequestDigest {
	t.Helper()
	config, err := Parse("f.yaml", []byte(buildStepConfig("cache_ttl: 1d\n"+fields)))
	require.NoError(t, err)
	clients, err := stepkind.NewClients(nil, nil)
	require.NoError(t, err)
	var digest *action.RequestDigest
	for _, p := range config.CompileSteps(clients).Pipelines {
		scope := &action.Scope{Input: map[string]any{"text": "a"}, WorkID: workID, IdempotencyKey: workID}
		digest, err = p.Steps[0].Run.Cache.DigestRequest(t.Context(), &action.Invocation{Scope: scope})
		require.NoError(t, err, fields)
	}
	return digest
}

func TestRequestDigestDiffersExactlyWhenResponseMay(t *testing.T) {
	t.Setenv("FIRST_API_KEY", "first")
	t.Setenv("SECOND_API_KEY", "second")
	const (
		http  = "http: {url: 'http://127.0.0.1:1', "
		model = "{base_url: 'http://127.0.0.1:1', model: m, "
		oauth = http + "auth: {oauth2: {token_url: 'http://127.0.0.1:1', client_id: c, client_secret: "
	)
	fieldsBySum := map[[32]byte]string{}
	for _, equivalents := range [][]string{
		{http + "body: a}", http + "body: '${ .input.text }', headers: {idempotency-key: '${ .work_id }', traceparent: '${ .work_id }'}}"},
		{http + "body: b}"},
		{http + "body: '${ .idempotency_key }'}"},
		{http + "body: a, method: PUT}"},
		{http + "body: a, full_response: true}"},
		{http + "body: a, ok: [404]}"},
		{http + "body: a, headers: {x-api-key: '${ env.FIRST_API_KEY }'}}"},
		{http + "body: a, headers: {x-api-key: '${ env.SECOND_API_KEY }'}}"},
		{oauth + "'${ env.FIRST_API_KEY }'}}}"},
		{oauth + "'${ env.SECOND_API_KEY }'}}}"},
		{"llm: " + model + "prompt: a}", "llm: " + model + "prompt: '${ .input.text }', stream: false}"},
		{"llm: " + model + "prompt: a, on_truncation: keep}"},
		{"llm: " + model + "prompt: a, schema: {type: object}}"},
		{"llm: " + model + "prompt: a, params: {seed: 1}}"},
		{"llm: " + model + "prompt: a, params: {response_format: {type: json_object}}}"},
		{"llm: " + model + "prompt: a, params: {response_format: {type: json_object}}, schema: {type: object}}"},
		{"llm: " + model + "prompt: a, tools: '${ [] }'}"},
		{"llm: " + model + "prompt: a, api_key: '${ env.FIRST_API_KEY }'}"},
		{"embed: " + model + "input: a}", "embed: " + model + "input: a, max_batch_size: 2}"},
		{"embed: " + model + "input: [a]}"},
		{"exec: [absent]"},
		{"exec: {command: [absent], with: 1}"},
		{"activity: {type: Charge, task_queue: shop}"},
	} {
		sum := digestRequest(t, equivalents[0], "p.1").Sum
		require.Empty(t, fieldsBySum[sum], equivalents[0])
		fieldsBySum[sum] = equivalents[0]
		for _, fields := range equivalents {
			require.Equal(t, sum, digestRequest(t, fields, "p.2").Sum, fields)
		}
	}
	require.Equal(t, []string{"first"}, digestRequest(t, oauth+"'${ env.FIRST_API_KEY }'}}}", "p.1").Secrets)
	require.Nil(t, digestRequest(t, http+"body: '${ env.SQSFLOW_TEST_UNSET }'}", "p.1"))
	require.True(t, digestRequest(t, http+"body: '${ env.SQSFLOW_TEST_UNSET // 1 }'}", "p.1").ReadsUnsetVariable)
	require.False(t, digestRequest(t, http+"body: '${ env.FIRST_API_KEY // 1 }'}", "p.1").ReadsUnsetVariable)
}

func TestJobWithoutTenantIsNotCachedOncePipelineHasTenant(t *testing.T) {
	t.Parallel()
	config := mustParse(t, buildStepConfig("cache_ttl: 1d\nexec: [absent]")+"    tenant: ${ .input.customer }\n")
	clients, err := stepkind.NewClients(nil, nil)
	require.NoError(t, err)
	for _, p := range config.CompileSteps(clients).Pipelines {
		for tenant, isCached := range map[string]bool{"a": true, "": false} {
			in := &action.Invocation{Scope: &action.Scope{}}
			in.Tenant = tenant
			digest, err := p.Steps[0].Run.Cache.DigestRequest(t.Context(), in)
			require.NoError(t, err)
			require.Equal(t, isCached, digest != nil, tenant)
		}
	}
}
