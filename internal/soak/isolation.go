package soak

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	foreignFaultName = "foreign deployment"
	foreignDuration  = 3 * time.Second
	// foreignCallCount is the number of latest calls whose jobs are sent to the foreign deployment.
	foreignCallCount = 10
)

// foreignEvidence is what a deployment with another results location did, on the soak's task queue.
type foreignEvidence struct {
	// SentJobIDs has the jobs that were sent to it, once each. Each had a run by then.
	SentJobIDs  []int
	Calls       harness.CallLog
	ObjectKeys  []string
	DeadLetters map[int][]deadLetter
}

// runForeignDeployment runs a process of the foreign deployment for at least foreignDuration, and until it has settled copies of recent jobs.
func (r *runner) runForeignDeployment(ctx context.Context) (err error) {
	defer must.Recover(&err)
	r.foreign.faultLock.Lock()
	defer r.foreign.faultLock.Unlock()
	must.Do(r.foreign.startProcess(ctx))
	must.Do(harness.WaitUntil(ctx, "the first call", func() (bool, error) { return len(r.harness.Downstream.CallLog()) > 0, nil }))
	queue, calls := r.foreign.harness.Queues[standardQueue], r.harness.Downstream.CallLog()
	for _, call := range calls[max(0, len(calls)-foreignCallCount):] {
		var body requestBody
		must.Do(json.Unmarshal([]byte(call.Body), &body))
		if call.Path == lookupPath || body.Job < r.format1JobCount || slices.Contains(r.foreignJobIDs, body.Job) {
			continue
		}
		must.Do(queue.Send(ctx, r.jobs[body.Job].toMessage().Body))
		r.foreignJobIDs = append(r.foreignJobIDs, body.Job)
	}
	must.Do(harness.Sleep(ctx, foreignDuration))
	r.waitForBacklog(ctx, r.foreign.harness, 0)
	return r.foreign.process.Stop(ctx)
}

func (r *runner) collectForeignEvidence(ctx context.Context) foreignEvidence {
	h := r.foreign.harness
	e := foreignEvidence{SentJobIDs: r.foreignJobIDs, Calls: h.Downstream.CallLog(), DeadLetters: readDeadLetters(ctx, h)}
	for _, object := range must.Get(h.ListJobObjects(ctx)) {
		e.ObjectKeys = append(e.ObjectKeys, *object.Key)
	}
	return e
}

// checkIsolation expects the foreign deployment to make no call, to store nothing, and to dead-letter each message as a mismatch.
func (c *checker) checkIsolation() {
	for _, entry := range c.Foreign.Calls {
		c.addViolation(ruleNotIsolated, "the foreign deployment made %s, with the body %s", call{Call: entry}, entry.Body)
	}
	for _, key := range c.Foreign.ObjectKeys {
		c.addViolation(ruleNotIsolated, "the foreign deployment stored %s", key)
	}
	for _, id := range c.Foreign.SentJobIDs {
		if !slices.ContainsFunc(c.Foreign.DeadLetters[id], func(m deadLetter) bool { return strings.HasPrefix(m.Detail, bridge.ReasonDeploymentMismatch) }) {
			c.addViolation(ruleNotIsolated, "the foreign deployment did not dead-letter job %d as %s", id, bridge.ReasonDeploymentMismatch)
		}
	}
}
