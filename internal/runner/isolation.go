package runner

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// recordIsolationEnd stores that the worker outlived the attempt of f, if that ran in isolation.
// Temporal cannot tell a dead worker from one that a partition keeps from reporting.
func (r *Runner) recordIsolationEnd(ctx context.Context, f *fence) {
	if !f.readProgress().Admission.IsIsolated {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalWriteTimeout)
	defer cancel()
	key := jobstate.IsolationEndKey(newAttemptID(f.info, f.info.Attempt))
	if _, err := r.store.Apply(ctx, jobstate.Write{Key: key, Record: &jobstate.Timestamp{At: time.Now().UTC()}}); err != nil {
		r.log.Warn("cannot record the end of an attempt in isolation", zap.Error(err))
	}
}

// checkIsolationEnd fails the step if the attempt that wrote previous ran in isolation and did not end. If it did end, previous is reset.
func (r *Runner) checkIsolationEnd(ctx context.Context, f *fence, previous *protocol.Admission) error {
	if !previous.IsIsolated {
		return nil
	}
	hasEnded, err := r.store.HasKey(ctx, jobstate.IsolationEndKey(newAttemptID(f.info, previous.IsolatedAttempt)))
	switch {
	case err != nil:
		return err
	case !hasEnded:
		return &failure.Error{Reason: results.ReasonWorkerCrashed, Detail: "its worker died while it ran in isolation, after two earlier workers had died; it may have run out of memory"}
	}
	*previous = protocol.Admission{MemoryBytes: previous.MemoryBytes}
	return nil
}
