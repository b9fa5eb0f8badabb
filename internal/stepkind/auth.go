package stepkind

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// authenticator is a step's `auth`.
type authenticator interface {
	fetchCredential(context.Context, *call) (credential, error)
	// identify returns a text that is equal for equal settings. It may hold a secret.
	identify(context.Context, *call) string
}

type credential struct {
	// authorize adds the credential to a request. It is nil for a step without `auth`.
	authorize func(*http.Request) error
	// invalidate removes a cached credential that a downstream refused. It is nil if a new one would be no different.
	invalidate func()
}

// parseAuth returns nil if the section has no auth.
func parseAuth(kind yamlfield.Section, access yamlfield.Access) authenticator {
	f := kind.Get("auth")
	if !f.IsSet() {
		return nil
	}
	for _, header := range kind.Get("headers").Entries() {
		if strings.EqualFold(header.Name, "Authorization") {
			header.Report("is also set by auth", "remove one of them")
		}
	}
	s := f.Section("aws", "region", "oauth2")
	s.GetOneOf("oauth2", "region")
	switch method, ok := s.GetOneOf("aws", "oauth2"); {
	case !ok:
		f.Report("has no method", "add aws or oauth2")
		return nil
	case method.Name == "aws":
		return parseAWSAuth(s)
	default:
		return parseOAuth2(method, access)
	}
}

// setAuth makes sendRequest authenticate with auth, which may be nil.
func (c *call) setAuth(auth authenticator) {
	c.auth, c.hasCredentialHeader = auth, c.hasCredentialHeader || auth != nil
}

// sendRequest returns a successful response with its body open, or an error that wraps a *failure.Error.
// It sends the request once, and once more with a new token after a 401.
func (c *call) sendRequest(req *http.Request, rules statusRules) (*http.Response, error) {
	if err := c.checkSecretDestination(req.URL); err != nil {
		return nil, err
	}
	if c.StubResponse != nil {
		return c.receiveStubResponse(req, rules)
	}
	if c.auth == nil {
		return c.sendOnce(req, rules, credential{})
	}
	for isRepeat := false; ; isRepeat = true {
		current, err := c.auth.fetchCredential(req.Context(), c)
		if err != nil {
			return nil, err
		}
		res, err := c.sendOnce(req, rules, current)
		refusal, isRefusal := errors.AsType[*responseError](err)
		if !isRefusal || refusal.failure.Status != http.StatusUnauthorized || current.invalidate == nil {
			return res, err
		}
		if current.invalidate(); isRepeat {
			return nil, err
		}
		if req.GetBody != nil {
			req = req.Clone(req.Context())
			if req.Body, err = req.GetBody(); err != nil {
				return nil, refusal
			}
		}
	}
}

// authTransport authorizes a request and each redirect to the same service. The credential is
// added to a copy, so that http.Client cannot forward it.
type authTransport struct {
	hostGuard
	credential credential
}

func (t authTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.credential.authorize != nil && isSameService(t.firstURL, req.URL) {
		req = req.Clone(req.Context())
		if err := t.credential.authorize(req); err != nil {
			return nil, err
		}
		t.recordSecrets(req.Header)
	}
	return t.hostGuard.RoundTrip(req)
}

// minSecretBytes keeps a trivial token from replacing ordinary text.
const minSecretBytes = 8

// recordSecrets remembers a request's tokens and signature, which the config's Redactor does not know.
func (c *call) recordSecrets(header http.Header) {
	authorization := header.Get("Authorization")
	token, isBearer := strings.CutPrefix(authorization, "Bearer ")
	if !isBearer {
		_, token, _ = strings.Cut(authorization, "Signature=")
	}
	for _, secret := range []string{token, header.Get("X-Amz-Security-Token")} {
		if len(secret) >= minSecretBytes {
			c.secrets = append(c.secrets, secret, url.QueryEscape(secret), strings.ReplaceAll(secret, "/", `\/`))
		}
	}
}

func (c *call) redactJSON(data json.RawMessage) json.RawMessage {
	for _, secret := range c.secrets {
		if bytes.Contains(data, []byte(secret)) {
			data = bytes.ReplaceAll(data, []byte(secret), []byte("[redacted]"))
		}
	}
	return data
}

func (c *call) redactFailure(f *failure.Error) *failure.Error {
	f.Detail = string(c.redactJSON([]byte(f.Detail)))
	return f
}

// withRedaction removes the secrets that a downstream repeats from execute's output and error.
func withRedaction(execute executeFunc) executeFunc {
	return func(ctx context.Context, c *call) (action.Output, error) {
		output, err := execute(ctx, c)
		output.JSON = c.redactJSON(output.JSON)
		if output.Blob != nil && output.Blob.WrapReference != nil {
			wrap := output.Blob.WrapReference
			output.Blob.WrapReference = func(reference json.RawMessage) json.RawMessage { return c.redactJSON(wrap(reference)) }
		}
		if f, ok := failure.As(err); ok && len(c.secrets) > 0 {
			return output, c.redactFailure(f)
		}
		return output, err
	}
}
