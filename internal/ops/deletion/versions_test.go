package deletion

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/objectstore"
)

func newVersionStore(t *testing.T, handler http.Handler) versionStore {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	client := s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: aws.String(server.URL), UsePathStyle: true, Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
	})
	objects, err := objectstore.Open(client, "s3://results/jobs")
	require.NoError(t, err)
	return versionStore{objects, client}
}

func TestDeleteVersionsEmptiesPrefixOfVersionedBucket(t *testing.T) {
	t.Parallel()
	backend := s3mem.New()
	require.NoError(t, backend.CreateBucket("results"))
	require.NoError(t, backend.SetVersioningConfiguration("results", gofakes3.VersioningConfiguration{Status: gofakes3.VersioningEnabled}))
	for key := range strings.FieldsSeq("p.1/result.json p.1/result.json p.1/expired.json p.10/result.json") {
		_, err := backend.PutObject("results", "jobs/"+key, map[string]string{}, bytes.NewReader([]byte("{}")), 2, nil)
		require.NoError(t, err)
	}
	_, err := backend.DeleteObject("results", "jobs/p.1/expired.json")
	require.NoError(t, err)
	store := newVersionStore(t, gofakes3.New(backend).Server())

	versions, err := store.listVersions(t.Context(), "p.1/")
	require.NoError(t, err)
	require.Len(t, versions, 4, "three versions and a delete marker")
	require.NoError(t, store.deleteVersions(t.Context(), versions))
	remaining, err := store.listVersions(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, remaining, 1)
	require.Equal(t, "p.10/result.json", remaining[0].key)
}

func TestDeleteVersionsReportsErrorInSuccessfulResponse(t *testing.T) {
	t.Parallel()
	store := newVersionStore(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write([]byte(`<DeleteResult><Error><Key>jobs/p.1/result.json</Key><Code>AccessDenied</Code><Message>locked</Message></Error></DeleteResult>`))
	}))
	require.ErrorContains(t, store.deleteVersions(t.Context(), []version{{key: "p.1/result.json", id: "v1"}}), "jobs/p.1/result.json: AccessDenied")
}
