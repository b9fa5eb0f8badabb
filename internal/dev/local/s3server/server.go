// Package s3server is an S3 server for development and tests: gofakes3's
// protocol over a back end with atomic conditional puts, listings that seek,
// and large objects streamed to and from disk.
package s3server

import (
	"encoding/xml"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/johannesboyne/gofakes3"
)

// Options configures a Server.
type Options struct {
	// Dir holds the objects, which then survive a crash. Default: memory only.
	Dir string
}

// Server is an http.Handler for path-style requests. It checks no signatures.
type Server struct {
	backend  *backend
	protocol http.Handler

	mu       sync.Mutex
	requests map[string]int
}

// New returns a server with the buckets found in opts.Dir, if any.
func New(opts Options) (*Server, error) {
	b := &backend{buckets: map[string]*bucket{}}
	if opts.Dir != "" {
		if err := b.openDirectory(opts.Dir); err != nil {
			return nil, errors.Join(err, b.journal.Close())
		}
	}
	return &Server{backend: b, protocol: gofakes3.New(b).Server(), requests: map[string]int{}}, nil
}

// Close closes the file.
func (s *Server) Close() error { return s.backend.journal.Close() }

// Requests counts the requests so far by HTTP method, with listings under "LIST".
func (s *Server) Requests() map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.requests)
}

// ServeHTTP adds the S3 errors that gofakes3 does not implement.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.countRequest(r)
	ifMatch, ifNoneMatch := r.Header.Get("If-Match"), r.Header.Get("If-None-Match")
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case isPresignedURLExpired(r):
		writeError(w, http.StatusForbidden, "AccessDenied", "Request has expired")
	case !isRead && (ifMatch == "*" || ifNoneMatch != "" && (ifNoneMatch != "*" || ifMatch != "")):
		writeError(w, http.StatusNotImplemented, gofakes3.ErrNotImplemented, "A header you provided implies functionality that is not implemented")
	case isRead && r.URL.Query().Has("versions"):
		s.listVersions(w, r)
	case isRead && ifMatch != "" && ifMatch != "*":
		checked := &ifMatchWriter{ResponseWriter: w, etag: strings.Trim(ifMatch, `"`)}
		s.protocol.ServeHTTP(checked, r)
		checked.WriteHeader(http.StatusOK)
	default:
		s.protocol.ServeHTTP(w, r)
	}
}

func (s *Server) countRequest(r *http.Request) {
	kind := r.Method
	if r.URL.Query().Has("list-type") {
		kind = "LIST"
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[kind]++
}

func isPresignedURLExpired(r *http.Request) bool {
	query := r.URL.Query()
	if !query.Has("X-Amz-Expires") {
		return false
	}
	signed, dateErr := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	lifetimeSeconds, lifetimeErr := strconv.Atoi(query.Get("X-Amz-Expires"))
	return dateErr != nil || lifetimeErr != nil || time.Since(signed).Seconds() > float64(lifetimeSeconds)
}

func writeError(w http.ResponseWriter, status int, code gofakes3.ErrorCode, message string) {
	clear(w.Header())
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(gofakes3.ErrorResponse{Code: code, Message: message}) // fails only if the client has disconnected
}

// ifMatchWriter enforces If-Match on a read. It checks the response's ETag,
// since an earlier check would race with a put.
type ifMatchWriter struct {
	http.ResponseWriter
	etag                    string
	wroteHeader, mismatched bool
}

func (w *ifMatchWriter) WriteHeader(status int) {
	if w.wroteHeader {
		return
	}
	w.wroteHeader = true
	if w.mismatched = status < http.StatusMultipleChoices && strings.Trim(w.Header().Get("ETag"), `"`) != w.etag; w.mismatched {
		writeError(w.ResponseWriter, http.StatusPreconditionFailed, gofakes3.ErrPreconditionFailed, "At least one of the pre-conditions you specified did not hold")
		return
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *ifMatchWriter) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); w.mismatched {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}
