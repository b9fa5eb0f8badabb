package router

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/pipeline"
)

// Rerun starts a run of a closed job with no message. It repeats the step from and the steps that need it.
func (s Starter) Rerun(ctx context.Context, cfg *pipeline.Config, workID, from string, configure ConfigureRerun) (client.WorkflowRun, error) {
	previous, err := s.describeClosedRun(ctx, workID)
	if err != nil {
		return nil, err
	}
	state, err := s.Store.LoadJobState(ctx, workID)
	if err != nil {
		return nil, err
	}
	job, err := s.findJob(ctx, state, previous != nil && len(state.Records) == 0)
	if err != nil {
		return nil, err
	}
	input, err := s.Store.ReadInput(ctx, job)
	if err != nil {
		return nil, err
	}
	start := s.newStart(job, protocol.Plan{})
	if start.RerunFrom, start.ResumeCanceled = from, true; state.Result != nil {
		start.Revision = state.Result.Revision + 1
	}
	var steps []jobstate.RerunStep
	if job.WorkflowType != "" {
		steps = state.ListRecordedSteps(job.Digest)
	} else if p := cfg.Pipelines[job.Pipeline]; p != nil && p.Workflow == nil {
		start.Plan = cfg.Plan(p)
	}
	steps = append(steps, start.Plan.ListRerunSteps()...)
	if _, isPlanned := start.Plan.FindStep(jobstate.TrimIndexes(from)); !isPlanned && !slices.ContainsFunc(steps, func(step jobstate.RerunStep) bool { return step.Name == from }) {
		if job.WorkflowType != "" {
			return nil, fmt.Errorf("%s has no record of a step %q; `sqsflow explain` lists its steps", workID, from)
		}
		return nil, fmt.Errorf("the config has no step %q in pipeline %s", from, job.Pipeline)
	}
	if start.NotBefore, err = s.computeNotBefore(ctx, start, previous); err != nil {
		return nil, err
	}
	if start.Singleton, err = s.readCurrentSingleton(ctx, job); err != nil {
		return nil, err
	}

	var writes []jobstate.Write
	request := jobstate.RunRequest{Digest: job.Digest, AfterTerminate: !start.NotBefore.IsZero()}
	if start.Pinned, writes, err = state.PlanRerun(request, steps, from, time.Now().UTC()); err != nil {
		return nil, err
	}

	origin := workflowrun.Origin{Digest: job.Digest, Location: start.Job.Location, EventType: job.EventType}
	options := s.newOptions(cfg, start, input.Key)
	options.WorkflowExecutionErrorWhenAlreadyStarted = true
	options.WorkflowIDReusePolicy = enumspb.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE
	options.Memo = map[string]any{workflowrun.MemoKey: &origin}
	workflowType, argument := job.Pipeline, any(start)
	if job.WorkflowType != "" {
		if request.AfterTerminate {
			origin.PreviousTerminatedAt = previous.ClosedAt
		}
		start.Job.Input = &jobstate.Input{Key: input.Key}
		options.TaskQueue, options.WorkflowTaskTimeout, options.Memo[protocol.StartMemoKey] = job.TaskQueue, 0, start
		workflowType, argument = job.WorkflowType, input.Input
	}
	if options, err = s.completeRerunOptions(ctx, cfg, job, input.Input, options, configure); err != nil {
		return nil, err
	}
	if err := s.Store.ApplyAll(ctx, writes); err != nil {
		return nil, err
	}
	return s.Temporal.ExecuteWorkflow(ctx, options, workflowType, argument)
}

// readCurrentSingleton returns a job's singleton, which may be nil, or an error if the job has been superseded.
func (s Starter) readCurrentSingleton(ctx context.Context, job jobstate.Job) (*jobstate.Singleton, error) {
	singleton, err := s.Store.ReadSingleton(ctx, job.WorkID, job.Digest)
	if singleton == nil {
		return nil, err
	}
	lock, err := s.Store.ReadLock(ctx, singleton.Key)
	if err != nil {
		return nil, err
	}
	if refusal := lock.CheckVersion(job.WorkID, singleton.Version); refusal != nil {
		return nil, fmt.Errorf("%s cannot be rerun: %w", job.WorkID, refusal)
	}
	return singleton, nil
}

// describeClosedRun returns how a job's latest run closed, or nil if Temporal has none.
func (s Starter) describeClosedRun(ctx context.Context, workID string) (*bridge.Outcome, error) {
	described, err := s.Temporal.DescribeWorkflowExecution(ctx, workID, "")
	if _, notFound := errors.AsType[*serviceerror.NotFound](err); notFound {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	info := described.GetWorkflowExecutionInfo()
	if info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING {
		return nil, fmt.Errorf("%s is still running: wait for it, or cancel it", workID)
	}
	return &bridge.Outcome{RunID: info.GetExecution().GetRunId(), Status: info.GetStatus(), ClosedAt: info.GetCloseTime().AsTime()}, nil
}

// findJob reads a job's input from its result or, without one, from the event of its last failed run.
func (s Starter) findJob(ctx context.Context, state *jobstate.JobState, hasRun bool) (jobstate.Job, error) {
	if result := state.Result; result != nil && len(result.Steps) > 0 {
		job := jobstate.Job{
			Pipeline: result.Pipeline, WorkID: state.WorkID, Digest: result.InputDigest, EventType: result.EventType,
			WorkflowType: result.WorkflowType, TaskQueue: result.TaskQueue, Class: fairqueue.Class{Priority: result.Priority, Tenant: result.Tenant},
		}
		if result.Input != nil {
			job.Input = &jobstate.Input{Key: result.Key, Input: result.Input}
		}
		return job, nil
	}
	events, err := s.Store.ReadEvents(ctx, state.WorkID)
	if err != nil {
		return jobstate.Job{}, err
	}
	for _, event := range slices.Backward(events) {
		if event.Job != nil {
			return *event.Job, nil
		}
	}
	if hasRun || state.HasResult {
		return jobstate.Job{}, fmt.Errorf("%s has no stored steps in %s: only a pipeline with steps or a workflows.Define workflow can be rerun; "+
			"redrive a plain workflow's message, or use `temporal workflow reset`", state.WorkID, s.Store.Location())
	}
	return jobstate.Job{}, fmt.Errorf("the store has no result and no failed run of %s: check the ID, or redrive its message", state.WorkID)
}
