// Package workflowrun reads a run's memo and close event, and decides what a delivery
// does about the run. The bridge and the commands share it, so that they agree.
package workflowrun

import (
	"cmp"
	"errors"
	"strings"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	failurepb "go.temporal.io/api/failure/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/sdk/temporal"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/results"
)

// The reasons for runs that have no typed application error.
const (
	Failed     = "failed"
	Canceled   = "canceled"
	Terminated = "terminated"
	TimedOut   = "timed_out"
)

const (
	maxReasonBytes = 100
	maxDetailBytes = 2000
)

// CloseEvent is how a run closed.
type CloseEvent struct {
	Status enumspb.WorkflowExecutionStatus
	// Result is set for a completed run, and Cause for a failed one.
	Result *commonpb.Payloads
	Cause  *failurepb.Failure
	// Failure is nil for a run that completed, or chose to continue as a new one.
	Failure *failure.Error
	// Next is the ID of the run that continues or retries this one, if any.
	Next string
}

// IsTerminated reports whether a run with this status was ended without executing more workflow code, and so without its rollback.
func IsTerminated(status enumspb.WorkflowExecutionStatus) bool {
	return status == enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED || status == enumspb.WORKFLOW_EXECUTION_STATUS_TIMED_OUT
}

// ReadCloseEvent reads a run's last event. It reports false if that event does not close the run.
func (d Decoder) ReadCloseEvent(workID string, event *historypb.HistoryEvent) (CloseEvent, bool) {
	var closed CloseEvent
	switch a := event.GetAttributes().(type) {
	case *historypb.HistoryEvent_WorkflowExecutionCompletedEventAttributes:
		completed := a.WorkflowExecutionCompletedEventAttributes
		closed.Status, closed.Result, closed.Next = enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED, completed.GetResult(), completed.GetNewExecutionRunId()
	case *historypb.HistoryEvent_WorkflowExecutionFailedEventAttributes:
		failed := a.WorkflowExecutionFailedEventAttributes
		closed.Status, closed.Cause, closed.Next = enumspb.WORKFLOW_EXECUTION_STATUS_FAILED, failed.GetFailure(), failed.GetNewExecutionRunId()
		closed.Failure = d.summarizeFailure(workID, closed.Cause)
		// A superseded job's message is deleted, so neither a child's failure nor a user's own error may give that reason.
		if closed.Failure.Reason == results.ReasonSuperseded && d.decodeStepError(workID, closed.Cause) == nil {
			closed.Failure.Reason = Failed
		}
	case *historypb.HistoryEvent_WorkflowExecutionTimedOutEventAttributes:
		closed.Status, closed.Next = enumspb.WORKFLOW_EXECUTION_STATUS_TIMED_OUT, a.WorkflowExecutionTimedOutEventAttributes.GetNewExecutionRunId()
		// Systemic, because every job times out when no worker polls or a downstream is down.
		closed.Failure = &failure.Error{Reason: TimedOut, Detail: "the workflow timed out", Systemic: true}
	case *historypb.HistoryEvent_WorkflowExecutionCanceledEventAttributes:
		closed.Status = enumspb.WORKFLOW_EXECUTION_STATUS_CANCELED
		closed.Failure = &failure.Error{Reason: Canceled, Detail: "the workflow was canceled"}
	case *historypb.HistoryEvent_WorkflowExecutionTerminatedEventAttributes:
		closed.Status = enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED
		reason := cmp.Or(a.WorkflowExecutionTerminatedEventAttributes.GetReason(), "no reason given")
		closed.Failure = &failure.Error{Reason: Terminated, Detail: "the workflow was terminated: " + reason}
	case *historypb.HistoryEvent_WorkflowExecutionContinuedAsNewEventAttributes:
		continued := a.WorkflowExecutionContinuedAsNewEventAttributes
		closed.Status, closed.Next = enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, continued.GetNewExecutionRunId()
		// Under the close-event filter, the server may return a retried run's failure in this form.
		if cause := continued.GetFailure(); cause != nil { //nolint:staticcheck // the server still sets it
			closed.Failure = d.summarizeFailure(workID, cause)
		}
	default:
		return CloseEvent{}, false
	}
	return closed, true
}

// summarizeFailure reads a chain of causes, outermost first.
func (d Decoder) summarizeFailure(workID string, cause *failurepb.Failure) *failure.Error {
	var (
		f        failure.Error
		messages []string
	)
	for ; cause != nil; cause = cause.GetCause() {
		if activity := cause.GetActivityFailureInfo(); activity != nil {
			f.Step = cmp.Or(f.Step, activity.GetActivityType().GetName())
			state := activity.GetRetryState()
			f.Systemic = state == enumspb.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED || state == enumspb.RETRY_STATE_TIMEOUT
			continue
		}
		// The Go SDK gives an error from fmt.Errorf the type wrapError.
		if kind := cause.GetApplicationFailureInfo().GetType(); kind != "wrapError" {
			f.Reason = cmp.Or(f.Reason, truncate.Text(kind, maxReasonBytes))
		}
		if stepErr := d.decodeStepError(workID, cause); stepErr != nil && f.Step == "" {
			f.Step, f.Systemic = stepErr.Step, stepErr.Systemic
		}
		if message := d.DecodeMessage(d.newWorkflowContext(workID), cause); len(messages) == 0 || !strings.Contains(messages[len(messages)-1], message) {
			messages = append(messages, message)
		}
	}
	f.Reason = cmp.Or(f.Reason, Failed)
	f.Detail = truncate.Text(strings.Join(messages, ": "), maxDetailBytes)
	return &f
}

// decodeStepError returns the detail that sqsflow's own errors have, or nil for any other failure.
func (d Decoder) decodeStepError(workID string, cause *failurepb.Failure) (detail *failure.Error) {
	info := cause.GetApplicationFailureInfo()
	if info.GetDetails() == nil {
		return nil
	}
	app, ok := errors.AsType[*temporal.ApplicationError](d.DecodeFailure(workID, cause))
	if !ok || app.Details(&detail) != nil || detail == nil || detail.Reason != info.GetType() {
		return nil
	}
	return detail
}
