// Package clients builds the SQS, S3 and Temporal clients, with defaults that suit thousands of concurrent jobs.
package clients

import (
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sqsflow/sqsflow/internal/awsx"
)

// maxConnections is the size of each HTTP connection pool. The AWS SDK keeps
// only 10 idle, so under load most requests would need a new handshake.
const maxConnections = 4096

// NewSQS returns a client for the queues of any region.
func NewSQS(cfg aws.Config) *sqs.Client {
	return sqs.NewFromConfig(applyAWSDefaults(cfg), awsx.RouteToQueueRegion)
}

// NewS3 returns a client for the buckets of any region. With a custom endpoint, it addresses buckets by path.
func NewS3(cfg aws.Config) *s3.Client {
	return s3.NewFromConfig(applyAWSDefaults(cfg), func(o *s3.Options) {
		o.DisableLogOutputChecksumValidationSkipped = true
		endpoint := aws.ToString(o.BaseEndpoint)
		if endpoint != "" {
			o.UsePathStyle = true
		}
		// Without TLS the signature covers the body's SHA-256, so a CRC adds nothing.
		if strings.HasPrefix(endpoint, "http://") {
			o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		}
	}, awsx.RouteToBucketRegion)
}

// applyAWSDefaults gives the client its own connection pool. It keeps an HTTP client or a retryer that the caller has set.
func applyAWSDefaults(cfg aws.Config) aws.Config {
	if cfg.HTTPClient == nil {
		cfg.HTTPClient = awshttp.NewBuildableClient()
	}
	// Adjusting the SDK's client preserves its other settings, such as AWS_CA_BUNDLE's roots.
	if buildable, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok {
		cfg.HTTPClient = buildable.WithTransportOptions(enlargeConnectionPool)
	}
	// By default a client's requests share one retry quota, so failing polls would
	// leave none for the requests that extend leases and delete messages.
	if cfg.Retryer == nil && cfg.RetryMode != aws.RetryModeAdaptive {
		cfg.Retryer = func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) { o.RateLimiter = ratelimit.None })
		}
	}
	return cfg
}

func enlargeConnectionPool(t *http.Transport) {
	t.MaxIdleConns, t.MaxIdleConnsPerHost, t.MaxConnsPerHost = maxConnections, maxConnections, maxConnections
}

// OverrideEndpoints returns an element of aws.Config.ServiceOptions. The SDK would
// skip endpoints given as a config source whenever AWS_ENDPOINT_URL is set.
func OverrideEndpoints(sqsURL, s3URL string) func(string, any) {
	return func(_ string, options any) {
		switch o := options.(type) {
		case *sqs.Options:
			o.BaseEndpoint = &sqsURL
		case *s3.Options:
			o.BaseEndpoint = &s3URL
		}
	}
}
