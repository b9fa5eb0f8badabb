// Package temporalserver runs the real Temporal server, and its UI, inside this
// process on SQLite.
package temporalserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/testing/freeport"
	"go.temporal.io/server/temporal"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sqsflow/sqsflow/internal/dev/local/journal"
	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
	"github.com/sqsflow/sqsflow/internal/retry"
)

// Namespace is the one namespace that the server starts with.
const Namespace = "default"

const startTimeout, probeInterval = 2 * time.Minute, 20 * time.Millisecond

// Options configures a Server.
type Options struct {
	// Dir holds the database. Default: memory only.
	Dir string
	// Stores, if set, replace SQLite. They must have a schema and no namespace. The server is then not tuned for one host.
	Stores Stores
	// Port is the gRPC port. Default: any.
	Port int
	// DynamicConfig overrides server settings by key, such as "frontend.rps".
	DynamicConfig map[string]any
	// Logger gets the server's warnings and errors, at debug level. Default: none.
	Logger *zap.Logger
}

// Stores are the databases of a server.
type Stores struct{ Default, Visibility *config.SQL }

// Server can be stopped and started again with the same port and data, even without a Dir.
type Server struct {
	opts  Options
	store *config.SQL
	// lock excludes other servers from the directory, and records the schema's
	// version and that its setup finished. It is nil for an in-memory database.
	lock *journal.Journal

	mu      sync.Mutex
	running temporal.Server
}

// Start returns once the server is ready.
func Start(ctx context.Context, opts Options) (*Server, error) {
	opts.Logger = cmp.Or(opts.Logger, zap.NewNop())
	if opts.Port == 0 {
		opts.Port = freeport.MustGetFreePort()
	}
	s := &Server{opts: opts}
	if opts.Stores.Default == nil {
		if err := s.openDatabase(); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	if err := s.Resume(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Address returns host:port.
func (s *Server) Address() string { return loopback.Address(s.opts.Port) }

// Port returns the gRPC port.
func (s *Server) Port() int { return s.opts.Port }

// Resume starts the server again after Stop.
func (s *Server) Resume(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		return nil
	}
	// The server exits the process if it cannot listen.
	if err := loopback.CheckPortFree("Temporal", s.opts.Port); err != nil {
		return err
	}
	server, err := temporal.NewServer(buildServerOptions(s.opts, s.store)...)
	if err != nil {
		return fmt.Errorf("configure Temporal: %w", err)
	}
	s.running = server
	if err := server.Start(); err != nil {
		return fmt.Errorf("start Temporal: %w", err)
	}
	return s.waitUntilReady(ctx)
}

func (s *Server) waitUntilReady(ctx context.Context) error {
	conn, err := grpc.NewClient(s.Address(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	return waitForService(ctx, "Temporal", func(ctx context.Context) error {
		service := workflowservice.NewWorkflowServiceClient(conn)
		_, err := service.CountWorkflowExecutions(ctx, &workflowservice.CountWorkflowExecutionsRequest{Namespace: Namespace}, grpc.WaitForReady(true))
		if err != nil && s.opts.Stores.Default != nil {
			_, registerErr := service.RegisterNamespace(ctx, &workflowservice.RegisterNamespaceRequest{Namespace: Namespace, WorkflowExecutionRetentionPeriod: durationpb.New(retention)})
			return errors.Join(err, registerErr)
		}
		return err
	})
}

func waitForService(ctx context.Context, service string, probe func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	policy := retry.Policy{Initial: probeInterval, Max: probeInterval}
	if err := policy.Do(ctx, func() error { return probe(ctx) }); err != nil {
		return fmt.Errorf("%s did not become ready: %w: %w", service, ctx.Err(), err)
	}
	return nil
}

// Stop stops serving and keeps the data, for Resume.
func (s *Server) Stop() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	server := s.running
	if s.running = nil; server == nil {
		return nil
	}
	return server.Stop()
}

// Close stops the server and unlocks its directory. Resume must not follow.
func (s *Server) Close() error { return errors.Join(s.Stop(), s.lock.Close()) }
