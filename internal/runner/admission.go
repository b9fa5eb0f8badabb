package runner

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// isolationCrashCount is how many workers must die during a step's attempts before the next one runs alone.
	isolationCrashCount = 2
	// maxOpenMemoryWait is how long a workflow task or a download stays open for memory. The next attempt then waits in its place.
	maxOpenMemoryWait = time.Second
)

// runAdmitted calls do once the attempt of f may run: within its pool's rate, within the memory budget and, after crashes, alone.
func (r *Runner) runAdmitted[T any](ctx context.Context, f *fence, do func(context.Context) (T, error)) (result T, err error) {
	if err := r.admitAttempt(ctx, f); err != nil {
		return result, err
	}
	// If the worker dies, its last heartbeat keeps these set.
	defer f.updateProgress(func(p *protocol.Progress) {
		if p.Admission.IsIsolated {
			p.Admission.CrashCount = 0
		}
		p.Admission.IsRunning, p.Admission.IsIsolated = false, false
	})
	defer r.recordIsolationEnd(ctx, f)
	if f.readProgress().Admission.CrashCount > 0 {
		err = f.heartbeat(ctx) // another crash may come before the first periodic one
	}
	if err == nil {
		result, err = do(ctx)
	}
	return result, convertTooLarge(err)
}

func (r *Runner) admitAttempt(ctx context.Context, f *fence) error {
	previous := f.readProgress()
	if f.holdsWorkflowTask() {
		f.reservation.SetMaxWait(maxOpenMemoryWait)
	}
	if f.info.IsLocalActivity {
		// Nothing counts a local attempt's crashes, since its workflow task is simply run again.
		if _, isTaskLost := r.lostTasks.GetIfPresent(f.info.WorkflowExecution.RunID); isTaskLost {
			f.updateProgress(func(p *protocol.Progress) { p.Admission.CrashCount = 1 })
			return failure.New(failure.ReasonWaiting, "a workflow task of this run was lost, so it continues with regular activities")
		}
	} else if previous.Attempt = 0; activity.HasHeartbeatDetails(ctx) {
		previous = protocol.Progress{}
		_ = activity.GetHeartbeatDetails(ctx, &previous) // unreadable details count as a crash
	}
	if err := r.checkIsolationEnd(ctx, f, &previous.Admission); err != nil {
		return err
	}
	admission := resumeAdmission(previous, f.info.Attempt)
	admit, isIsolated := f.reservation.Admit, admission.CrashCount >= isolationCrashCount
	if isIsolated {
		admit, admission.IsolatedAttempt = f.reservation.AdmitIsolated, f.info.Attempt
	}
	f.updateProgress(func(p *protocol.Progress) { p.Admission = admission })
	err := r.waitForPoolRate(ctx, f.info.TaskQueue)
	if err == nil {
		err = admit(ctx)
	}
	if err == nil {
		err = f.reservation.ReserveAhead(ctx, admission.MemoryBytes)
	}
	if err == nil {
		f.updateProgress(func(p *protocol.Progress) { p.Admission.IsRunning, p.Admission.IsIsolated = true, isIsolated })
	}
	return err
}

// resumeAdmission accounts for the attempts since the one that wrote previous. Several attempts
// that never reported count as one crash, as one dead worker's open polls can take them all.
func resumeAdmission(previous protocol.Progress, attempt int32) protocol.Admission {
	admission := protocol.Admission{CrashCount: previous.Admission.CrashCount, MemoryBytes: previous.Admission.MemoryBytes}
	if previous.Admission.IsRunning || attempt > previous.Attempt+1 {
		admission.CrashCount++
	}
	return admission
}

// waitWithoutMemory returns the attempt's memory to the budget while wait runs. The attempt must have dropped what it read.
func (f *fence) waitWithoutMemory(ctx context.Context, wait func() error) error {
	f.reservation.Reset()
	if err := wait(); err != nil {
		return err
	}
	return f.reservation.ReserveAhead(ctx, f.readProgress().Admission.MemoryBytes)
}

// convertTooLarge gives an error of the memory budget its failure reason.
func convertTooLarge(err error) error {
	if _, isClassified := failure.As(err); !isClassified && errors.Is(err, memory.ErrTooLarge) {
		return failure.New(results.ReasonTooLarge, "%v", err)
	}
	return err
}

// prepareCallMemory limits a first download's wait for memory. An unread response fills megabytes of
// socket buffers, and the kernel stalls every connection of the host once their sum reaches its limit.
func (a *attempt) prepareCallMemory(admission protocol.Admission) {
	a.fence.reservation.TakeAwaitedBytes() // earlier waits were not the call's
	var maxWait time.Duration              // any other call waits until its timeout
	if a.action.IsDownload && admission.MemoryBytes == 0 && !a.Policy.FailUnknown {
		maxWait = maxOpenMemoryWait
	}
	a.fence.reservation.SetMaxWait(maxWait)
}

// isCausedByMemoryWait reports whether a call may have failed only because it waited for memory: its timeout passed, or the server
// closed a response that was not being read. The next attempt then reserves that memory before it calls, and so does not wait again.
func (a *attempt) isCausedByMemoryWait(f *failure.Error) bool {
	awaitedBytes := a.fence.reservation.TakeAwaitedBytes()
	if awaitedBytes == 0 || f == nil || !f.IsRetryable() || f.Status >= 400 {
		return false
	}
	a.fence.updateProgress(func(p *protocol.Progress) {
		p.Admission.MemoryBytes = max(awaitedBytes, 2*p.Admission.MemoryBytes)
	})
	f.Detail = "the call waited for memory: " + f.Detail
	return true
}
