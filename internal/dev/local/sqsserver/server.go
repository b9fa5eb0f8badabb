// Package sqsserver is an SQS server for development and tests. It implements the
// JSON protocol of the AWS SDKs. Where SQS allows several behaviours, it uses
// the one that is least favourable to the client. Random ones are off until SetFaults.
package sqsserver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"uuid"

	"github.com/sqsflow/sqsflow/internal/dev/local/journal"
)

// The account and region in every queue's URL and ARN.
const (
	Account = "000000000000"
	Region  = "us-east-1"
)

// maxRequestBytes leaves room for a full message in which every byte is escaped.
const maxRequestBytes = 8 << 20

// Options configures a Server.
type Options struct {
	// Dir holds the state, which then survives a crash. Default: memory only.
	Dir string
	// OnDelete, if set, is called for each message that a delete removes. It runs under the server's lock.
	OnDelete func(messageID string)
}

// Server is an http.Handler. It is also an http.RoundTripper that needs
// no socket, for use under testing/synctest.
type Server struct {
	journal  *journal.Journal
	lifetime context.Context // canceled by Close
	cancel   context.CancelFunc
	onDelete func(messageID string)

	mu           sync.Mutex
	queues       map[string]*queue
	deletedAt    map[string]time.Time
	requests     map[string]int
	lastSequence uint64
	faults       faultInjector
}

// New returns a server with the state found in opts.Dir, if any.
func New(opts Options) (*Server, error) {
	s := &Server{
		onDelete:  opts.OnDelete,
		queues:    map[string]*queue{},
		deletedAt: map[string]time.Time{},
		requests:  map[string]int{},
	}
	s.lifetime, s.cancel = context.WithCancel(context.Background())
	if opts.Dir == "" {
		return s, nil
	}
	var err error
	if s.journal, err = journal.Open(filepath.Join(opts.Dir, "sqs.db"), fileFormat); err != nil {
		return nil, err
	}
	if err := s.loadQueues(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close ends the long polls and closes the file. Later requests get a 503.
func (s *Server) Close() error {
	s.cancel()
	return s.journal.Close()
}

// A request is the context of an operation, apart from its input.
type request struct {
	ctx  context.Context
	host string
	now  time.Time
}

func (req request) queueURL(name string) string {
	return "http://" + req.host + "/" + Account + "/" + name
}

// An operation decodes its input and returns a response that is ready to encode.
type operation func(s *Server, req request, body []byte) (any, error)

var operations = map[string]operation{
	"CreateQueue":                  newServerOperation((*Server).createQueue),
	"GetQueueUrl":                  newServerOperation((*Server).getQueueURL),
	"ListQueues":                   newServerOperation((*Server).listQueues),
	"ListDeadLetterSourceQueues":   newQueueOperation((*queue).listSourceQueues),
	"DeleteQueue":                  newQueueOperation((*queue).deleteQueue),
	"PurgeQueue":                   newQueueOperation((*queue).purgeQueue),
	"GetQueueAttributes":           newQueueOperation((*queue).getAttributes),
	"SetQueueAttributes":           newQueueOperation((*queue).setAttributes),
	"TagQueue":                     newQueueOperation((*queue).updateTags),
	"UntagQueue":                   newQueueOperation((*queue).updateTags),
	"ListQueueTags":                newQueueOperation((*queue).listTags),
	"SendMessage":                  newQueueOperation((*queue).sendMessage),
	"SendMessageBatch":             newQueueOperation((*queue).sendBatch),
	"ReceiveMessage":               newQueueOperation((*queue).receiveMessage),
	"DeleteMessage":                newQueueOperation((*queue).deleteMessage),
	"DeleteMessageBatch":           newQueueOperation(newBatchHandler((*queue).deleteBatchEntry)),
	"ChangeMessageVisibility":      newQueueOperation((*queue).changeVisibility),
	"ChangeMessageVisibilityBatch": newQueueOperation(newBatchHandler((*queue).changeVisibility)),
}

// newServerOperation runs f under the server's lock.
func newServerOperation[In, Out any](f func(*Server, request, In) (Out, error)) operation {
	return func(s *Server, req request, body []byte) (any, error) {
		var in In
		if err := json.Unmarshal(body, &in); err != nil {
			return nil, errSerialization.withMessage("%v", err)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		req.now = time.Now()
		return f(s, req, in)
	}
}

// newQueueOperation runs f under the server's lock, after applying the queue's timeouts.
func newQueueOperation[In, Out any](f func(*queue, request, In) (Out, error)) operation {
	type queueInput struct {
		QueueURL string `json:"QueueUrl"`
		Fields   In     `json:",embed"`
	}
	return newServerOperation(func(s *Server, req request, in queueInput) (out Out, err error) {
		q := s.queues[in.QueueURL[strings.LastIndexByte(in.QueueURL, '/')+1:]]
		if q == nil {
			return out, errNoQueue
		}
		q.applyTimeouts(req.now)
		defer q.wakeWaiter()
		return f(q, req, in.Fields)
	})
}

type emptyOutput struct{}

// ServeHTTP handles SQS calls, and a GET of StatsPath.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	status := http.StatusOK
	response, err := s.dispatchRequest(r)
	if err != nil {
		e := asAPIError(err)
		status, response = e.status, map[string]string{"__type": "com.amazonaws.sqs#" + e.shape, "message": e.message}
		w.Header().Set("X-Amzn-Query-Error", e.code+";"+e.faultType())
	}
	body, _ := json.Marshal(response) // responses have only strings, integers and booleans, which always encode
	w.Header().Set("Content-Type", "application/x-amz-json-1.0")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("X-Amzn-Requestid", uuid.New().String())
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has disconnected
}

// RoundTrip handles a request in the caller's goroutine.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	s.ServeHTTP(recorder, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	resp := recorder.Result()
	resp.Request = r
	return resp, nil
}

func (s *Server) dispatchRequest(r *http.Request) (any, error) {
	if s.lifetime.Err() != nil {
		return nil, errUnavailable
	}
	if r.Method == http.MethodGet && r.URL.Path == StatsPath {
		return s.Stats(), nil
	}
	name, isJSON := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS.")
	if !isJSON || r.Method != http.MethodPost || r.Body == nil {
		return nil, errUnsupported.withMessage("This server supports only SQS's JSON protocol: use an AWS SDK or CLI from 2024 or later.")
	}
	op := operations[name]
	if op == nil {
		return nil, errUnsupported.withMessage("The local SQS server does not implement %q.", name)
	}
	s.mu.Lock()
	s.requests[name]++
	err := s.faults.throttleOperation(name)
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}

	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxRequestBytes))
	if err != nil {
		return nil, errInvalidParameter.withMessage("Cannot read the request: %v.", err)
	}
	response, err := op(s, request{ctx: r.Context(), host: cmp.Or(r.Host, r.URL.Host)}, body)
	if err != nil {
		return nil, err
	}
	return response, s.journal.Sync()
}
