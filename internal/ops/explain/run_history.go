package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/converter"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/results"
)

// runHistory is the state of one run, built from its events.
type runHistory struct {
	jobs.Run
	decoder      workflowrun.Decoder
	pipelineName string
	// hasPlan is set for a pipeline with steps, and hasSteps once any workflow has scheduled a step as a regular activity.
	hasPlan, hasSteps bool
	// receive is the delivery that started the run, if its input or its memo has it.
	receive     *results.Receive
	failure     *results.Failure
	outputBytes int
	deadline    time.Time
	lostTasks   []time.Time
	hasChildren bool
	// failedTask is the latest workflow task if that failed, and otherwise nil.
	failedTask *StuckTask
	// poll is set if the run repeats a step. pollWorkflowIDs has its children that do.
	poll            *Poll
	pollWorkflowIDs []string
	// activities is keyed by activity ID.
	activities map[string]scheduledActivity
	// openActivities has the unclosed plain activities, by the ID of the scheduling event.
	openActivities map[int64]scheduledActivity
	// attempts has the last attempt of each plain activity. A history retains no other.
	attempts []Attempt
}

type scheduledActivity struct {
	// attempt is zero if the activity calls no downstream.
	attempt              Attempt
	serializationContext converter.ActivitySerializationContext
}

// isUserWorkflow reports whether the run's workflow type is not one of sqsflow's.
func (h *runHistory) isUserWorkflow() bool {
	name, _ := protocol.ParseName(h.Type)
	return !h.hasPlan && name != protocol.EachWorkflow && name != protocol.PollWorkflow && name != protocol.RepeatWorkflow
}

func (r historyReader) readHistory(ctx context.Context, workflowID, runID string) (*runHistory, error) {
	h := &runHistory{
		WorkID: workflowID, RunID: runID, State: jobs.Running, decoder: r.Decoder,
		activities: map[string]scheduledActivity{}, openActivities: map[int64]scheduledActivity{},
	}
	for events := r.Temporal.GetWorkflowHistory(ctx, workflowID, runID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext(); {
		event, err := events.Next()
		if err == nil {
			err = h.applyEvent(event)
		}
		if r.CheckLocation(h.Run) != nil {
			return h, nil // Another deployment's payloads may need another codec.
		}
		if err != nil {
			return nil, fmt.Errorf("read the history of %s: %w", workflowID, err)
		}
	}
	h.pipelineName = r.FindPipelineName(h.Run)
	return h, nil
}

func (h *runHistory) applyEvent(event *historypb.HistoryEvent) error {
	at := event.GetEventTime().AsTime()
	if closed, ok := h.decoder.ReadCloseEvent(h.WorkID, event); ok {
		return h.closeRun(closed, at)
	}
	if h.poll != nil {
		h.poll.applyEvent(event)
	}
	switch event.GetEventType() {
	case enumspb.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
		return h.startRun(event.GetWorkflowExecutionStartedEventAttributes(), at)
	case enumspb.EVENT_TYPE_WORKFLOW_TASK_FAILED:
		failed := event.GetWorkflowTaskFailedEventAttributes()
		message := h.decoder.DecodeMessage(converter.WorkflowSerializationContext{Namespace: h.decoder.Namespace, WorkflowID: h.WorkID}, failed.GetFailure())
		h.lostTasks, h.failedTask = append(h.lostTasks, at), &StuckTask{WorkflowID: h.WorkID, Since: at, Detail: cmp.Or(message, failed.GetCause().String())}
		if failed.GetCause() == enumspb.WORKFLOW_TASK_FAILED_CAUSE_RESET_WORKFLOW {
			h.attempts = nil // The preceding events are copies from the run that was reset.
		}
	case enumspb.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT:
		if event.GetWorkflowTaskTimedOutEventAttributes().GetTimeoutType() == enumspb.TIMEOUT_TYPE_START_TO_CLOSE {
			h.lostTasks, h.failedTask = append(h.lostTasks, at), &StuckTask{WorkflowID: h.WorkID, Since: at, Detail: "it timed out, as when its worker stops or blocks"}
		}
	case enumspb.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
		h.failedTask = nil
	case enumspb.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
		child := event.GetChildWorkflowExecutionStartedEventAttributes()
		if h.hasChildren = true; isPollWorkflow(child.GetWorkflowType().GetName()) {
			h.pollWorkflowIDs = append(h.pollWorkflowIDs, child.GetWorkflowExecution().GetWorkflowId())
		}
	case enumspb.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
		h.scheduleActivity(event.GetEventId(), event.GetActivityTaskScheduledEventAttributes())
	case enumspb.EVENT_TYPE_ACTIVITY_TASK_STARTED:
		started := event.GetActivityTaskStartedEventAttributes()
		if activity, ok := h.openActivities[started.GetScheduledEventId()]; ok {
			activity.attempt = h.startAttempt(activity.attempt, started.GetAttempt(), started.GetIdentity(), at)
			h.openActivities[started.GetScheduledEventId()] = activity
		}
	case enumspb.EVENT_TYPE_ACTIVITY_TASK_COMPLETED:
		h.endAttempt(event.GetActivityTaskCompletedEventAttributes().GetScheduledEventId(), at, Accepted, nil)
	case enumspb.EVENT_TYPE_ACTIVITY_TASK_FAILED:
		failed := event.GetActivityTaskFailedEventAttributes()
		h.endAttempt(failed.GetScheduledEventId(), at, Failed, failed.GetFailure())
	case enumspb.EVENT_TYPE_ACTIVITY_TASK_CANCELED:
		h.endAttempt(event.GetActivityTaskCanceledEventAttributes().GetScheduledEventId(), at, Failed, &failurepb.Failure{Message: "it was canceled"})
	case enumspb.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT:
		timedOut := event.GetActivityTaskTimedOutEventAttributes()
		h.endAttempt(timedOut.GetScheduledEventId(), at, Abandoned, timedOut.GetFailure())
	}
	return nil
}

func (h *runHistory) startRun(started *historypb.WorkflowExecutionStartedEventAttributes, at time.Time) (err error) {
	h.StartedAt, h.Type, h.TaskQueue = at, started.GetWorkflowType().GetName(), started.GetTaskQueue().GetName()
	if h.Origin, err = h.decoder.ReadOrigin(h.WorkID, started.GetMemo()); err != nil {
		return err
	}
	// An input that cannot be decoded must not be mistaken for that of a user's workflow.
	input, err := h.decoder.DecodeOutput(h.WorkID, started.GetInput())
	if err != nil {
		return err
	}
	if in := (protocol.ChildInput{}); isPollWorkflow(h.Type) && json.Unmarshal(input, &in) == nil && in.Step.Poll != nil {
		h.poll = newPoll(h.WorkID, in)
	}
	var start protocol.Start
	if h.hasPlan = json.Unmarshal(input, &start) == nil && start.Job.WorkID == h.WorkID && len(start.Plan.Steps) > 0; !h.hasPlan {
		start, err = h.decoder.ReadMemoEntry[protocol.Start](h.WorkID, started.GetMemo(), protocol.StartMemoKey)
	}
	h.receive, h.deadline = start.Receive, start.Deadline
	return err
}

func (h *runHistory) closeRun(closed workflowrun.CloseEvent, at time.Time) error {
	h.State, h.ClosedAt = jobs.ToState(closed.Status), at
	if closed.Status == enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
		h.State = Continued
	}
	if h.poll != nil {
		h.poll.State, h.poll.ClosedAt, h.poll.NextAt = h.State, at, time.Time{}
	}
	// The run did not wait for these activities, and its history does not show whether they started.
	for _, activity := range h.openActivities {
		attempt := activity.attempt
		attempt.ID, attempt.Status, attempt.MissedAt = h.RunID+"/"+attempt.ID, Lost, at
		h.attempts = append(h.attempts, attempt)
	}
	if closed.Failure != nil {
		h.failure = &results.Failure{Reason: closed.Failure.Reason, Detail: closed.Failure.Detail}
	}
	output, err := h.decoder.DecodeOutput(h.WorkID, closed.Result)
	h.outputBytes = len(output)
	return err
}

func (h *runHistory) scheduleActivity(eventID int64, scheduled *historypb.ActivityTaskScheduledEventAttributes) {
	record := results.Attempt{ID: scheduled.GetActivityId()}
	activity := scheduledActivity{serializationContext: converter.ActivitySerializationContext{
		Namespace: h.decoder.Namespace, WorkflowID: h.WorkID, WorkflowType: h.Type,
		ActivityType: scheduled.GetActivityType().GetName(), TaskQueue: scheduled.GetTaskQueue().GetName(),
	}}
	data := converter.WithDataConverterSerializationContext(cmp.Or(h.decoder.DataConverter, converter.GetDefaultDataConverter()), activity.serializationContext)
	var call protocol.Call
	// A step's call is its activity's last argument.
	arguments := scheduled.GetInput().GetPayloads()
	if len(arguments) > 0 && data.FromPayload(arguments[len(arguments)-1], &call) == nil && call.Path.Step != "" && call.Path.WorkID != "" {
		if h.hasSteps = true; call.Phase == protocol.PhaseRun && call.Policy.Wait == "" || call.Phase == protocol.PhaseUndo {
			activity.attempt = newAttempt(call.Path, record, call.Run, Running)
			activity.attempt.Undo = call.Phase == protocol.PhaseUndo
		}
	} else if h.isUserWorkflow() && !strings.HasPrefix(scheduled.GetActivityType().GetName(), "sqsflow.") {
		// Activities of one type may run concurrently, so the name includes the activity ID.
		activity.attempt = Attempt{Attempt: record, Step: fmt.Sprintf("%s (%s)", scheduled.GetActivityType().GetName(), record.ID), Run: h.RunID, isPlainActivity: true}
		h.openActivities[eventID] = activity
	}
	h.activities[record.ID] = activity
}

// startAttempt returns an attempt of the scheduled activity a, with the ID that the step runner gives it.
func (h *runHistory) startAttempt(a Attempt, number int32, worker string, start time.Time) Attempt {
	worker, _, _ = strings.Cut(worker, " results=") // The identity of sqsflow's workers ends in their results location.
	a.ID, a.Worker, a.Start, a.Status = fmt.Sprintf("%s/%s/%d", h.RunID, a.ID, number), worker, start, Running
	if a.isPlainActivity { // The step runner numbers attempts itself.
		a.Number = int(number)
	}
	return a
}

func (h *runHistory) endAttempt(scheduledEventID int64, at time.Time, status AttemptStatus, cause *failurepb.Failure) {
	activity := h.openActivities[scheduledEventID]
	delete(h.openActivities, scheduledEventID)
	if attempt := activity.attempt; !attempt.Start.IsZero() {
		attempt.End, attempt.Status, attempt.Detail = at, status, h.decoder.DecodeMessage(activity.serializationContext, cause)
		h.attempts = append(h.attempts, attempt)
	}
}
