package explain

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/recordstore"
)

const (
	eventSignal = jobstate.EventKind("signal")
	eventWait   = jobstate.EventKind("wait")
)

// controlRecords is a job's sleeps, waits and signals, and the lock of its singleton.
type controlRecords struct {
	waits []*jobstate.WaitState
	// lock is nil for a job that has never asked for one.
	lock *jobstate.Lock
}

func readControlRecords(ctx context.Context, store *recordstore.Store, workID, digest string) (c controlRecords, err error) {
	if store == nil || digest == "" {
		return c, nil
	}
	if c.waits, err = store.ReadWaits(ctx, workID, digest); err != nil {
		return c, err
	}
	singleton, err := store.ReadSingleton(ctx, workID, digest)
	if singleton != nil {
		c.lock, err = store.ReadLock(ctx, singleton.Key)
	}
	return c, err
}

// findDigest returns the digest of the input that the job last ran with, or "".
func (in reportInput) findDigest() (digest string) {
	for _, path := range in.stored.findLatestPaths() {
		digest = path.Digest
	}
	for _, e := range in.stored.events {
		if e.Job != nil {
			digest = cmp.Or(digest, e.Job.Digest)
		}
	}
	if latest := in.histories.latest(); latest != nil {
		return cmp.Or(latest.Origin.Digest, digest)
	}
	return digest
}

// listOpenWaits returns the steps that sleep or wait for a signal now.
func (in reportInput) listOpenWaits(r *Report) (open []PendingActivity) {
	for _, state := range in.control.waits {
		wait := state.Wait
		if wait != nil && r.State == jobs.Running && wait.Status == jobstate.WaitOpen && wait.Run == r.lastRun().ID && !in.stored.state.Has(wait.Path, jobstate.RecordOutcome) {
			open = append(open, PendingActivity{Name: wait.Path.Name(), NextAt: wait.Until, Wait: wait.Describe()})
		}
	}
	return open
}

func (c controlRecords) listSignalEvents() (events []Event) {
	for _, state := range c.waits {
		for _, signal := range state.Signals {
			events = append(events, Event{Kind: eventSignal, At: signal.At, Run: signal.Run, Step: signal.Step, Reason: string(signal.Status), Detail: signal.Detail})
		}
	}
	return events
}

// listWaitEvents returns the start of each step's latest sleep or wait. The store keeps no earlier one.
func (c controlRecords) listWaitEvents() (events []Event) {
	for _, state := range c.waits {
		if wait := state.Wait; wait != nil && wait.IsSleep {
			events = append(events, Event{Kind: eventWait, At: wait.Since, Run: wait.Run, Step: wait.Path.Name(), Reason: "sleep", Detail: "until " + formatTimestamp(wait.Until)})
		} else if wait != nil {
			events = append(events, Event{Kind: eventWait, At: wait.Since, Run: wait.Run, Step: wait.Path.Name(), Reason: string(wait.Status), Detail: "for a signal, until " + formatTimestamp(wait.Until)})
		}
	}
	return events
}

// listControlNotes says what may stop the job, or why nothing can.
func (in reportInput) listControlNotes(r *Report) (notes []string) {
	if in.stored.state.IsPivoted() && r.Result == nil {
		notes = append(notes, "The job has passed its pivot, so nothing is undone, and a redrive continues forward.")
	} else if latest := in.histories.latest(); r.State == jobs.Running && latest != nil && !latest.deadline.IsZero() {
		notes = append(notes, "Its deadline is "+formatTimestamp(latest.deadline)+".")
	}
	if lock := in.control.lock; lock != nil && lock.Latest != nil && lock.Latest.WorkID != in.workID {
		notes = append(notes, fmt.Sprintf("The highest version of its singleton is %s, of job %s.", lock.Latest.Version, lock.Latest.WorkID))
	}
	return notes
}
