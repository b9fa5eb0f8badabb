package stepkind_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/stepkind"
)

func (s *testStep) renderRequest() *action.Request {
	s.t.Helper()
	request, err := action.RenderRequest(s.t.Context(), func(ctx context.Context, _ *action.Invocation) (action.Output, error) { return s.execute(ctx) }, nil)
	require.NoError(s.t, err)
	return request
}

func TestEveryKindRendersItsRequestWithoutIO(t *testing.T) {
	t.Parallel()
	server := startServer(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("received %s %s", r.Method, r.URL) })
	goStep := stepkind.NewGoStep("f", func(context.Context, *stepkind.StepContext, any) (any, error) { return nil, errors.New("called") })
	for step, expected := range map[string]string{
		`http: ` + server + `/${ .input.id }`: `{"method":"GET","url":"` + server + `/7"}`,
		`http: {url: "` + server + `", headers: {x-id: "${ .input.id }"}, body: {n: "${ .input.id }"}}`: `{"method":"POST","url":"` + server + `","headers":{"X-Id":"7"},"body":{"n":7}}`,
		`http: {url: "` + server + `", form: {n: 1}}`:                                                   `{"method":"POST","url":"` + server + `","form":{"n":1}}`,
		`http: {url: "` + server + `", file: "s3://b/k"}`:                                               `{"method":"POST","url":"` + server + `","file":"s3://b/k"}`,
		`http: {url: "` + server + `", multipart: {f: {file: "s3://b/k"}}}`:                             `{"method":"POST","url":"` + server + `","multipart":{"f":{"file":"s3://b/k"}}}`,
		`exec: {command: [absent, "${ .input.id }"], env: {A: b}}`:                                      `{"command":["absent","7"],"env":{"A":"b"},"with":{"id":7}}`,
		`go: f`: `{"func":"f","with":{"id":7}}`,
		`activity: {type: Charge, task_queue: shop, with: 1}`:  `{"type":"Charge","task_queue":"shop","with":1}`,
		`s3: {object: "s3://b/k", as: json}`:                   `{"object":"s3://b/k","as":"json"}`,
		`s3: {put: "s3://b/k", body: "${ .input }", as: json}`: `{"put":"s3://b/k","as":"json","body":{"id":7}}`,
	} {
		s := newTestStep(t, step, `{"id":7}`, goStep)
		s.useFakeS3(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("S3 received %s %s", r.Method, r.URL) })
		actual, err := jsonvalue.Encode(s.renderRequest().Fields)
		require.NoError(t, err)
		require.JSONEq(t, expected, string(actual), step)
	}
	require.Nil(t, newTestStep(t, `jq: .input`, `{}`).renderRequest())
}

func TestRequestIdentityHasETagOfEachObject(t *testing.T) {
	t.Parallel()
	bucket := awstest.Shared(t).CreateBucket(t)
	uploaded, presigned := putObject(t, bucket, "a", "text/plain", "1"), putObject(t, bucket, "b", "text/plain", "2")
	s := newTestStep(t, `http: {url: "http://localhost", auth: {aws: lambda}, multipart: {a: {file: "s3://`+bucket+`/a"}, b: "${ .input.b | presign }"}}`, `{"b":"s3://`+bucket+`/b"}`)
	identity, err := s.renderRequest().Identify(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"lambda ", uploaded, presigned}, identity)
}
