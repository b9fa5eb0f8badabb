package explain

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/internal/visibility"
)

const (
	// maxRuns bounds the histories that are read for one job.
	maxRuns                   = 100
	maxConcurrentHistoryReads = 4
	maxTaskDetailBytes        = 2000
	// temporalTimeout bounds all requests to Temporal together, so that a slow server does not block the report.
	temporalTimeout = time.Minute
)

// workflowHistories is what Temporal has about a job.
type workflowHistories struct {
	// runs is in chronological order.
	runs []*runHistory
	// isTruncated is set if the job has more than maxRuns runs.
	isTruncated bool
	// locationErr is set if runs omits one that belongs to another deployment.
	locationErr error
	running     []Attempt
	pending     []PendingActivity
	polls       []Poll
	stuckTasks  []StuckTask
}

// latest returns the newest run, or nil.
func (w *workflowHistories) latest() *runHistory {
	if len(w.runs) == 0 {
		return nil
	}
	return w.runs[len(w.runs)-1]
}

// historyReader reads one job from Temporal.
type historyReader struct {
	*jobs.Client
	redactor action.Redactor
}

func (r historyReader) readHistories(ctx context.Context, workID string) (*workflowHistories, error) {
	ctx, cancel := context.WithTimeout(ctx, temporalTimeout)
	defer cancel()
	runIDs, err := r.listRunIDs(ctx, workID)
	if err != nil {
		return nil, err
	}
	runs := make([]*runHistory, min(len(runIDs), maxRuns))
	group, readCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentHistoryReads)
	for i := range runs {
		group.Go(func() (err error) {
			runs[i], err = r.readHistory(readCtx, workID, runIDs[i])
			if _, deleted := errors.AsType[*serviceerror.NotFound](err); deleted {
				return nil // Visibility is eventually consistent.
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	histories := &workflowHistories{isTruncated: len(runIDs) > maxRuns}
	for _, h := range slices.DeleteFunc(runs, func(h *runHistory) bool { return h == nil }) {
		if err := r.CheckLocation(h.Run); err != nil {
			histories.locationErr = err
		} else {
			histories.runs = append(histories.runs, h)
		}
	}
	slices.SortFunc(histories.runs, func(a, b *runHistory) int { return a.StartedAt.Compare(b.StartedAt) })
	if latest := histories.latest(); latest != nil && latest.State == jobs.Running {
		if err := r.addOpenActivities(ctx, histories, latest); err != nil {
			return nil, err
		}
	}
	return histories, r.addClosedPolls(ctx, histories)
}

// listRunIDs returns up to maxRuns+1 IDs. It describes the latest run, which visibility may not have yet.
func (r historyReader) listRunIDs(ctx context.Context, workID string) (runIDs []string, err error) {
	latest, err := r.DescribeLatestRun(ctx, workID)
	if err == nil {
		runIDs = append(runIDs, latest.RunID)
	} else if !errors.Is(err, jobs.ErrNotFound) {
		return nil, err
	}
	for run, err := range jobs.ListRuns(ctx, r.Temporal, "WorkflowId = "+visibility.Quote(workID)) {
		if err != nil || len(runIDs) > maxRuns {
			return runIDs, err
		}
		if run.RunID != latest.RunID {
			runIDs = append(runIDs, run.RunID)
		}
	}
	return runIDs, nil
}

// addOpenActivities adds the open activities and any failing workflow task of h, and of the child workflows that run its items and polls.
func (r historyReader) addOpenActivities(ctx context.Context, histories *workflowHistories, h *runHistory) error {
	described, err := r.Temporal.DescribeWorkflowExecution(ctx, h.WorkID, h.RunID)
	if err != nil {
		return err
	}
	for _, activity := range described.GetPendingActivities() {
		histories.addOpenActivity(h, activity)
	}
	if h.poll != nil {
		histories.polls = append(histories.polls, *h.poll)
	}
	if attempt := described.GetPendingWorkflowTask().GetAttempt(); attempt > 1 && h.failedTask != nil {
		h.failedTask.FailureCount, h.failedTask.Detail = int(attempt-1), truncate.Text(r.redactor.Text(h.failedTask.Detail), maxTaskDetailBytes)
		histories.stuckTasks = append(histories.stuckTasks, *h.failedTask)
	}
	if h.isUserWorkflow() {
		return nil
	}
	for _, child := range described.GetPendingChildren() {
		childHistory, err := r.readChildHistory(ctx, child.GetWorkflowId())
		if err == nil {
			err = r.addOpenActivities(ctx, histories, childHistory)
		}
		if err != nil && !errors.Is(err, jobs.ErrNotFound) { // The child may not have started yet.
			return err
		}
	}
	return nil
}

func (r historyReader) readChildHistory(ctx context.Context, workflowID string) (*runHistory, error) {
	run, err := r.DescribeLatestRun(ctx, workflowID)
	if err != nil {
		return nil, err
	}
	return r.readHistory(ctx, workflowID, run.RunID)
}

func (w *workflowHistories) addOpenActivity(h *runHistory, info *workflowpb.PendingActivityInfo) {
	activity := h.activities[info.GetActivityId()]
	if state := info.GetState(); state == enumspb.PENDING_ACTIVITY_STATE_STARTED || state == enumspb.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED {
		if activity.attempt.Step != "" {
			w.running = append(w.running, h.startAttempt(activity.attempt, info.GetAttempt(), info.GetLastWorkerIdentity(), info.GetLastStartedTime().AsTime()))
		}
		return
	}
	activityType, _ := protocol.ParseName(info.GetActivityType().GetName())
	pending := PendingActivity{Name: cmp.Or(activity.attempt.actionName(), activityType), LastFailure: h.decoder.DecodeMessage(activity.serializationContext, info.GetLastFailure())}
	if stepErr := protocol.FindStepError(h.decoder.DecodeFailureIn(activity.serializationContext, info.GetLastFailure())); stepErr != nil {
		pending.Circuit = stepErr.Circuit
	}
	if next := info.GetNextAttemptScheduleTime(); next != nil {
		pending.NextAt = next.AsTime()
	}
	w.pending = append(w.pending, pending)
}
