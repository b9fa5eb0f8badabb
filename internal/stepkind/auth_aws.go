package stepkind

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/results"
)

var (
	awsNamePattern    = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	hostRegionPattern = regexp.MustCompile(`\.([a-z]{2,4}(?:-[a-z]+)+-\d+)\.(?:[a-z0-9-]+\.)?(?:amazonaws\.com|amazonaws\.com\.cn|on\.aws|api\.aws)$`)
)

// awsAuth signs requests with Signature Version 4. region may be empty.
type awsAuth struct{ service, region string }

func parseAWSAuth(s yamlfield.Section) awsAuth {
	return awsAuth{
		service: s.Get("aws").TextMatching(awsNamePattern, "use the service's signing name, such as sagemaker, execute-api or lambda"),
		region:  s.Get("region").TextMatching(awsNamePattern, "use a region such as eu-west-1"),
	}
}

// findRegion returns the region in the name of an AWS host, or else the worker's.
func (c *Clients) findRegion(hostname string) string {
	if m := hostRegionPattern.FindStringSubmatch(hostname); m != nil {
		return m[1]
	}
	return c.AWS.Region
}

func newNoCredentialsError() error {
	return failure.New(results.ReasonUnauthorized, "the worker has no AWS credentials")
}

func (c *Clients) retrieveAWSCredentials(ctx context.Context) (aws.Credentials, error) {
	if c.AWS.Credentials == nil {
		return aws.Credentials{}, newNoCredentialsError()
	}
	credentials, err := c.AWS.Credentials.Retrieve(ctx)
	if err != nil {
		return credentials, failure.New("", "retrieve AWS credentials: %s", excerptHead(err.Error()))
	}
	return credentials, nil
}

func (a awsAuth) identify(context.Context, *call) string { return a.service + " " + a.region }

func (a awsAuth) fetchCredential(ctx context.Context, c *call) (credential, error) {
	credentials, err := c.retrieveAWSCredentials(ctx)
	return credential{authorize: func(req *http.Request) error {
		payloadHash, err := computePayloadHash(req)
		if err != nil {
			return err
		}
		req.Header.Set("X-Amz-Content-Sha256", payloadHash) // S3 and OpenSearch Serverless require it
		region := cmp.Or(a.region, c.findRegion(req.URL.Hostname()))
		return v4.NewSigner().SignHTTP(ctx, credentials, req, payloadHash, a.service, region, time.Now(), func(o *v4.SignerOptions) {
			o.DisableURIPathEscaping = a.service == "s3"
		})
	}}, err
}

// computePayloadHash reads a copy of the body, so an object is fetched twice and never buffered.
func computePayloadHash(req *http.Request) (string, error) {
	digest := sha256.New()
	if req.Body != nil && req.GetBody != nil {
		body, err := req.GetBody()
		if err != nil {
			return "", err
		}
		defer body.Close()
		if _, err := io.Copy(digest, body); err != nil {
			return "", err
		}
	}
	return hex.EncodeToString(digest.Sum(nil)), nil
}
