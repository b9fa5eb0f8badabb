package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/metric"
	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/redact"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/results"
)

// functionRunner serves the activities of workflows that are written in Go.
type functionRunner struct {
	*Runner
	// terminationDelay is the longest heartbeat timeout of its steps.
	terminationDelay time.Duration
}

// RegisterFunctions makes a user's worker serve steps, and the job-level activities of workflows that are written in Go.
func RegisterFunctions(w Registry, steps []gostep.Definition, store *recordstore.Store, log *zap.Logger, meter metric.MeterProvider) error {
	base, err := NewRunner(&action.Definitions{Redactor: redact.NewRedactor(nil, false)}, store, log, meter)
	if err != nil {
		return err
	}
	r := &functionRunner{Runner: base}
	for _, step := range steps {
		r.terminationDelay = max(r.terminationDelay, step.Run.Heartbeat)
		w.RegisterActivityWithOptions(step.NewActivity(r.executeFunction), activity.RegisterOptions{Name: step.Name})
		if step.Undo == nil {
			continue
		}
		r.terminationDelay = max(r.terminationDelay, step.Undo.Heartbeat)
		w.RegisterActivityWithOptions(func(ctx context.Context, call protocol.Call) (protocol.Reply, error) {
			return r.executeAttempt(ctx, call, &action.Step{Undo: &action.Action{Reads: action.Reads{Input: true}, Execute: step.ExecuteUndo, FindDownstream: findOwnDownstream}})
		}, activity.RegisterOptions{Name: protocol.UndoActivity(step.Name)})
	}
	r.registerJobActivities(w)
	registerVersions(w, protocol.ResolveActivity, r.resolveStart)
	registerVersions(w, protocol.ReadActivity, r.readStepOutput)
	return nil
}

func (r *functionRunner) executeFunction(ctx context.Context, call protocol.Call, argument json.RawMessage, run action.Func) (protocol.Reply, error) {
	call.Input = &jobstate.Input{Input: argument} // for the started record
	return r.executeAttempt(ctx, call, &action.Step{Run: action.Action{Execute: run, FindDownstream: findOwnDownstream}})
}

func findOwnDownstream(context.Context, *action.Scope) (action.Downstream, error) {
	return action.Downstream{}, nil
}

func (r *functionRunner) readStepOutput(ctx context.Context, in protocol.ReadInput) (json.RawMessage, error) {
	return r.runFenced(ctx, jobstate.Job{Location: in.Location}, func(ctx context.Context) (json.RawMessage, error) {
		outcome, err := r.store.ReadOutcome(ctx, in.Path)
		if err != nil {
			return nil, err
		}
		if size := len(outcome.Output); size > protocol.MaxExternalBytes {
			f := failure.New(results.ReasonTooLarge, "the output of step %s is %d bytes, and Get reads at most %d; use Ref instead", in.Path.Step, size, protocol.MaxExternalBytes)
			f.Step = in.Path.Step
			return nil, f
		}
		return outcome.Output, nil
	})
}

// resolveStart builds the Start of a run from its memo, which any of these may have written: a bridge,
// the router, `rerun`, or the run before it. With none, the workflow's type and ID identify the job.
func (r *functionRunner) resolveStart(ctx context.Context, in protocol.ResolveInput) (protocol.Continuation, error) {
	return r.runFenced(ctx, jobstate.Job{}, func(ctx context.Context) (state protocol.Continuation, err error) {
		if in.UsesCodec && r.store.DataConverter() == nil {
			return state, failure.New(results.ReasonConfigChanged, "the worker's data converter has a codec, which its steps' records need too: set workflows.Options.DataConverter")
		}
		info := activity.GetInfo(ctx)
		workID, decoder := info.WorkflowExecution.ID, workflowrun.Decoder{Namespace: info.Namespace, DataConverter: r.store.DataConverter()}
		var memo commonpb.Memo
		if err := memo.Unmarshal(in.Memo); err != nil {
			return state, err
		}
		if state, err = decoder.ReadMemoEntry[protocol.Continuation](workID, &memo, protocol.ContinuationMemoKey); err != nil || state.FromRun != "" {
			return state, err
		}
		origin, originErr := decoder.ReadOrigin(workID, &memo)
		start, err := decoder.ReadMemoEntry[protocol.Start](workID, &memo, protocol.StartMemoKey)
		if err := cmp.Or(originErr, err, r.checkLocation(origin.Location)); err != nil {
			return state, err
		}
		state.Start, err = r.completeStart(ctx, start, origin, in, workID)
		if err == nil && in.MayBegin && state.Start.NotBefore.IsZero() && state.Start.Singleton == nil {
			state.Status, err = r.planRun(ctx, state.Start.NewBeginInput())
		}
		return state, err
	})
}

func (r *functionRunner) completeStart(ctx context.Context, start protocol.Start, origin workflowrun.Origin, in protocol.ResolveInput, workID string) (_ protocol.Start, err error) {
	input := &jobstate.Input{Input: in.Input}
	if input.Key, err = json.Marshal(workID); start.Job.Input != nil {
		if _, isReference := protocol.ParseReference(start.Job.Input.Input); isReference && !in.AcceptsReference {
			return start, failure.New(results.ReasonTooLarge, "the message's payload is too large for history; make the workflow's input an activities.Ref")
		}
		input.Key = start.Job.Input.Key
	}
	start.Format, start.ResumeCanceled = protocol.Format, start.ResumeCanceled || origin.ResumeCanceled
	start.Job = jobstate.Job{
		Pipeline: cmp.Or(start.Job.Pipeline, in.WorkflowType), WorkID: workID, Digest: cmp.Or(origin.Digest, jobstate.DigestInput(in.Input)),
		Location: r.store.Location(), Class: start.Job.Class, EventType: origin.EventType, WorkflowType: in.WorkflowType, TaskQueue: in.TaskQueue,
	}
	start.SentAt, start.TerminationDelay = origin.SentAt, cmp.Or(r.terminationDelay, protocol.DefaultHeartbeat)
	terminatedAt := origin.PreviousTerminatedAt
	if origin == (workflowrun.Origin{}) && err == nil {
		terminatedAt, err = r.findTermination(ctx, workID)
	}
	if err != nil {
		return start, err
	}
	if !terminatedAt.IsZero() {
		start.NotBefore = terminatedAt.Add(start.TerminationDelay)
	}
	start.Job.Input, err = r.store.StageInput(ctx, workID, start.Job.Digest, input)
	return start, err
}

// findTermination returns when the run that left a job's uncommitted effects ended without a rollback, or
// zero if none did. A bridge says this in the memo; for a run that a client started, Temporal is asked.
func (r *functionRunner) findTermination(ctx context.Context, workID string) (time.Time, error) {
	state, err := r.store.LoadJobState(ctx, workID)
	if err != nil || len(state.UncommittedEffects()) == 0 || len(state.PendingUndos()) > 0 {
		return time.Time{}, err
	}
	started, err := r.store.ReadRecord[jobstate.Started](ctx, state.UncommittedEffects()[0].Path.Key(jobstate.RecordStarted))
	if err != nil {
		return time.Time{}, err
	}
	for runID := parseRunID(started.Attempt.ID); ; {
		events := activity.GetClient(ctx).GetWorkflowHistory(ctx, workID, runID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT)
		if runID == activity.GetInfo(ctx).WorkflowExecution.RunID || !events.HasNext() {
			return time.Time{}, nil
		}
		event, err := events.Next()
		if _, expired := errors.AsType[*serviceerror.NotFound](err); expired || event.GetWorkflowExecutionCompletedEventAttributes() != nil {
			return time.Time{}, nil
		}
		if err != nil {
			return time.Time{}, fmt.Errorf("read how run %s closed: %w", runID, err)
		}
		if runID = event.GetWorkflowExecutionContinuedAsNewEventAttributes().GetNewExecutionRunId(); runID == "" {
			return event.GetEventTime().AsTime(), nil
		}
	}
}
