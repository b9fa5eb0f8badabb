// Package stalls finds the work in Temporal that waits for a worker or a downstream, or that keeps failing.
package stalls

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/internal/visibility"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/pipeline"
)

const (
	// maxExaminedRuns bounds the requests that Find makes, whatever the number of jobs.
	maxExaminedRuns       = 200
	maxConcurrentRequests = 8
	maxDetailBytes        = 1200
)

// Find examines cfg's task queues and its newest open runs.
func Find(ctx context.Context, temporal client.Client, decoder workflowrun.Decoder, cfg *pipeline.Config) (Report, error) {
	report := Report{UnpolledTaskQueues: []string{}, UnpolledSteps: []Step{}, UnknownSteps: []Step{}, BlockedSteps: []Step{}, RetryingSteps: []Step{}, StuckWorkflows: []Step{}}
	workflowQueues, activityQueues := listTaskQueues(cfg)
	runs, err := describeOpenRuns(ctx, temporal, workflowQueues)
	if err != nil {
		return report, err
	}
	for _, run := range runs {
		for _, activity := range run.GetPendingActivities() {
			if name := readTaskQueue(activity); name != "" {
				activityQueues = append(activityQueues, name)
			}
		}
	}
	hasNoWorkflowPoller, err := findUnpolled(ctx, temporal, workflowQueues, enumspb.TASK_QUEUE_TYPE_WORKFLOW)
	if err != nil {
		return report, err
	}
	hasNoActivityPoller, err := findUnpolled(ctx, temporal, activityQueues, enumspb.TASK_QUEUE_TYPE_ACTIVITY)
	if err != nil {
		return report, err
	}
	maps.Copy(hasNoWorkflowPoller, hasNoActivityPoller)
	report.UnpolledTaskQueues = append(report.UnpolledTaskQueues, slices.Sorted(maps.Keys(hasNoWorkflowPoller))...)
	report.ExaminedRunCount, report.activeJobs, report.retryingJobs = len(runs), map[string]bool{}, map[string]bool{}
	for _, run := range runs {
		report.addRun(run, decoder, hasNoActivityPoller)
	}
	redactor := cfg.Redactor()
	for i, step := range report.RetryingSteps { // a user's own activity does not redact its errors
		report.RetryingSteps[i].Detail = truncate.Text(redactor.Text(step.Detail), maxDetailBytes)
	}
	return report, nil
}

// findUnpolled returns the set of those task queues that have no poller of taskType. names may have duplicates.
func findUnpolled(ctx context.Context, temporal client.Client, names []string, taskType enumspb.TaskQueueType) (map[string]bool, error) {
	isUnpolled := map[string]bool{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		response, err := temporal.DescribeTaskQueue(ctx, name, taskType)
		if err != nil {
			return nil, fmt.Errorf("describe task queue %s: %w", name, err)
		}
		if len(response.GetPollers()) == 0 {
			isUnpolled[name] = true
		}
	}
	return isUnpolled, nil
}

// describeOpenRuns returns a nil element for a run that was deleted.
func describeOpenRuns(ctx context.Context, temporal client.Client, taskQueues []string) ([]*workflowrun.Description, error) {
	page, err := temporal.ListWorkflow(ctx, &workflowservice.ListWorkflowExecutionsRequest{
		Query: "ExecutionStatus = 'Running' AND " + visibility.OnTaskQueues(taskQueues), PageSize: maxExaminedRuns,
	})
	if err != nil {
		return nil, fmt.Errorf("list runs in Temporal: %w", err)
	}
	runs := make([]*workflowrun.Description, len(page.GetExecutions()))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentRequests)
	for i, info := range page.GetExecutions() {
		group.Go(func() (err error) {
			execution := info.GetExecution()
			runs[i], err = temporal.DescribeWorkflowExecution(ctx, execution.GetWorkflowId(), execution.GetRunId())
			if _, isDeleted := errors.AsType[*serviceerror.NotFound](err); err != nil && !isDeleted {
				return fmt.Errorf("describe the run of %s: %w", execution.GetWorkflowId(), err)
			}
			return nil
		})
	}
	return runs, group.Wait()
}

// listTaskQueues returns the task queues to which cfg sends workflows, and those to which it sends activities.
func listTaskQueues(cfg *pipeline.Config) (workflowQueues, activityQueues []string) {
	for _, p := range cfg.Pipelines {
		workflowQueues = append(workflowQueues, jobs.NewSelector(cfg, p).TaskQueue)
		for step := range p.AllSteps() {
			if step.Pool != "" {
				activityQueues = append(activityQueues, protocol.PoolQueue(cfg.TaskQueue, step.Pool))
			}
			for _, action := range []*pipeline.Action{&step.Action, step.Undo} {
				if action != nil && action.ActivityTaskQueue() != "" {
					activityQueues = append(activityQueues, action.ActivityTaskQueue())
				}
			}
		}
	}
	return workflowQueues, activityQueues
}
