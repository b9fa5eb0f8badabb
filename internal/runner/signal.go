package runner

import (
	"context"
	"fmt"
	"time"

	"go.temporal.io/sdk/activity"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
)

// signalQueryTimeout is shorter than a workflow task's, since the first attempt of a wait is a local activity.
const signalQueryTimeout = 5 * time.Second

// checkSignalsStored returns a retryable error until the job's workflow has stored each Temporal signal that it was
// sent. Temporal answers a query only after the workflow has seen the events that precede it, even after a worker outage.
func checkSignalsStored(ctx context.Context, workID string) error {
	ctx, cancel := context.WithTimeout(ctx, signalQueryTimeout)
	defer cancel()
	var hasUnstoredSignal bool
	response, err := activity.GetClient(ctx).QueryWorkflow(ctx, workID, "", protocol.UnstoredSignalQuery)
	if err == nil {
		err = response.Get(&hasUnstoredSignal)
	}
	switch {
	case err != nil:
		return fmt.Errorf("ask %s for unstored signals before the timeout takes effect: %w", workID, err)
	case hasUnstoredSignal:
		return fmt.Errorf("the timeout takes effect once %s has stored the signals that it was sent", workID)
	}
	return nil
}

// storeSignal stores a Temporal signal, and returns the wait to wake, or nil. The sender gets no response, so a refusal is logged and recorded.
func (r *Runner) storeSignal(ctx context.Context, in protocol.SignalInput) (*jobstate.Wait, error) {
	return r.runFenced(ctx, in.Job, func(ctx context.Context) (*jobstate.Wait, error) {
		definitions := r.definitions.Load()
		var stored recordstore.StoredSignal
		message, err := protocol.ParseSignal(in.Payload)
		if err == nil {
			signal := jobstate.Signal{ID: in.ID, Source: jobstate.SourceTemporal, Step: message.Step, Run: in.Run, Value: message.Value}
			stored, err = r.store.StoreSignal(ctx, recordstore.SignalRequest{Job: in.Job, Plan: in.Plan, Signal: signal, Redactor: definitions.Redactor})
		}
		if path := stored.Signal.AcceptedBy; err == nil && path != nil {
			// A lost workflow task may have stored and accepted the signal, in which case the workflow is still waiting.
			return &jobstate.Wait{Path: *path, WorkflowID: activity.GetInfo(ctx).WorkflowExecution.ID}, nil
		}
		refusal, isRefused := failure.As(err)
		if !isRefused {
			return stored.Wait, err
		}
		detail := sanitizeDetail(definitions, refusal.Reason+": "+refusal.Detail)
		r.log.Warn("signal refused", zap.String("work_id", in.Job.WorkID), zap.String("detail", detail))
		return nil, r.store.RecordEvent(ctx, in.Job.WorkID, jobstate.Event{Kind: jobstate.EventSignalRefused, At: time.Now(), Run: in.Run, Detail: detail})
	})
}
