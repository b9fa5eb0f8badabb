package signals

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
	"github.com/sqsflow/sqsflow/internal/dev/local/s3server"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/results"
)

// interruptedSteps takes jobDuration if its signal is sent after signalDelay.
const (
	interruptedSteps = `
- {name: draft, go: {func: call, with: draft}}
- {name: pause, sleep: 1d}
- name: review
  steps:
    - {name: approval, wait_for_signal: 2d}
    - {name: cooldown, sleep: 1d}
    - {name: pay, go: {func: call, with: "pay ${ .steps.approval }"}}`
	signalDelay = day + time.Hour
	jobDuration = signalDelay + day
)

// faultyBucket is an S3 transport that calls interrupt in place of one write.
type faultyBucket struct {
	mu sync.Mutex
	// snapshot has the writes that precede the interrupted one.
	server, snapshot *s3server.Server
	// remainingWrites counts down to the interrupted write, whose path is interruptedPath.
	remainingWrites int
	interruptedPath string
	interrupt       func(write func())
}

func (b *faultyBucket) RoundTrip(r *http.Request) (*http.Response, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var body bytes.Buffer
	if r.Body != nil {
		if _, err := body.ReadFrom(r.Body); err != nil {
			return nil, err
		}
	}
	var response *http.Response
	sendTo := func(server *s3server.Server) {
		request, recorder := httptest.NewRequest(r.Method, r.URL.String(), io.NopCloser(bytes.NewReader(body.Bytes()))), httptest.NewRecorder()
		request.Header, request.ContentLength = r.Header.Clone(), r.ContentLength
		request.Header.Set("Content-Length", strconv.Itoa(body.Len()))
		server.ServeHTTP(recorder, request)
		response = recorder.Result() //nolint:bodyclose // the caller closes it
	}
	if r.Method == http.MethodPut && b.interruptedPath == "" {
		if b.interrupt != nil && b.remainingWrites <= 0 {
			b.interruptedPath = r.URL.Path
			b.interrupt(func() { sendTo(b.server) })
			return response, nil
		}
		b.remainingWrites--
		sendTo(b.snapshot)
	}
	sendTo(b.server)
	return response, nil
}

func newFaultyFixture(t *testing.T) (*fixture, *faultyBucket) {
	bucket := &faultyBucket{}
	for _, server := range []**s3server.Server{&bucket.server, &bucket.snapshot} {
		var err error
		*server, err = s3server.New(s3server.Options{})
		require.NoError(t, err)
	}
	cfg := loopback.Endpoints{S3: "http://" + loopback.Host}.AWS()
	cfg.HTTPClient = &http.Client{Transport: bucket}
	client := s3.NewFromConfig(cfg)
	_, err := client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: new("memory")})
	require.NoError(t, err)
	store, err := results.Open(client, "s3://memory")
	require.NoError(t, err)
	return newFixtureWithStore(t, interruptedSteps, store), bucket
}

// forEachWrite calls test with each index, until test makes too few writes to be interrupted.
func forEachWrite(t *testing.T, test func(f *fixture, bucket *faultyBucket, index int)) {
	t.Parallel()
	for index := 0; ; index++ {
		f, bucket := newFaultyFixture(t)
		t.Log("interrupting write", index)
		if test(f, bucket, index); bucket.interruptedPath == "" {
			require.Greater(t, index, 8)
			return
		}
	}
}

// requireCalls allows only the call whose output was being stored at interruptedPath to be repeated.
func (f *fixture) requireCalls(interruptedPath string, expected ...string) {
	f.t.Helper()
	actual := slices.Clone(f.calls)
	if strings.Contains(interruptedPath, "/draft/") || strings.Contains(interruptedPath, ".pay/") {
		actual = slices.Compact(actual)
	}
	require.Equal(f.t, expected, actual, interruptedPath)
}

// resumeJob runs the job again, and requires it to end when it would have without the interruption.
func (f *fixture) resumeJob() {
	f.t.Helper()
	elapsed, events := f.now.Sub(startTime), schedule{}
	if len(f.listStatuses()) == 0 {
		events[max(signalDelay-elapsed, time.Second)] = f.sendFromTemporal("review.approval", "1")
	}
	f.requireRun(events, `"pay 1"`, (jobDuration - elapsed).Round(time.Minute))
}

// A panic ends the attempt as a kill does: it stores and reports nothing more, and Temporal starts another.
func TestWaitsSurviveKillAtEachWrite(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(write func()){
		"before": func(func()) { panic("killed") },
		"after":  func(write func()) { write(); panic("killed") },
	} {
		t.Run(name, func(t *testing.T) {
			forEachWrite(t, func(f *fixture, bucket *faultyBucket, index int) {
				bucket.remainingWrites, bucket.interrupt = index, kill
				f.requireRun(schedule{signalDelay: f.sendFromTemporal("review.approval", "1")}, `"pay 1"`, jobDuration)
				bucket.interrupt = nil // the command is not the worker
				f.planRerun("pause")
				bucket.interrupt = kill
				f.requireRun(schedule{signalDelay: f.sendFromTemporal("review.approval", "2")}, `"pay 2"`, jobDuration)
				f.requireCalls(bucket.interruptedPath, "draft", "pay 1", "pay 2")
			})
		})
	}
}

func TestWaitsSurviveTerminateAtEachWrite(t *testing.T) {
	forEachWrite(t, func(f *fixture, bucket *faultyBucket, index int) {
		var terminatedAt time.Time
		var callCount int
		bucket.remainingWrites, bucket.interrupt = index, func(write func()) {
			terminatedAt, callCount = f.env.Now(), len(f.calls)
			write()
		}
		f.requireRun(schedule{signalDelay: f.sendFromTemporal("review.approval", "1")}, `"pay 1"`, jobDuration)
		if bucket.interruptedPath != "" {
			bucket.server, f.now, f.calls = bucket.snapshot, terminatedAt, f.calls[:callCount]
			f.resumeJob()
		}
		f.requireCalls(bucket.interruptedPath, "draft", "pay 1")
	})
}

func TestWaitsResumeAfterCancelAtEachWrite(t *testing.T) {
	forEachWrite(t, func(f *fixture, bucket *faultyBucket, index int) {
		bucket.remainingWrites, bucket.interrupt = index, func(write func()) {
			f.cancelRun()
			write()
		}
		if outcome, _ := f.runJob(schedule{signalDelay: f.sendFromTemporal("review.approval", "1")}); outcome != `"pay 1"` {
			require.Equal(t, results.ReasonCanceled, outcome)
			f.start.ResumeCanceled = true
			f.resumeJob()
		}
		f.requireCalls(bucket.interruptedPath, "draft", "pay 1")
	})
}

func TestSignalThatLostWorkflowTaskAcceptedStillWakesItsWait(t *testing.T) {
	f := newFixture(t, approvalStep)
	f.requireRun(schedule{time.Hour: func() {
		// These are the writes of the lost task, whose local activities left nothing in the history.
		signal := jobstate.Signal{ID: "lost", Step: "approval", Run: f.runID, Value: []byte(approved)}
		stored, err := f.sender.Store.StoreSignal(t.Context(), recordstore.SignalRequest{Job: f.start.Job, Plan: f.start.Plan, Signal: signal, Redactor: f.sender.Redactor})
		require.NoError(t, err)
		_, err = f.sender.Store.UpdateRecord[jobstate.WaitState](t.Context(), stored.Key, func(state *jobstate.WaitState) error {
			return state.SelectSignal(func(jobstate.Signal) (jobstate.SignalStatus, string, error) { return jobstate.SignalAccepted, "", nil }, false)
		})
		require.NoError(t, err)
		f.sendFromTemporal("approval", approved)()
	}}, approved, time.Hour)
}
