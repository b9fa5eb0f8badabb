package runner

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// runFenced calls do under a heartbeat fence. It returns transient errors as retryable, so Temporal retries the activity.
func (r *Runner) runFenced[T any](ctx context.Context, job jobstate.Job, do func(context.Context) (T, error)) (result T, err error) {
	info := activity.GetInfo(ctx)
	ctx, fence := r.newFence(ctx, info, protocol.Progress{Attempt: info.Attempt})
	defer fence.release()
	fence.reservation.SetQueueKey(fairqueue.Key{Class: job.Class})
	if err = r.checkLocation(job.Location); err == nil {
		result, err = r.runAdmitted(ctx, fence, do)
	}
	if err == nil {
		return result, nil
	}
	report := protocol.StepError{Error: *classifyError(info, err)}
	if report.Detail = sanitizeDetail(r.definitions.Load(), report.Detail); report.IsRetryable() {
		// Without it, a worker from before format 2 that gets the retry would record a lost attempt.
		_ = fence.heartbeat(context.WithoutCancel(ctx))
	}
	return result, report.ToApplicationError()
}

var errConcurrentWrite = errors.New("another attempt wrote one of the job's records first")

// applyJobWrites returns a retryable error if the job must be listed again.
func (r *Runner) applyJobWrites(ctx context.Context, writes []jobstate.Write) error {
	applied, err := r.store.Apply(ctx, writes...)
	if err == nil && !applied {
		return errConcurrentWrite
	}
	return err
}

// beginRun reads where a run starts. It changes no step, so a stale worker may safely repeat it.
func (r *Runner) beginRun(ctx context.Context, in protocol.BeginInput) (protocol.JobStatus, error) {
	return r.runFenced(ctx, in.Job, func(ctx context.Context) (protocol.JobStatus, error) { return r.planRun(ctx, in) })
}

func (r *Runner) planRun(ctx context.Context, in protocol.BeginInput) (protocol.JobStatus, error) {
	status, state, err := r.loadStatus(ctx, in.JobRef)
	if err != nil || status.Result != nil {
		return status, err
	}
	status.QuickSteps = r.quickSteps.listNames(in.Pipeline)
	var writes []jobstate.Write
	request := jobstate.RunRequest{Digest: in.Digest, AfterTerminate: in.AfterTerminate, ResumeCanceled: in.ResumeCanceled}
	if status.RunPlan, writes, err = state.PlanRun(request, status.ListedAt); err != nil {
		return status, err
	}
	return status, r.applyJobWrites(ctx, writes)
}

// loadStatus lists the job, and sets the status's Result if it has completed.
func (r *Runner) loadStatus(ctx context.Context, job protocol.JobRef) (status protocol.JobStatus, state *jobstate.JobState, err error) {
	status = protocol.JobStatus{Run: activity.GetInfo(ctx).WorkflowExecution.RunID, ListedAt: time.Now().UTC()}
	if status.Run == "default-test-run-id" {
		status.Run = rand.Text() // the SDK's test environment gives every run that ID
	}
	if state, err = r.store.LoadJobState(ctx, job.WorkID); err != nil {
		return status, nil, err
	}
	isCompleted := func() bool { return state.Result != nil && state.Result.Revision >= job.Revision }
	if !isCompleted() && state.DecisionCount > 0 {
		// A run may have ended between deciding to commit and writing the result.
		last, err := r.store.ReadRecord[jobstate.Decision](ctx, jobstate.DecisionKey(job.WorkID, state.DecisionCount-1))
		if err == nil && last.Commit != nil {
			state.Result, err = r.store.PublishResult(ctx, last.Commit)
		} else if errors.Is(err, results.ErrNotFound) && state.Result != nil {
			err = nil // a rerun does not need the expired output that an earlier commit links to
		}
		if err != nil {
			return status, nil, err
		}
	}
	if isCompleted() {
		status.Result, err = r.buildJobResult(job, state.Result)
	}
	return status, state, err
}

func (r *Runner) buildJobResult(job protocol.JobRef, result *results.Result) (*protocol.JobResult, error) {
	if result.InputDigest != job.Digest {
		return nil, failure.New(results.ReasonConflict, "%s already has a result for a different input; change the key, or send the same input", job.WorkID)
	}
	if result.EventType != job.EventType && result.EventType != "" && job.EventType != "" {
		return nil, failure.New(results.ReasonConflict, "%s already has a result for an event of type %q; put .message.event.type into the key", job.WorkID, result.EventType)
	}
	jobResult := &protocol.JobResult{URL: r.store.ResultURL(job.WorkID), Revision: result.Revision}
	if len(result.Output) <= jobstate.InlineBytes || job.WorkflowType != "" {
		jobResult.Output = result.Output
	}
	return jobResult, nil
}

// beginRollback prevents a commit, and retires the steps whose undo is pending. If the commit was
// first, as when the record of it was lost with a workflow task, it returns the result instead.
func (r *Runner) beginRollback(ctx context.Context, in protocol.RollbackInput) (protocol.JobStatus, error) {
	return r.runFenced(ctx, in.Job, func(ctx context.Context) (protocol.JobStatus, error) {
		if in.Decision != nil {
			if _, err := r.store.Decide(ctx, in.WorkID, *in.Decision, &jobstate.Decision{}); err != nil {
				return protocol.JobStatus{}, err
			}
		}
		status, state, err := r.loadStatus(ctx, in.JobRef)
		if err != nil || status.Result != nil || in.KeepEffects {
			return status, err
		}
		if writes := state.PlanRestore(in.Restore); len(writes) > 0 {
			if err := r.applyJobWrites(ctx, writes); err != nil {
				return status, err
			}
			for _, write := range writes {
				state.AddKey(write.Key)
			}
		}
		var writes []jobstate.Write
		status.MissingRecords, status.IsPivoted = state.FindMissingRecords(in.Called), state.IsPivoted()
		status.PendingUndos, writes = state.PlanRollback(time.Now().UTC())
		if in.WorkflowType != "" {
			if err := r.store.ReadFunctions(ctx, status.PendingUndos); err != nil {
				return status, err
			}
		}
		return status, r.store.ApplyAll(ctx, writes)
	})
}

// commitResult writes result.json.
func (r *Runner) commitResult(ctx context.Context, in protocol.CommitInput) (*protocol.JobResult, error) {
	return r.runFenced(ctx, in.Job, func(ctx context.Context) (*protocol.JobResult, error) {
		var sources []jobstate.StoredValue
		result, err := r.buildResult(collectStoredValues(ctx, &sources), in)
		if err != nil {
			return nil, err
		}
		if in.Decision != nil {
			decision, err := r.store.Decide(ctx, in.WorkID, *in.Decision, &jobstate.Decision{Commit: result, Link: jobstate.FindLink(result.Output, sources...)})
			if err != nil {
				return nil, err
			}
			if result = decision.Commit; result == nil {
				return nil, failure.New(results.ReasonInterrupted, "the job cannot commit, because a rollback of its steps has begun")
			}
		}
		if result, err = r.store.PublishResult(ctx, result); err != nil {
			return nil, err
		}
		if bytes.Equal(result.Output, in.Output) {
			result.Output = nil
		}
		return r.buildJobResult(in.JobRef, result)
	})
}

func (r *Runner) buildResult(ctx context.Context, in protocol.CommitInput) (*results.Result, error) {
	definitions := r.definitions.Load()
	input, err := r.store.ReadInput(ctx, in.Job)
	if err == nil && in.ListSteps {
		in.Steps, err = r.store.ReadRunSummaries(ctx, in.Job, in.Steps, in.Pinned)
	}
	if err != nil {
		return nil, err
	}
	usage, err := r.readFinalUsage(ctx, definitions, in)
	if err != nil {
		return nil, err
	}
	output, err := r.evaluateOutput(ctx, definitions, in, input)
	if f, ok := failure.As(err); ok {
		f.Detail = "the pipeline's output: " + f.Detail
	}
	result := &results.Result{
		Format: results.Format, WorkID: in.WorkID, Pipeline: in.Pipeline, Key: input.Key, InputDigest: in.Digest, EventType: in.EventType, WorkflowType: in.WorkflowType, TaskQueue: in.TaskQueue, Steps: in.Steps,
		Output: definitions.Redactor.JSON(output), Usage: usage, Priority: in.Priority, Tenant: in.Tenant, Revision: in.Revision, Run: in.Run, Receive: in.Receive, CompletedAt: time.Now().UTC(),
	}
	if result.Redacted = !bytes.Equal(result.Output, output); in.Input != nil {
		result.Input = input.Input
	}
	return result, err
}

func (r *Runner) evaluateOutput(ctx context.Context, definitions *action.Definitions, in protocol.CommitInput, input *jobstate.Input) (json.RawMessage, error) {
	if in.WorkflowType != "" {
		return in.Output, nil
	}
	pipeline, err := findPipeline(definitions, in.Pipeline, in.Values)
	if err != nil {
		return nil, err
	}
	call := &protocol.Call{Path: jobstate.StepPath{WorkID: in.WorkID, Digest: in.Digest}, Input: input, Earlier: in.Values}
	if pipeline.Output == nil {
		return r.readOutput(ctx, call, in.LastStep)
	}
	scope, err := r.loadSharedScope(ctx, call, pipeline.Output.Reads())
	if err != nil {
		return nil, err
	}
	value, err := evaluateWithTimeout(ctx, scope, pipeline.Output.Eval)
	if err != nil {
		return nil, err
	}
	return encodeValue(value)
}

// recordRunFailure stores the evidence of a failed run, and whether a user canceled it.
func (r *Runner) recordRunFailure(ctx context.Context, in protocol.RecordFailureInput) (struct{}, error) {
	return r.runFenced(ctx, in.Job, func(ctx context.Context) (struct{}, error) {
		if in.CancelRequested {
			state, err := r.store.LoadJobState(ctx, in.WorkID)
			if err == nil {
				err = r.applyJobWrites(ctx, state.PlanCancel(time.Now().UTC()))
			}
			if err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, r.store.RecordEvent(ctx, in.WorkID, jobstate.Event{
			Kind: jobstate.EventRunFailed, At: time.Now(), Run: in.Run, Receive: in.Receive, Failure: &in.Failure, Job: &in.Job,
		})
	})
}
