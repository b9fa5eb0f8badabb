package examples_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/devtest"
	"github.com/sqsflow/sqsflow/internal/dev/fakeservices"
)

func TestRAGFindsTheChunkOfEachQuestion(t *testing.T) {
	t.Parallel()
	terminal := copyExample(t, "rag", routeModelCalls(t, fakeservices.New(0)))
	terminal.StartDev("--in-memory")
	store, bucket, document := terminal.Connection().S3(), new("example-documents"), terminal.Read("handbook.txt")
	_, err := store.CreateBucket(terminal.Ctx, &s3.CreateBucketInput{Bucket: bucket})
	require.NoError(t, err)
	_, err = store.PutObject(terminal.Ctx, &s3.PutObjectInput{Bucket: bucket, Key: new("handbook.txt"), Body: strings.NewReader(document)})
	require.NoError(t, err)

	indexed := terminal.Submit("--queue", "documents")[0]
	require.Equal(t, "completed", indexed.Status, indexed.Detail)
	terminal.Write("jobs.jsonl", terminal.Read("questions.jsonl"))
	paragraphs := strings.Split(strings.TrimSpace(document), "\n\n")
	requireOutputs(t, terminal.Submit("--queue", "searches"), `"`+paragraphs[1]+`"`, `"`+paragraphs[2]+`"`)
	if hasTrainedModels { // these questions share no keyword with their chunks
		terminal.Write("jobs.jsonl", terminal.Read("paraphrases.jsonl"))
		requireOutputs(t, terminal.Submit("--queue", "searches"), `"`+paragraphs[0]+`"`, `"`+paragraphs[1]+`"`, `"`+paragraphs[2]+`"`)
	}
}

func TestAgentRepeatsNoStoredCallAfterKill(t *testing.T) {
	t.Parallel()
	services := fakeservices.New(0)
	models := routeModelCalls(t, services)
	var chatCount atomic.Int32
	terminal := copyExample(t, "agent", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/chat/completions" && chatCount.Add(1) == 2 {
			_, _ = io.Copy(io.Discard, r.Body) // the server detects a closed connection only after this
			<-r.Context().Done()
			return
		}
		models.ServeHTTP(w, r)
	}))
	terminal.Edit("- name: ask\n", "- name: ask\n            heartbeat: 4s\n")
	terminal.StartDev("--stack-only", "--in-memory")
	terminal.Run("submit", "--local", "jobs.jsonl")
	worker := terminal.Start("run", "--local")
	terminal.WaitUntil("the model call after the first tool", func() bool { return chatCount.Load() >= 2 })
	worker.Kill()
	terminal.Start("run", "--local")

	var result devtest.Output
	terminal.WaitUntil("the result", func() bool {
		result = terminal.TryRun("result", "--local", "agent.bridge")
		return result.Code == 0
	})
	expected := `"{\"language\":\"de\"} {\"words\":7}"`
	if hasTrainedModels {
		expected = `"Language: de. Words: 7."`
	}
	require.JSONEq(t, expected, result.Stdout)
	require.EqualValues(t, 4, chatCount.Load(), "one call for each tool, one for the answer, and the one that was interrupted")
	require.Equal(t, 1, services.Calls()["POST /language"])
}
