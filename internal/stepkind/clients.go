package stepkind

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/time/rate"

	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/rotation"
)

// Clients holds what the kinds share between attempts. It is safe for concurrent use.
type Clients struct {
	// AWS is for Bedrock and `auth`. Set it before the first action runs.
	AWS aws.Config
	// StubResponse, if set, responds to every HTTP request of a step in place of the network. It responds to a model call as OpenAI does.
	StubResponse func(*http.Request) *http.Response
	// publicTransport dials only public addresses. It has its own connection pool, so it never reuses a private connection.
	transport, publicTransport rotation.Transport
	selectProxy                func(*http.Request) (*url.URL, error)
	s3                         *s3.Client
	goSteps                    map[string]gostep.Definition
	credentialRenewal          rate.Sometimes
	// tokenCaches maps the digest of an OAuth 2.0 client's settings to its *tokenCache.
	tokenCaches  sync.Map
	embedBatcher embedBatcher
}

// NewClients returns an error if the names of steps are not distinct.
func NewClients(s3Client *s3.Client, steps []GoStep) (*Clients, error) {
	c := &Clients{selectProxy: http.ProxyFromEnvironment, s3: s3Client, goSteps: make(map[string]gostep.Definition, len(steps))}
	c.credentialRenewal.Interval = minRenewalInterval
	c.transport, c.publicTransport = rotation.NewTransport(c.newTransport(nil)), rotation.NewTransport(c.newTransport(checkDialedAddress))
	for _, step := range steps {
		if step.Name() == "" {
			return nil, errors.New("a Go step has no name")
		}
		if _, exists := c.goSteps[step.Name()]; exists {
			return nil, fmt.Errorf("two Go steps are named %q", step.Name())
		}
		c.goSteps[step.Name()] = step.definition
	}
	return c, nil
}

// Close closes idle connections.
func (c *Clients) Close() {
	c.transport.CloseIdleConnections()
	c.publicTransport.CloseIdleConnections()
}
