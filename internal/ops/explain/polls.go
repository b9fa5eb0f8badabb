package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	historypb "go.temporal.io/api/history/v1"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// maxPolls bounds the histories of closed polls that are read for one job.
const maxPolls = 20

// Poll is a step whose first call was pending, and which a child workflow therefore repeats.
type Poll struct {
	Step  string     `json:"step"`
	State jobs.State `json:"state"`
	// CallCount includes the first call.
	CallCount int `json:"calls"`
	// Until is the end of `for`. NextAt is the time of the next call, if the poll is between two.
	Since    time.Time `json:"since"`
	Until    time.Time `json:"until"`
	NextAt   time.Time `json:"next_at,omitzero"`
	ClosedAt time.Time `json:"closed_at,omitzero"`

	workflowID string
	// isRetrying is set after a local attempt has failed, whose timer is not a poll's.
	isRetrying bool
}

func isPollWorkflow(workflowType string) bool {
	name, _ := protocol.ParseName(workflowType)
	return name == protocol.PollWorkflow
}

func newPoll(workflowID string, in protocol.ChildInput) *Poll {
	return &Poll{
		Step: in.Call.Path.Name(), State: jobs.Running, CallCount: in.Call.PollIteration + 1,
		Since: in.Until.Add(-in.Step.Poll.For), Until: in.Until, workflowID: workflowID,
	}
}

// applyEvent counts the timers that precede calls, since the input of a local call is not in history.
func (p *Poll) applyEvent(event *historypb.HistoryEvent) {
	switch {
	case event.GetMarkerRecordedEventAttributes() != nil:
		p.isRetrying = event.GetMarkerRecordedEventAttributes().GetFailure() != nil
	case event.GetActivityTaskScheduledEventAttributes() != nil:
		p.isRetrying = false
	case event.GetTimerStartedEventAttributes() != nil && !p.isRetrying:
		p.NextAt = event.GetEventTime().AsTime().Add(event.GetTimerStartedEventAttributes().GetStartToFireTimeout().AsDuration())
	case event.GetTimerFiredEventAttributes() != nil && !p.isRetrying:
		p.CallCount, p.NextAt = p.CallCount+1, time.Time{}
	}
}

func (p Poll) describe() string {
	text := fmt.Sprintf("%s: %s since %s", p.Step, formatCount(p.CallCount, "call"), formatTimestamp(p.Since))
	switch {
	case p.State != jobs.Running:
		return fmt.Sprintf("%s, %s after %s", text, p.State, formatDuration(p.ClosedAt.Sub(p.Since)))
	case !p.NextAt.IsZero():
		text += ", the next at " + formatTimestamp(p.NextAt)
	}
	return text + "; still pending, and times out at " + formatTimestamp(p.Until)
}

// addClosedPolls adds the newest polls of the job's own runs. Those of open runs have been added already.
func (r historyReader) addClosedPolls(ctx context.Context, histories *workflowHistories) error {
	var workflowIDs []string
	for _, h := range histories.runs {
		workflowIDs = append(workflowIDs, h.pollWorkflowIDs...)
	}
	for _, id := range workflowIDs[max(len(workflowIDs)-maxPolls, 0):] {
		if slices.ContainsFunc(histories.polls, func(p Poll) bool { return p.workflowID == id }) {
			continue
		}
		child, err := r.readChildHistory(ctx, id)
		if err == nil && child.poll != nil {
			histories.polls = append(histories.polls, *child.poll)
		} else if err != nil && !errors.Is(err, jobs.ErrNotFound) {
			return err
		}
	}
	slices.SortStableFunc(histories.polls, func(a, b Poll) int { return a.Since.Compare(b.Since) })
	return nil
}
