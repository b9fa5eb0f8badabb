package stepkind

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

// oauth2Auth is the client credentials grant. Its templates read no job data, so a job can neither
// select where the secret goes nor add to Clients.tokenCaches.
type oauth2Auth struct {
	tokenURL, clientID, clientSecret *expr.Template
	scopes                           []*expr.Template
}

func parseOAuth2(f yamlfield.Field, access yamlfield.Access) *oauth2Auth {
	s := f.Section("token_url", "client_id", "client_secret", "scopes")
	auth := &oauth2Auth{
		tokenURL:     parseURL(s.Get("token_url").Require("https://login.example.com/oauth/token"), access),
		clientID:     s.Get("client_id").Require("${ env.CLIENT_ID }").TextTemplate(access.AsToken()),
		clientSecret: s.Get("client_secret").Require("${ env.CLIENT_SECRET }").TextTemplate(access.AsToken().WithCredential(true)),
	}
	for _, scope := range s.Get("scopes").Items() {
		auth.scopes = append(auth.scopes, scope.TextTemplate(access.AsToken()))
	}
	for _, t := range append([]*expr.Template{auth.tokenURL, auth.clientID, auth.clientSecret}, auth.scopes...) {
		if t.Usage().ReadsJob() {
			f.Report("reads job data, but its token is shared by all jobs", "use only text and env in it")
			break
		}
	}
	return auth
}

// tokenCache has the token of one client.
type tokenCache struct {
	config *clientcredentials.Config
	token  atomic.Pointer[oauth2.Token]
	// fetchLock admits one fetch. It is a channel so that a waiter can time out.
	fetchLock chan struct{}
}

func (a *oauth2Auth) evalConfig(ctx context.Context, c *call) *clientcredentials.Config {
	config := &clientcredentials.Config{TokenURL: c.eval(ctx, a.tokenURL.URL), ClientID: c.eval(ctx, a.clientID.Text), ClientSecret: c.eval(ctx, a.clientSecret.Text)}
	for _, scope := range a.scopes {
		config.Scopes = append(config.Scopes, c.eval(ctx, scope.Text))
	}
	return config
}

func formatOAuth2Config(config *clientcredentials.Config) string {
	return fmt.Sprintf("%q %q %q %q", config.TokenURL, config.ClientID, config.ClientSecret, config.Scopes)
}

func (a *oauth2Auth) identify(ctx context.Context, c *call) string {
	return formatOAuth2Config(a.evalConfig(ctx, c))
}

func (a *oauth2Auth) fetchCredential(ctx context.Context, c *call) (credential, error) {
	config := a.evalConfig(ctx, c)
	if c.err != nil {
		return credential{}, c.err
	}
	key := sha256.Sum256([]byte(formatOAuth2Config(config)))
	entry, _ := c.tokenCaches.LoadOrStore(key, &tokenCache{config: config, fetchLock: make(chan struct{}, 1)})
	cache := entry.(*tokenCache)
	token, err := cache.loadToken(ctx, c.transport)
	if err != nil {
		return credential{}, classifyTokenError(config.TokenURL, err)
	}
	return credential{
		authorize: func(req *http.Request) error {
			req.Header.Set("Authorization", "Bearer "+token.AccessToken)
			return nil
		},
		invalidate: func() { cache.token.CompareAndSwap(token, nil) },
	}, nil
}

func (t *tokenCache) loadToken(ctx context.Context, transport http.RoundTripper) (*oauth2.Token, error) {
	select {
	case t.fetchLock <- struct{}{}:
		defer func() { <-t.fetchLock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if token := t.token.Load(); token.Valid() {
		return token, nil
	}
	// A redirect could forward the client's secret.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	token, err := t.config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	t.token.Store(token)
	return token, err
}

// classifyTokenError never quotes the response's body, which may hold a token.
func classifyTokenError(tokenURL string, err error) *failure.Error {
	endpoint, _ := url.Parse(tokenURL) // Template.URL has validated it
	summary := "fetch a token from " + formatURLWithoutSecrets(endpoint)
	refusal, isRefusal := errors.AsType[*oauth2.RetrieveError](err)
	if !isRefusal {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // the wrapper quotes the query
		}
		return failure.New("", "%s: %s", summary, excerptHead(err.Error()))
	}
	res := refusal.Response
	f := statusRules{}.classifyResponse(newErrorResponse(res.StatusCode, res.Header, refusal.Body)).failure
	if f.Reason == results.ReasonRefused { // the request has no job data, so every job would be refused
		f.Reason = results.ReasonUnauthorized
	}
	f.Detail = appendExcerpt(fmt.Sprintf("%s: status %d", summary, res.StatusCode), excerptHead(strings.TrimSpace(refusal.ErrorCode+" "+refusal.ErrorDescription)))
	f.Effect, f.Abandoned = failure.EffectNone, false
	return f
}
