package stalls

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/sdk/converter"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
)

// minFailedAttempts is how many consecutive failures make a step a failing one.
const minFailedAttempts = 4

// minFailedTasks is how many consecutive failures of its workflow task make a run a stuck one. Fewer can be workers that were lost.
const minFailedTasks = 3

// Report is the stalled work of one config.
type Report struct {
	// UnpolledTaskQueues are the task queues, of the config or of a pending activity, that no worker has polled in the last few minutes.
	UnpolledTaskQueues []string `json:"unpolled_task_queues"`
	// UnpolledSteps are scheduled on such a task queue.
	UnpolledSteps []Step `json:"unpolled_steps"`
	// UnknownSteps were refused by the workers that received them.
	UnknownSteps []Step `json:"unknown_steps"`
	// BlockedSteps wait for an open circuit.
	BlockedSteps []Step `json:"open_circuits"`
	// FailingSteps keep failing because of their downstream or the results store.
	FailingSteps []Step `json:"-"`
	// RetryingSteps have failed at least once, and are in none of the lists above.
	RetryingSteps []Step `json:"retrying_steps"`
	// StuckWorkflows has the workflow types whose workflow task keeps failing. Their Name is that type.
	StuckWorkflows []Step `json:"stuck_workflows"`
	// ActiveJobCount counts the jobs with a run that waits for neither a timer, a signal, a singleton nor only its children.
	// RetryingJobCount counts those of them with an activity that has failed and is tried again.
	ActiveJobCount   int `json:"jobs_active"`
	RetryingJobCount int `json:"jobs_retrying"`
	// WaitingRunCount counts the runs that wait for a timer, a signal or a singleton.
	WaitingRunCount int `json:"runs_waiting"`
	// ExaminedRunCount is how many of the newest open runs were searched for all but the first.
	ExaminedRunCount int `json:"runs_examined"`

	// activeJobs and retryingJobs are sets of work IDs. A job has several runs if it has child workflows.
	activeJobs, retryingJobs map[string]bool
}

// Step is a step that is pending in one or more runs.
type Step struct {
	Name string `json:"step"`
	// Detail is the last failure in the run ExampleWorkID.
	Detail string `json:"detail,omitempty"`
	// TaskQueue is set for an unpolled step, and Circuit for a blocked one.
	TaskQueue string `json:"task_queue,omitempty"`
	*failure.Circuit
	RunCount      int    `json:"runs"`
	ExampleWorkID string `json:"example"`

	// key is equal for the activities that are reported as one step.
	key string
}

// Wait is a sentence about runs that are delayed. Key identifies the cause across reports.
type Wait struct{ Key, Text string }

// DescribeWaits describes the steps that wait for a worker or a downstream.
func (r *Report) DescribeWaits() (waits []Wait) {
	addWait := func(step Step, format string, args ...any) {
		waits = append(waits, Wait{step.key, fmt.Sprintf("%d of %d runs examined, such as %s, waiting for ", step.RunCount, r.ExaminedRunCount, step.ExampleWorkID) + fmt.Sprintf(format, args...)})
	}
	for _, step := range r.UnpolledSteps {
		addWait(step, "a worker to poll task queue %s for activity %s", step.TaskQueue, step.Name)
	}
	for _, step := range r.UnknownSteps {
		addWait(step, "a worker that knows the step: %s", step.Detail)
	}
	for _, step := range r.BlockedSteps {
		addWait(step, "%s at step %s; its circuit opened at %s, and its last response was: %s", step.Downstream, step.Name, step.OpenedAt.Format(time.RFC3339), step.LastResponse)
	}
	for _, workflow := range r.StuckWorkflows {
		addWait(workflow, "a worker that can run workflow %s, whose workflow task keeps failing; `sqsflow explain %s` shows why", workflow.Name, workflow.ExampleWorkID)
	}
	return waits
}

// addRun counts a run once for each of its stalled steps, however many items of that step are pending.
// isUnpolled is the set of task queues with no activity poller.
func (r *Report) addRun(run *workflowrun.Description, decoder workflowrun.Decoder, isUnpolled map[string]bool) {
	info, isCounted := run.GetWorkflowExecutionInfo(), map[string]bool{}
	workflowID := info.GetExecution().GetWorkflowId()
	workID := cmp.Or(info.GetRootExecution().GetWorkflowId(), workflowID)
	if run.GetPendingWorkflowTask().GetAttempt() > minFailedTasks {
		name, _ := protocol.ParseName(info.GetType().GetName())
		countStep(&r.StuckWorkflows, Step{Name: name, key: "stuck " + name}, workID)
	}
	isRetrying := false
	for _, activity := range run.GetPendingActivities() {
		serializationContext := converter.ActivitySerializationContext{
			Namespace: decoder.Namespace, WorkflowID: workflowID, WorkflowType: info.GetType().GetName(),
			ActivityType: activity.GetActivityType().GetName(), TaskQueue: readTaskQueue(activity),
		}
		stepErr := protocol.FindStepError(decoder.DecodeFailureIn(serializationContext, activity.GetLastFailure()))
		steps, step := r.classifyActivity(activity, stepErr, isUnpolled)
		if isRetried(activity, stepErr) {
			if isRetrying = true; steps == nil {
				name, _ := protocol.ParseName(activity.GetActivityType().GetName())
				steps, step = &r.RetryingSteps, Step{Name: name, Detail: decoder.DecodeMessage(serializationContext, activity.GetLastFailure()), key: "retrying " + name}
			}
		}
		if steps != nil && !isCounted[step.key] {
			isCounted[step.key] = true
			countStep(steps, step, workID)
		}
	}
	switch {
	case isRetrying:
		r.activeJobs[workID], r.retryingJobs[workID] = true, true
	case decoder.ReadProgress(run) == workflowrun.Waiting:
		r.WaitingRunCount++
	case info.GetStatus() == enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING && (len(run.GetPendingChildren()) == 0 || len(run.GetPendingActivities()) > 0):
		r.activeJobs[workID] = true
	}
	r.ActiveJobCount, r.RetryingJobCount = len(r.activeJobs), len(r.retryingJobs)
}

// isRetried reports whether an activity's last attempt failed, and did not only wait for a singleton or
// go to a worker without the step. stepErr is nil for a timeout, and for a user's own activity.
func isRetried(activity *workflowpb.PendingActivityInfo, stepErr *protocol.StepError) bool {
	return activity.GetLastFailure() != nil && (stepErr == nil || stepErr.Reason != workflowrun.ReasonLocked && stepErr.Reason != failure.ReasonUnknownStep)
}

// countStep counts one run of the job workID for step, which it adds to steps if that lacks it.
func countStep(steps *[]Step, step Step, workID string) {
	index := slices.IndexFunc(*steps, func(s Step) bool { return s.key == step.key })
	if index < 0 {
		index, step.ExampleWorkID = len(*steps), workID
		*steps = append(*steps, step)
	}
	listed := &(*steps)[index]
	listed.RunCount++
	if step.Circuit != nil && step.OpenedAt.Before(listed.OpenedAt) { // each worker has its own circuit
		listed.OpenedAt = step.OpenedAt
	}
}

// classifyActivity returns the list in which an activity belongs, or nil if it is not stalled. stepErr is its last failure.
func (r *Report) classifyActivity(activity *workflowpb.PendingActivityInfo, stepErr *protocol.StepError, isUnpolled map[string]bool) (*[]Step, Step) {
	name, _ := protocol.ParseName(activity.GetActivityType().GetName())
	// A started attempt may be on a worker that has the step, or whose circuit has closed.
	isScheduled := activity.GetState() == enumspb.PENDING_ACTIVITY_STATE_SCHEDULED
	switch taskQueue := readTaskQueue(activity); {
	case isScheduled && isUnpolled[taskQueue]:
		return &r.UnpolledSteps, Step{Name: name, TaskQueue: taskQueue, key: "unpolled " + name + " " + taskQueue}
	case stepErr == nil, stepErr.Reason == workflowrun.ReasonLocked:
	case stepErr.Reason == failure.ReasonUnknownStep:
		if isScheduled {
			return &r.UnknownSteps, Step{Name: name, Detail: stepErr.Detail, key: "unknown " + name + " " + stepErr.Detail}
		}
	case stepErr.Circuit != nil:
		if isScheduled {
			return &r.BlockedSteps, Step{Name: name, Circuit: stepErr.Circuit, key: "blocked " + name + " " + stepErr.Circuit.Downstream}
		}
	case activity.GetAttempt() > minFailedAttempts && stepErr.Classify() != failure.Throttled:
		return &r.FailingSteps, Step{Name: name, Detail: stepErr.Detail, key: "failing " + name}
	}
	return nil, Step{}
}

func readTaskQueue(activity *workflowpb.PendingActivityInfo) string {
	return activity.GetActivityOptions().GetTaskQueue().GetName()
}
