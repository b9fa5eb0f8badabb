package deletion

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/api/workflowservice/v1"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/retry"
	"github.com/sqsflow/sqsflow/internal/visibility"
)

// valuesPerQuery keeps a visibility query small, and their number within a namespace's 10 a second.
const valuesPerQuery = 200

// deletionPolling is how long Temporal may take to delete a run. By default, one that has just closed takes up to a minute.
var deletionPolling = retry.Policy{Initial: 100 * time.Millisecond, Max: 2 * time.Second, MaxElapsed: 5 * time.Minute}

// listRuns yields the runs whose field has one of values.
func (d Deleter) listRuns(ctx context.Context, field string, values []string) iter.Seq2[jobs.Run, error] {
	return func(yield func(jobs.Run, error) bool) {
		for chunk := range slices.Chunk(values, valuesPerQuery) {
			quoted := make([]string, len(chunk))
			for i, value := range chunk {
				quoted[i] = visibility.Quote(value)
			}
			for run, err := range jobs.ListRuns(ctx, d.Jobs.Temporal, field+" IN ("+strings.Join(quoted, ", ")+")") {
				if !yield(run, err) {
					return
				}
			}
		}
	}
}

// findRuns sets each job's runs: its own, except those of another deployment, and their descendants.
func (d Deleter) findRuns(ctx context.Context, accepted []*Job) error {
	byWorkID, parents := map[string]*Job{}, map[string]*Job{}
	for _, job := range accepted {
		// The latest run may not be listed yet.
		if byWorkID[job.WorkID] = job; job.latest.RunID != "" {
			job.runs, parents[job.latest.RunID] = []jobs.Run{job.latest}, job
		}
	}
	for run, err := range d.listRuns(ctx, "WorkflowId", slices.Collect(maps.Keys(byWorkID))) {
		if err == nil {
			run.Origin, err = d.Jobs.Decoder.ReadOrigin(run.WorkID, run.Memo)
		}
		if err != nil {
			return err
		}
		job := byWorkID[run.WorkID]
		if job == nil || run.RunID == job.latest.RunID || d.Jobs.CheckLocation(run) != nil {
			continue
		}
		// Temporal would terminate a run that has started since the job was inspected.
		if run.ClosedAt.IsZero() && run.StartedAt.After(job.latest.StartedAt) {
			job.Refusal = job.WorkID + " has started again"
		}
		job.runs, parents[run.RunID] = append(job.runs, run), job
	}
	for len(parents) > 0 {
		children := map[string]*Job{}
		for run, err := range d.listRuns(ctx, "ParentRunId", slices.Collect(maps.Keys(parents))) {
			if err != nil {
				return err
			}
			if job := parents[run.Parent.GetRunId()]; job != nil {
				run.Memo = nil
				job.runs, children[run.RunID] = append(job.runs, run), job
			}
		}
		parents = children
	}
	return nil
}

// inspectChildren refuses a job whose child workflow is open or has a pending undo. A child that
// is not one of the engine's own may be a job itself, so it is added to job.childIDs.
func (d Deleter) inspectChildren(ctx context.Context, job *Job) error {
	seen := map[string]bool{job.WorkID: true}
	for _, run := range job.runs {
		isEngineChild := strings.HasPrefix(run.Type, "sqsflow.")
		if seen[run.WorkID] || isEngineChild && !run.ClosedAt.IsZero() {
			continue
		}
		seen[run.WorkID] = true
		latest, err := d.Jobs.DescribeClosedRun(ctx, run.WorkID)
		if errors.Is(err, jobs.ErrRunning) {
			job.Refusal = fmt.Sprintf("a child workflow of %s: %v", job.WorkID, err)
			return nil
		}
		if err != nil {
			return err
		}
		// Another parent may have reused the child's ID, and its objects.
		if isEngineChild || !slices.ContainsFunc(job.runs, func(r jobs.Run) bool { return r.RunID == latest.RunID }) {
			continue
		}
		state, err := d.loadJobState(ctx, run.WorkID)
		if err != nil {
			return err
		}
		if refusal := checkUndos(state, latest); refusal != nil {
			job.Refusal = fmt.Sprintf("a child workflow of %s: %v", job.WorkID, refusal)
			return nil
		}
		job.childIDs = append(job.childIDs, run.WorkID)
	}
	return nil
}

// deleteRuns asks Temporal to delete a job's runs: children before their parents, and the latest run last.
func (d Deleter) deleteRuns(ctx context.Context, job *Job) error {
	if job.RunCount = len(job.runs); d.DryRun {
		return nil
	}
	for _, run := range slices.Backward(job.runs) {
		_, err := d.Jobs.Temporal.WorkflowService().DeleteWorkflowExecution(ctx, &workflowservice.DeleteWorkflowExecutionRequest{
			Namespace: d.Jobs.Decoder.Namespace, WorkflowExecution: &commonpb.WorkflowExecution{WorkflowId: run.WorkID, RunId: run.RunID},
		})
		if _, isDeleted := errors.AsType[*serviceerror.NotFound](err); err != nil && !isDeleted {
			return fmt.Errorf("delete run %s of %s: %w", run.RunID, run.WorkID, err)
		}
	}
	return nil
}

var errRunRemains = errors.New("Temporal has accepted the deletion, but has not finished it; run the command again to check") //nolint:staticcheck // a proper noun

// waitUntilRunsAreDeleted returns once no run can be listed or described. Temporal deletes in the background.
func (d Deleter) waitUntilRunsAreDeleted(ctx context.Context, accepted []*Job) error {
	var (
		runs   []jobs.Run
		runIDs []string
	)
	for _, job := range accepted {
		for _, run := range job.runs {
			runs, runIDs = append(runs, run), append(runIDs, run.RunID)
		}
	}
	note := time.AfterFunc(settleDelay, func() { d.PrintNote("waiting for Temporal to delete the runs, which can take a minute or two") })
	defer note.Stop()
	for chunk := range slices.Chunk(runIDs, valuesPerQuery) {
		err := deletionPolling.Do(ctx, func() error {
			for _, err := range d.listRuns(ctx, "RunId", chunk) {
				if err != nil {
					return retry.Stop(err)
				}
				return errRunRemains
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return jobs.ForEach(ctx, runs, func(ctx context.Context, run jobs.Run) error {
		return deletionPolling.Do(ctx, func() error {
			_, err := d.Jobs.Temporal.DescribeWorkflowExecution(ctx, run.WorkID, run.RunID)
			if _, isDeleted := errors.AsType[*serviceerror.NotFound](err); isDeleted {
				return nil
			}
			if err != nil {
				return retry.Stop(fmt.Errorf("describe run %s of %s: %w", run.RunID, run.WorkID, err))
			}
			return errRunRemains
		})
	})
}
