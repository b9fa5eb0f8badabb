package soak

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/faults"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

// role is the value of a process's --only flag, or roleBoth.
type role string

const roleBridge, roleWorker, roleBoth role = "bridge", "worker", "both"

// roles has two bridges and three workers. One process is both, because only then do jobs start eagerly.
var roles = []role{roleBridge, roleBoth, roleWorker, roleWorker}

const gracePeriod = 3 * time.Second

// node keeps one process running in a role. It has at most one active fault.
type node struct {
	role    role
	harness *harness.Harness
	network *harness.Network
	// env starts the worker of the Go workflows.
	env []string
	// startLock prevents a restart of Temporal, since `run` exits if it cannot connect at startup.
	startLock sync.Locker

	faultLock sync.Mutex
	release   release
	process   *harness.Process
	freezes   []freeze
	// handoffCounts has the latest count of each of the node's processes.
	handoffCounts Counts
	// delayedPuts are puts of killed processes that reach S3 only after every job has ended.
	delayedPuts []harness.CapturedRequest
}

// freeze is an interval in which a process was stopped, and so could not abort its attempts.
type freeze struct {
	Process    string
	Start, End time.Time
}

func (n *node) startProcess(ctx context.Context) error {
	n.startLock.Lock()
	defer n.startLock.Unlock()
	args := []string{"--config", n.release.configPath, "--grace", gracePeriod.String()}
	if n.role != roleBoth {
		args = append(args, "--only", string(n.role))
	}
	process, err := n.harness.StartWithOptions(ctx, harness.LaunchOptions{Name: string(n.role), Program: n.release.program, Args: args, Env: n.env, Network: n.network})
	n.process = cmp.Or(process, n.process)
	return err
}

var handoffMetricPattern = regexp.MustCompile(`(?m)^sqsflow_step_handoffs_total.*adopted="true".* (\d+)$`)

// sampleHandoffs keeps the previous count if the process has none, or does not respond.
func (n *node) sampleHandoffs(ctx context.Context) {
	metrics, _ := n.process.Get(ctx, "/metrics")
	if match := handoffMetricPattern.FindStringSubmatch(metrics); match != nil {
		n.handoffCounts[n.process.Name], _ = strconv.Atoi(match[1])
	}
}

func (n *node) killProcess(ctx context.Context, _ time.Duration) error {
	n.process.Kill()
	return n.startProcess(ctx)
}

func (n *node) terminateProcess(ctx context.Context, _ time.Duration) error {
	if err := n.process.Stop(ctx); err != nil {
		return err
	}
	return n.startProcess(ctx)
}

func (n *node) freezeProcess(ctx context.Context, d time.Duration) error {
	start := time.Now()
	if err := n.process.Freeze(); err != nil {
		return err
	}
	err := errors.Join(harness.Sleep(ctx, d), n.process.Resume())
	n.freezes = append(n.freezes, freeze{Process: n.process.Name, Start: start, End: time.Now()})
	return err
}

func (n *node) healAfter(ctx context.Context, d time.Duration) error {
	defer n.network.Heal()
	return harness.Sleep(ctx, d)
}

// partitionTemporal buffers the traffic, and delivers it when the partition ends.
func (n *node) partitionTemporal(ctx context.Context, d time.Duration) error {
	n.network.Temporal.BlackHole()
	return n.healAfter(ctx, d)
}

// resetTemporal drops the requests and responses in flight. It closes the
// process's open polls, so Temporal dispatches retries to other workers at once.
func (n *node) resetTemporal(ctx context.Context, d time.Duration) error {
	n.network.Temporal.BlackHole()
	if err := harness.Sleep(ctx, d/10); err != nil {
		return err
	}
	n.network.Temporal.Refuse()
	return n.healAfter(ctx, d-d/10)
}

func matchRandomHalf(*http.Request) bool { return rand.IntN(2) == 0 }

func (n *node) failS3(ctx context.Context, d time.Duration) error {
	n.network.S3.Add(faults.Rule{Fault: faults.RespondWithS3Error(http.StatusServiceUnavailable, "SlowDown")})
	return n.healAfter(ctx, d)
}

func (n *node) loseS3Responses(ctx context.Context, d time.Duration) error {
	n.network.S3.Add(faults.Rule{Match: matchRandomHalf, Fault: faults.LoseResponse()})
	return n.healAfter(ctx, d)
}

func (n *node) loseSQSResponses(ctx context.Context, d time.Duration) error {
	n.network.SQS.Add(faults.Rule{Match: matchRandomHalf, Fault: faults.LoseResponse()})
	return n.healAfter(ctx, d)
}

func (n *node) partitionSQS(ctx context.Context, d time.Duration) error {
	healed := make(chan struct{})
	defer close(healed)
	n.network.SQS.Add(faults.Rule{Fault: faults.Hold(healed)})
	return n.healAfter(ctx, d)
}

// latePutDelay is about when the next attempt runs, so that either put can arrive first.
const latePutDelay = 6 * time.Second

// delayS3Writes kills a process whose puts are in flight. It delivers half
// of them as the next attempts run, and the rest at the end of the soak.
func (n *node) delayS3Writes(ctx context.Context, _ time.Duration) error {
	var (
		mu   sync.Mutex
		puts []harness.CapturedRequest
	)
	n.network.S3.Add(faults.Rule{Match: faults.MatchRequest(http.MethodPut, ""), Fault: func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
		put, err := harness.CaptureRequest(r, next)
		if err != nil {
			return nil, err
		}
		mu.Lock()
		puts = append(puts, put)
		mu.Unlock()
		<-r.Context().Done()
		return nil, r.Context().Err()
	}})
	err := harness.Sleep(ctx, 2*time.Second)
	n.process.Kill()
	n.network.Heal()
	if err := errors.Join(err, n.startProcess(ctx), harness.Sleep(ctx, latePutDelay)); err != nil {
		return err
	}
	mu.Lock()
	defer mu.Unlock()
	n.delayedPuts = append(n.delayedPuts, puts[len(puts)/2:]...)
	return sendRequests(ctx, puts[:len(puts)/2])
}

func sendRequests(ctx context.Context, requests []harness.CapturedRequest) error {
	for _, request := range requests {
		if _, err := request.Send(ctx); err != nil {
			return err
		}
	}
	return nil
}
