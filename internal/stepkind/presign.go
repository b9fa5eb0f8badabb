package stepkind

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/redact"
)

// A presigned URL expires with the credentials that signed it.
const (
	renewCredentialsBelow = 15 * time.Minute
	minCredentialLifetime = time.Minute
	// minRenewalInterval is for a source that returns the same credentials until they expire.
	minRenewalInterval = 30 * time.Second
)

// renewCredentials replaces credentials that expire soon. It returns an error if they have under minCredentialLifetime left.
func (c *Clients) renewCredentials(ctx context.Context) error {
	provider := c.s3.Options().Credentials
	if provider == nil {
		return nil
	}
	credentials, err := provider.Retrieve(ctx)
	expiresWithin := func(d time.Duration) bool {
		return err == nil && credentials.CanExpire && time.Until(credentials.Expires) < d
	}
	if cache, ok := provider.(interface{ Invalidate() }); ok && expiresWithin(renewCredentialsBelow) {
		c.credentialRenewal.Do(cache.Invalidate)
		credentials, err = provider.Retrieve(ctx)
	}
	if expiresWithin(minCredentialLifetime) {
		return fmt.Errorf("the worker's AWS credentials expire at %s, and the URL would expire with them", credentials.Expires.UTC().Format(time.RFC3339))
	}
	return err
}

// NewPresigner returns the function behind the `presign` of expressions. The URL keeps a
// reference's version. It cannot keep an ETag, which the fetcher would have to send.
func (c *Clients) NewPresigner(ctx context.Context, policy *Policy, workID string) func(ref any) (string, error) {
	return func(value any) (string, error) {
		ref, isConfigured, err := parsePresignArgument(value)
		if err == nil && !isConfigured {
			err = policy.checkObject(ref, workID)
		}
		if err != nil {
			return "", err
		}
		if err := c.renewCredentials(ctx); err != nil {
			return "", failure.New("", "presign %s: %v", ref, err)
		}
		signed, err := s3.NewPresignClient(c.s3).PresignGetObject(ctx, ref.toGetInput(), s3.WithPresignExpires(redact.PresignLifetime))
		if err != nil {
			// Credentials that could not be fetched are a transient failure.
			return "", &failure.Error{Detail: fmt.Sprintf("presign %s: %v", ref, err), Effect: failure.EffectNone}
		}
		return signed.URL, nil
	}
}

func parsePresignArgument(value any) (ref objectRef, isConfigured bool, err error) {
	configured, isConfigured := value.(expr.ConfigReference)
	if isConfigured {
		value = configured.Value
	}
	ref, err = parseObjectRef(value)
	return ref, isConfigured, err
}

// recordPresignedURLs makes c's expressions append each URL that they presign to c.presignedURLs, and its object to c.presignedObjects.
func (c *call) recordPresignedURLs() {
	presign := c.Scope.Presign
	c.Invocation = new(*c.Invocation)
	c.Scope = new(*c.Scope)
	c.Scope.Presign = func(reference any) (string, error) {
		url, err := presign(reference)
		if err == nil {
			ref, _, _ := parsePresignArgument(reference) // presign has validated it
			c.presignedURLs, c.presignedObjects = append(c.presignedURLs, url), append(c.presignedObjects, ref)
		}
		return url, err
	}
}
