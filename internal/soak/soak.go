// Package soak sends jobs to real sqsflow processes while it injects faults, and
// then checks the guarantees against the downstream's call log, the bucket and the queues.
//
// A seed determines the jobs, the duplicates and the schedule of faults, but
// not what each fault interrupts.
package soak

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/local/sqsserver"
	"github.com/sqsflow/sqsflow/internal/dev/local/temporalserver"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	duplicatePercent = 20
	// maxDuplicateDelay is the number of rounds within which a duplicate is sent.
	maxDuplicateDelay = 6
	// minRoundDuration spreads the faults out on a fast machine.
	minRoundDuration = time.Second
	// maxBacklog delays the next round on a slow machine, so that the faults and the jobs end together.
	maxBacklog = 1500
	// defaultStallTimeout is longer than any timeout that a job can be waiting for.
	defaultStallTimeout = 150 * time.Second
)

// Options configures a soak. All fields but Temporal, OldProgram and StallTimeout are required.
type Options struct {
	// Environment's Program must call Main.
	Environment harness.Environment
	// SQS is the server at the environment's endpoint. The soak makes it reorder, duplicate, redeliver and throttle.
	SQS *sqsserver.Server
	// OldProgram, if set, was built at commit 26a663d. The soak starts with it, and upgrades while jobs run.
	OldProgram harness.Program
	// StallTimeout is how long the queues' depth may not fall before their messages count as lost. Default: 150s.
	StallTimeout time.Duration
	// Temporal, if set, is restarted once in every restartInterval faults, in addition to them.
	Temporal             *temporalserver.Server
	Seed                 uint64
	JobCount, FaultCount int
	// Logf logs each fault, and progress.
	Logf func(format string, args ...any)
}

type runner struct {
	Options
	harness *harness.Harness
	nodes   []*node
	jobs    []job
	report  *Report
	// format1JobCount is the number of jobs that are sent before the upgrade has ended.
	format1JobCount int
	signalSenders   sync.WaitGroup

	downstreamFaultLock sync.Mutex
	downstreamFault     atomic.Pointer[downstreamFault]
	deployLock          sync.Mutex
	releaseCount        int
	// foreign runs a deployment with another results location. Its faultLock guards foreignJobIDs.
	foreign       *node
	foreignJobIDs []int
	// temporalRestart is write-locked while Temporal is down.
	temporalRestart sync.RWMutex
}

// Run runs a soak. An error means that it did not finish. Violations are in the report.
func Run(ctx context.Context, opts Options) (_ *Report, err error) {
	if opts.JobCount < 1 || opts.FaultCount < 1 {
		return nil, fmt.Errorf("a soak requires at least 1 job and 1 fault, got %d and %d", opts.JobCount, opts.FaultCount)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := &runner{Options: opts, report: NewReport()}
	if r.harness, err = opts.Environment.New(ctx, formatConfig(allKinds, 0)); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.harness.Close()) }()
	defer must.Recover(&err)
	foreign := must.Get(r.harness.NewForeignDeployment(ctx))
	defer func() { must.Do(foreign.Close()) }()
	r.foreign = r.newNode(foreign, roleBoth)
	for _, role := range roles {
		n := r.newNode(r.harness, role)
		if r.nodes = append(r.nodes, n); opts.OldProgram != nil {
			n.release = must.Get(r.writeRelease(opts.OldProgram, format1Kinds))
		}
	}
	must.Do(r.forEachNode(func(n *node) error { return n.startProcess(ctx) }))

	start := time.Now()
	random := rand.New(rand.NewPCG(opts.Seed, 0))
	r.format1JobCount = (opts.countUpgradeRounds()*opts.JobCount + opts.FaultCount - 1) / opts.FaultCount
	r.jobs = newJobs(random, opts.JobCount, r.format1JobCount)
	r.registerHandlers(ctx)
	r.SQS.SetFaults(sqsserver.Faults{Seed: opts.Seed, ReorderRate: 0.2, DuplicateRate: 0.02, RedeliveryRate: 0.02, ThrottleRate: 0.005})
	r.runRounds(ctx, newRounds(random, r.jobs, opts.FaultCount), newFaultSchedule(random, opts.FaultCount))
	r.Logf("every fault has ended; waiting for the queues to drain")
	r.SQS.SetFaults(sqsserver.Faults{})
	if r.waitForBacklog(ctx, r.harness, 0) {
		r.signalSenders.Wait()
		r.waitForBacklog(ctx, r.harness, 0)
	}
	r.recordCounts(ctx, time.Since(start))
	// Stop fails for a process that has exited by itself.
	must.Do(r.forEachNode(func(n *node) error { return errors.Join(n.process.Stop(ctx), sendRequests(ctx, n.delayedPuts)) }))

	evidence := collectEvidence(ctx, r.harness)
	evidence.Jobs, evidence.Foreign = r.jobs, r.collectForeignEvidence(ctx)
	for _, n := range r.nodes {
		evidence.Freezes = append(evidence.Freezes, n.freezes...)
	}
	r.report.Findings = checkEvidence(evidence)
	if len(r.report.Violations) > 0 {
		// The servers are temporary, so the evidence is saved for debugging.
		err = os.WriteFile(filepath.Join(r.harness.Dir, "evidence.json"), must.Get(json.Marshal(evidence)), 0o600)
	}
	return r.report, err
}

// recordCounts completes the report, apart from its findings.
func (r *runner) recordCounts(ctx context.Context, elapsed time.Duration) {
	r.report.Seeds, r.report.Seconds, r.report.ProcessCount = []uint64{r.Seed}, elapsed.Round(time.Second).Seconds(), len(r.harness.Processes())
	for _, j := range r.jobs {
		r.report.JobCounts[j.Kind]++
	}
	for _, n := range r.nodes {
		n.sampleHandoffs(ctx)
		r.report.HandoffCount += n.handoffCounts.Sum()
	}
	stats := r.SQS.Stats()
	r.report.QueueFaultCounts["throttled"] = stats.Throttled
	for _, q := range stats.Queues {
		r.report.QueueFaultCounts.add(Counts{"reordered": q.Reordered, "duplicated": q.Duplicated, "redelivered after a delete": q.Redelivered})
	}
}

func (r *runner) newNode(h *harness.Harness, role role) *node {
	n := &node{
		role: role, harness: h, network: must.Get(h.NewNetwork()), startLock: r.temporalRestart.RLocker(),
		release: release{configPath: h.ConfigPath()}, handoffCounts: Counts{},
	}
	if role != roleBridge {
		n.env = []string{goTaskQueueVariable + "=" + r.harness.Expand(goTaskQueue), goResultsVariable + "=" + h.Config.Results}
	}
	return n
}

func (r *runner) forEachNode(do func(*node) error) error {
	var group errgroup.Group
	for _, n := range r.nodes {
		group.Go(func() error { return do(n) })
	}
	return group.Wait()
}

// newRounds divides jobs among roundCount rounds in order, and adds the duplicates.
func newRounds(random *rand.Rand, jobs []job, roundCount int) [][]job {
	rounds := make([][]job, roundCount)
	for _, j := range jobs {
		round := j.ID * roundCount / len(jobs)
		rounds[round] = append(rounds[round], j)
		if j.canDuplicate() && random.IntN(100) < duplicatePercent {
			round = min(round+random.IntN(maxDuplicateDelay), roundCount-1)
			rounds[round] = append(rounds[round], j)
		}
	}
	return rounds
}

// runRounds sends the jobs of each round and starts its fault.
func (r *runner) runRounds(ctx context.Context, rounds [][]job, schedule []fault) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		defer must.Recover(&err)
		upgradeRounds, upgraded := r.countUpgradeRounds(), make(chan struct{})
		for i, f := range schedule {
			switch {
			case upgradeRounds == 0:
			case i == upgradeRounds/2:
				r.recordFault(upgradeFaultName)
				group.Go(func() error { defer close(upgraded); return r.deployRelease(ctx) })
			case i == upgradeRounds:
				// The old release's runs end before any global fault, since they were promised neither P8 nor P9.
				must.Do(harness.WaitForSignal(ctx, "the upgrade", upgraded))
				r.waitForBacklog(ctx, r.harness, 0)
			}
			r.waitForBacklog(ctx, r.harness, maxBacklog)
			r.sendJobs(ctx, rounds[i])
			r.startFault(ctx, group, f)
			r.startGlobalFaults(ctx, group, i-upgradeRounds)
			if r.Temporal != nil && i%restartInterval == min(len(schedule), restartInterval)/2 {
				r.restartTemporal(ctx)
			}
			must.Do(harness.Sleep(ctx, minRoundDuration))
		}
		return nil
	})
	must.Do(group.Wait())
}

// startFault starts f in group as soon as a node that it applies to has no active fault.
func (r *runner) startFault(ctx context.Context, group *errgroup.Group, f fault) {
	var n *node
	must.Do(harness.WaitUntil(ctx, "a process with no active fault", func() (bool, error) {
		for i := range r.nodes {
			if n = r.nodes[(f.firstNodeIndex+i)%len(r.nodes)]; n.role != f.exemptRole && n.faultLock.TryLock() {
				return true, nil
			}
		}
		return false, nil
	}))
	r.report.FaultCounts[f.name]++
	r.Logf("fault %d of %d: %s of %s (%s)", f.number, r.FaultCount, f.name, n.process.Name, f.duration)
	group.Go(func() error {
		defer n.faultLock.Unlock()
		n.sampleHandoffs(ctx)
		if err := f.inject(n, ctx, f.duration); err != nil {
			return fmt.Errorf("%s of %s: %w", f.name, n.process.Name, err)
		}
		return nil
	})
}

func (r *runner) startGlobalFaults(ctx context.Context, group *errgroup.Group, round int) {
	for _, f := range globalFaults {
		if round%globalFaultInterval == f.firstRound {
			r.recordFault(f.name)
			group.Go(func() error { return f.inject(r, ctx) })
		}
	}
}

func (r *runner) recordFault(name string) {
	r.report.FaultCounts[name]++
	r.Logf("%s", name)
}

func (r *runner) restartTemporal(ctx context.Context) {
	r.temporalRestart.Lock()
	defer r.temporalRestart.Unlock()
	r.recordFault("Temporal restart")
	must.Do(r.Temporal.Stop())
	must.Do(r.Temporal.Resume(ctx))
}

func (r *runner) sendJobs(ctx context.Context, jobs []job) {
	var standard, fifo []harness.Message
	for _, j := range jobs {
		if j.Group == "" {
			standard = append(standard, j.toMessage())
		} else {
			fifo = append(fifo, j.toMessage())
		}
	}
	r.report.MessageCount += len(jobs)
	must.Do(r.harness.Queues[standardQueue].SendMessages(ctx, standard...))
	must.Do(r.harness.Queues[fifoQueue].SendMessages(ctx, fifo...))
}

// waitForBacklog waits until h's queues have at most maxDepth messages. It reports false if
// their depth has not fallen for StallTimeout. The checker reports the remaining messages.
func (r *runner) waitForBacklog(ctx context.Context, h *harness.Harness, maxDepth int) bool {
	lowestDepth, lastProgress := math.MaxInt, time.Now()
	must.Do(harness.WaitUntil(ctx, "the queues to drain", func() (bool, error) {
		depth := countQueuedMessages(ctx, h)
		if depth < lowestDepth {
			lowestDepth, lastProgress = depth, time.Now()
		}
		return depth <= maxDepth || time.Since(lastProgress) > cmp.Or(r.StallTimeout, defaultStallTimeout), nil
	}))
	return lowestDepth <= maxDepth
}
