// Package runner does a job's I/O. One runner gives every kind of step the same
// promises: read its records, heartbeat, fence, call, test the output and store it.
package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"
	"go.opentelemetry.io/otel/metric"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/worker"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/downstream"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
)

// Runner runs the steps that its own definitions have. A workflow only names them.
type Runner struct {
	definitions atomic.Pointer[action.Definitions]
	store       *recordstore.Store
	budget      *memory.Budget
	// lostTasks has the runs in which a workflow task was lost, with any record of its local calls.
	lostTasks   *otter.Cache[string, struct{}]
	downstreams *downstream.Registry
	// blockedCalls has the circuit that last blocked an activity, so that its next attempt can ask before it reads anything.
	blockedCalls *otter.Cache[string, downstream.Key]
	quickSteps   quickSteps
	// openAttempts has an *openAttempt for each Handoff.ID that has not been adopted.
	openAttempts sync.Map
	log          *zap.Logger
	metrics      *metrics
	workerID     string

	// poolRates has a *rate.Limiter for each task queue with a rate.
	poolRates sync.Map
	// pools has a *downstream.Pool for each task queue whose concurrency the runner enforces.
	pools sync.Map

	usageWriter *recordstore.UsageWriter
	// tokenLimiters has a *downstream.TokenLimiter for each task queue with a token rate. tokenClaimers run them.
	tokenLimiters sync.Map
	tokenClaimers sync.WaitGroup

	flights  flightGroup
	hmacKeys hmacKeys

	// stopAt is when a shutdown interrupts attempts. It is nil until Drain.
	stopAt                   atomic.Pointer[time.Time]
	draining, interrupted    context.Context
	startDraining, interrupt context.CancelFunc
}

// NewRunner returns a runner. Close it when its workers have stopped.
func NewRunner(definitions *action.Definitions, store *recordstore.Store, log *zap.Logger, meter metric.MeterProvider) (*Runner, error) {
	downstreams := downstream.NewRegistry()
	metrics, err := newMetrics(meter, downstreams, memory.ProcessBudget())
	if err != nil {
		downstreams.Close()
		return nil, err
	}
	host, _ := os.Hostname() // it only labels evidence
	r := &Runner{
		store: store, budget: memory.ProcessBudget(), log: log, metrics: metrics, workerID: fmt.Sprintf("%d@%s", os.Getpid(), host),
		lostTasks:   otter.Must(&otter.Options[string, struct{}]{MaximumSize: maxLostTasks}),
		downstreams: downstreams, blockedCalls: otter.Must(&otter.Options[string, downstream.Key]{MaximumSize: maxBlockedCalls}),
	}
	r.interrupted, r.interrupt = context.WithCancel(context.Background())
	r.draining, r.startDraining = context.WithCancel(r.interrupted)
	r.usageWriter = store.NewUsageWriter()
	r.SetDefinitions(definitions)
	return r, nil
}

// SetDefinitions replaces the step definitions. Running attempts keep the old ones.
func (r *Runner) SetDefinitions(definitions *action.Definitions) {
	r.definitions.Store(definitions)
	r.blockedCalls.InvalidateAll() // a step may have another host or credential now
}

// Registry is a worker, or a test environment.
type Registry interface {
	RegisterActivityWithOptions(a any, options activity.RegisterOptions)
}

func registerVersions[In, Out any](w Registry, name string, fn func(context.Context, In) (Out, error)) {
	for format := 1; format <= protocol.Format; format++ {
		// Given a method, the SDK would register its name too, which may be that of a user's activity.
		w.RegisterActivityWithOptions(func(ctx context.Context, in In) (Out, error) {
			memory.GrowStack()
			return fn(ctx, in)
		}, activity.RegisterOptions{Name: protocol.VersionName(name, format)})
	}
}

func (r *Runner) registerJobActivities(w Registry) {
	registerVersions(w, protocol.BeginActivity, r.beginRun)
	registerVersions(w, protocol.CommitActivity, r.commitResult)
	registerVersions(w, protocol.RollbackActivity, r.beginRollback)
	registerVersions(w, protocol.CancelPivotActivity, r.cancelPivot)
	registerVersions(w, protocol.CloseActivity, r.recordRunFailure)
	registerVersions(w, protocol.LockActivity, r.acquireLock)
	registerVersions(w, protocol.CheckVersionActivity, r.checkVersion)
	registerVersions(w, protocol.SignalActivity, r.storeSignal)
}

// Register makes a worker serve the steps of pipelines.
func (r *Runner) Register(w worker.ActivityRegistry) {
	r.registerJobActivities(w)
	w.RegisterDynamicActivity(func(ctx context.Context, args converter.EncodedValues) (protocol.Reply, error) {
		var call protocol.Call
		if err := args.Get(&call); err != nil {
			return protocol.Reply{}, fmt.Errorf("%s is not a step of a pipeline: %w", activity.GetInfo(ctx).ActivityType.Name, err)
		}
		return r.ExecuteStep(ctx, call)
	}, activity.DynamicRegisterOptions{})
}

// checkLocation refuses the work of another deployment, so that Temporal sends it to another worker.
func (r *Runner) checkLocation(location string) error {
	if location == "" || location == r.store.Location() {
		return nil
	}
	return failure.New(failure.ReasonUnknownStep, "the run belongs to the results location %s, and this worker's is %s", location, r.store.Location())
}

var errShutdown = errors.New("the worker is shutting down")

// Drain begins a shutdown. No call starts whose timeout ends after the given time. At that time
// every attempt is interrupted, so that Temporal retries it at once, and without counting it.
func (r *Runner) Drain(after time.Duration) {
	r.stopAt.Store(new(time.Now().Add(after)))
	r.startDraining()
	timer := time.AfterFunc(after, r.interrupt)
	context.AfterFunc(r.interrupted, func() { timer.Stop() })
}

// Close interrupts any attempt.
func (r *Runner) Close() {
	r.interrupt()
	r.tokenClaimers.Wait()
	r.downstreams.Close()
}
