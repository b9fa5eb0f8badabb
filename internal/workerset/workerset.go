// Package workerset runs a process's Temporal workers: one for the config's task queue, and one for each pool.
package workerset

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"

	"github.com/sqsflow/sqsflow/internal/engine"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/runner"
	"github.com/sqsflow/sqsflow/pipeline"
)

const (
	pollerCount = 8
	// maxEagerActivities is how many of a workflow task's activities may start on this worker with no poll.
	maxEagerActivities = 16
	// reportTimeout is the last part of the grace period, in which interrupted attempts report to Temporal.
	reportTimeout = 3 * time.Second
)

// Options select and configure the workers.
type Options struct {
	Runner *runner.Runner
	// Worker has the user's options.
	Worker worker.Options
	// Pools, if not empty, are the only task queues that are polled.
	Pools []string
	Grace time.Duration
	// Identity is the Temporal client's, or empty. Location is the results location.
	Identity, Location string
}

// Set is the started workers.
type Set struct {
	options     Options
	workers     []worker.Worker
	fatalErrors chan error
}

// Start starts the workers. Unless it returns an error, the caller must call Wait.
func Start(temporal client.Client, cfg *pipeline.Config, options Options) (*Set, error) {
	set := &Set{options: options, fatalErrors: make(chan error, len(cfg.Pools)+1)}
	for name, pool := range cfg.Pools {
		if pool.TokenRate > 0 {
			options.Runner.SetPoolTokenRate(protocol.PoolQueue(cfg.TaskQueue, name), pool.TokenRate)
		}
	}
	for taskQueue, workerOptions := range set.buildWorkerOptions(cfg) {
		if err := set.startWorker(temporal, taskQueue, workerOptions); err != nil {
			set.stopWorkers()
			return nil, fmt.Errorf("start the worker for task queue %s: %w", taskQueue, err)
		}
	}
	return set, nil
}

func (s *Set) startWorker(temporal client.Client, taskQueue string, options worker.Options) (err error) {
	defer func() {
		if cause := recover(); cause != nil { // how the SDK reports invalid options
			err = fmt.Errorf("Options.Worker is invalid: %v", cause)
		}
	}()
	w := worker.New(temporal, taskQueue, options)
	if options.DisableWorkflowWorker && options.TaskQueueActivitiesPerSecond > 0 {
		s.options.Runner.SetPoolRate(taskQueue, options.TaskQueueActivitiesPerSecond)
	}
	s.options.Runner.Register(w)
	if !options.DisableWorkflowWorker {
		engine.Register(w, s.options.Runner)
	}
	if err = w.Start(); err == nil {
		s.workers = append(s.workers, w)
	}
	return err
}

// buildBaseOptions returns the user's options, with the defaults that all workers share.
func (s *Set) buildBaseOptions(cfg *pipeline.Config) worker.Options {
	base := s.options.Worker
	base.WorkerStopTimeout = s.options.Grace
	base.OnFatalError = func(err error) {
		if report := s.options.Worker.OnFatalError; report != nil {
			report(err)
		}
		s.fatalErrors <- err
	}
	// The SDK refuses a fixed size together with a tuner or a poller behavior.
	if base.Tuner == nil {
		budgetBytes := memory.ProcessBudget().Limit()
		base.MaxConcurrentActivityExecutionSize = cmp.Or(base.MaxConcurrentActivityExecutionSize, computeActivitySlots(budgetBytes))
		// A workflow is in memory during its task, even if the cache has evicted it.
		base.MaxConcurrentWorkflowTaskExecutionSize = cmp.Or(base.MaxConcurrentWorkflowTaskExecutionSize, min(computeCachedWorkflows(budgetBytes, cfg), maxWorkflowTasks))
	}
	if base.ActivityTaskPollerBehavior == nil {
		base.MaxConcurrentActivityTaskPollers = cmp.Or(base.MaxConcurrentActivityTaskPollers, pollerCount)
	}
	if base.WorkflowTaskPollerBehavior == nil {
		base.MaxConcurrentWorkflowTaskPollers = cmp.Or(base.MaxConcurrentWorkflowTaskPollers, pollerCount)
	}
	return base
}

// buildWorkerOptions returns the options of each worker, by task queue.
func (s *Set) buildWorkerOptions(cfg *pipeline.Config) map[string]worker.Options {
	base := s.buildBaseOptions(cfg)
	byTaskQueue := map[string]worker.Options{}
	pools := s.options.Pools
	if len(pools) == 0 {
		pools = slices.Collect(maps.Keys(cfg.Pools))
		main := base
		main.Identity = s.formatIdentity(cfg.TaskQueue)
		main.MaxEagerActivityReservationsPerWorkflowTask = cmp.Or(base.MaxEagerActivityReservationsPerWorkflowTask, new(maxEagerActivities))
		// With the default of 1s, CPU starvation is reported as a deadlock.
		main.DeadlockDetectionTimeout = cmp.Or(base.DeadlockDetectionTimeout, time.Minute)
		byTaskQueue[cfg.TaskQueue] = main
	}
	for _, name := range pools {
		pool := base
		pool.DisableWorkflowWorker = true
		if concurrency := cfg.Pools[name].Concurrency; concurrency > 0 {
			pool.MaxConcurrentActivityExecutionSize, pool.Tuner = s.configurePoolSlots(cfg, name), nil
		}
		pool.TaskQueueActivitiesPerSecond = cmp.Or(cfg.Pools[name].Rate, base.TaskQueueActivitiesPerSecond)
		byTaskQueue[protocol.PoolQueue(cfg.TaskQueue, name)] = pool
	}
	return byTaskQueue
}

// locationSeparator precedes the results location in a worker's identity, by which deployments detect each other.
const locationSeparator = " results="

func (s *Set) formatIdentity(taskQueue string) string {
	host, _ := os.Hostname() // only a label
	return cmp.Or(s.options.Worker.Identity, s.options.Identity, fmt.Sprintf("%d@%s@%s", os.Getpid(), host, taskQueue)) + locationSeparator + s.options.Location
}

// ParseLocation returns the results location in a worker's identity, or "".
func ParseLocation(identity string) string {
	_, location, _ := strings.Cut(identity, locationSeparator)
	return location
}

// Wait blocks until ctx ends or a worker fails, and then stops every worker.
func (s *Set) Wait(ctx context.Context) error {
	defer s.stopWorkers()
	select {
	case <-ctx.Done():
		return nil
	case err := <-s.fatalErrors:
		return fmt.Errorf("a Temporal worker failed: %w", err)
	}
}

func (s *Set) stopWorkers() {
	// An attempt that ends without reporting delays its retry by a whole heartbeat timeout.
	s.options.Runner.Drain(max(s.options.Grace-reportTimeout, s.options.Grace/2))
	var stopping sync.WaitGroup
	for _, w := range s.workers {
		stopping.Go(w.Stop)
	}
	stopping.Wait()
}
