package envelope_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/failure"
)

// FuzzAttributes checks that a body with any attribute gives valid JSON or a rejection, and that compression changes no payload.
func FuzzAttributes(f *testing.F) {
	f.Add("e30=", "content-encoding", "base64")
	f.Add(`{"s3BucketName":"b","s3Key":"k"}`, "ExtendedPayloadSize", "1")
	f.Add("k", "S3MessageBodyKey", "(b)k")
	f.Add(wrapInSNS(wrapInEventBridge("shop", "Order", `{"id":1}`), nil), "", "")
	f.Fuzz(func(t *testing.T, body, name, value string) {
		readPointer := func(envelope.Pointer) ([]byte, error) { return []byte(value), nil }
		payloads, _, err := envelope.Open(body, envelope.Options{Attributes: attributes{name: value}, ReadPointer: readPointer})
		if err != nil {
			require.ErrorAs(t, err, new(*failure.Error))
		}
		for _, payload := range payloads {
			require.True(t, json.Valid(payload.JSON))
		}

		expected, _, err := envelope.Open(body, envelope.Options{})
		if err == nil && !strings.Contains(strings.ToLower(body), "content-encoding") { // a body is decoded only once
			actual, _, err := envelope.Open(encodeBase64(compress(t, body)), envelope.Options{Attributes: attributes{"Content-Encoding": "gzip"}})
			require.NoError(t, err)
			require.Equal(t, expected, actual)
		}
	})
}

// FuzzS3Key checks that a bucket notification and an EventBridge event both give back the key that S3 encoded.
func FuzzS3Key(f *testing.F) {
	f.Add("reports/a b+c%2F é.txt")
	f.Fuzz(func(t *testing.T, key string) {
		if key == "" || !utf8.ValidString(key) {
			t.Skip("S3 has no such key")
		}
		detail := fmt.Sprintf(`{"bucket":{"name":"b"},"object":{"key":%q}}`, url.QueryEscape(key))
		notification := `{"Records":[{"eventVersion":"2.1","eventSource":"aws:s3","eventName":"ObjectCreated:Put","s3":` + detail + `}]}`
		for _, body := range []string{notification, wrapInSNS(notification, nil), wrapInEventBridge("aws.s3", "Object Created", detail)} {
			for _, mode := range []string{envelope.Auto, envelope.S3, envelope.None} {
				payloads, _, err := envelope.Open(body, envelope.Options{Envelope: mode})
				require.NoError(t, err)
				require.Contains(t, envelope.FindS3Objects(payloads[0]), envelope.Pointer{Bucket: "b", Key: key})
			}
		}
	})
}

// FuzzSpanContext checks that a header gives the same span context as an attribute of SQS or of SNS.
func FuzzSpanContext(f *testing.F) {
	const traceParent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	f.Add(traceParent)
	f.Add(encodeBase64(`{"traceparent":"` + traceParent + `"}`))
	f.Add("Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled=1")
	f.Fuzz(func(t *testing.T, value string) {
		value = strings.ToValidUTF8(value, "")
		for _, name := range []string{"traceparent", "X-Amzn-Trace-Id", "_datadog"} {
			expected := envelope.FindSpanContext("{}", attributes{name: value}, "")
			require.Equal(t, expected, envelope.FindSpanContext(wrapInSNS("{}", attributes{name: value}), nil, ""))
		}
	})
}
