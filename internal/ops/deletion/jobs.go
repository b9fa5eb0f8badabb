// Package deletion erases closed jobs from the dead-letter queues, the results store and Temporal.
//
// Whatever leads to other data is deleted after that data, so a deletion that was interrupted can be
// repeated: a job's objects name its cache entries and its lock, and its runs have its labels and its children.
package deletion

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/dlq"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/pipeline"
)

// settleDelay is how long after a run has closed its bridge settles its message, and Temporal lists its children.
const settleDelay = 3 * time.Second

// Deleter deletes the jobs of one deployment.
type Deleter struct {
	Config *pipeline.Config
	Jobs   *jobs.Client
	// Store is nil if the config has no results location.
	Store *recordstore.Store
	S3    *s3.Client
	SQS   *sqs.Client
	// DryRun counts what would be deleted.
	DryRun bool
	// RequiresFullScan keeps the jobs if a dead-letter queue was scanned only in part, so that their labels still select them.
	RequiresFullScan bool
	// PrintNote receives notes for the user, and Progress is called for each job. Both are called concurrently.
	PrintNote func(string)
	Progress  func(jobCount int)
}

// Report is the result of a deletion.
type Report struct {
	Jobs            []*Job         `json:"jobs"`
	DeadLetterCount int            `json:"dead_letters"`
	Coverage        []dlq.Coverage `json:"coverage"`
}

// Job is what was deleted of one job.
type Job struct {
	WorkID string `json:"work_id"`
	// ObjectCount counts each version of an object. RunCount includes child workflows.
	ObjectCount int `json:"objects"`
	RunCount    int `json:"runs"`
	// Refusal is why the job was kept, if it was.
	Refusal string `json:"refusal,omitempty"`

	// latest is zero if Temporal has no run of the job.
	latest jobs.Run
	// runs has each parent before its children.
	runs []jobs.Run
	// childIDs are its child workflows that may have objects of their own.
	childIDs []string
}

// Delete erases the jobs that are closed and have no pending undo. The report is valid after an error too.
func (d Deleter) Delete(ctx context.Context, workIDs []string) (report Report, err error) {
	report.Jobs, report.Coverage = []*Job{}, []dlq.Coverage{}
	for _, workID := range workIDs {
		report.Jobs = append(report.Jobs, &Job{WorkID: workID})
	}
	listAccepted := func() []*Job {
		return slices.DeleteFunc(slices.Clone(report.Jobs), func(job *Job) bool { return job.Refusal != "" })
	}
	if err := jobs.ForEach(ctx, report.Jobs, d.inspectJob); err != nil {
		return report, err
	}
	if err := d.waitUntilSettled(ctx, listAccepted()); err != nil {
		return report, err
	}
	if err := d.findRuns(ctx, listAccepted()); err != nil {
		return report, err
	}
	if err := jobs.ForEach(ctx, listAccepted(), d.inspectChildren); err != nil || len(listAccepted()) == 0 {
		return report, err
	}
	remainder, err := d.deleteDeadLetters(ctx, listAccepted(), &report)
	if err != nil {
		return report, err
	}
	if remainder != nil && d.RequiresFullScan && !d.DryRun {
		return report, fmt.Errorf("%w\nthe jobs' objects and runs were kept, so that the same flags select them again; `sqsflow delete ID` deletes those regardless", remainder)
	}
	if err := jobs.ForEach(ctx, listAccepted(), d.deleteJob); err != nil || d.DryRun {
		return report, errors.Join(err, remainder)
	}
	return report, errors.Join(d.waitUntilRunsAreDeleted(ctx, listAccepted()), remainder)
}

// inspectJob sets job.latest, or job.Refusal.
func (d Deleter) inspectJob(ctx context.Context, job *Job) (err error) {
	job.latest, err = d.Jobs.DescribeClosedRun(ctx, job.WorkID)
	if err != nil && job.latest.RunID != "" { // it is running, or is not this deployment's
		job.Refusal = err.Error()
		return nil
	}
	if err != nil {
		return err
	}
	state, err := d.loadJobState(ctx, job.WorkID)
	if err != nil {
		return err
	}
	refusal := checkUndos(state, job.latest)
	// A workflow that a client started is known by its objects alone.
	if job.latest.RunID != "" && !state.HasResult && len(state.Records) == 0 {
		refusal = d.Jobs.CheckOwnership(job.latest)
	}
	if refusal != nil {
		job.Refusal = refusal.Error()
	}
	return nil
}

func (d Deleter) loadJobState(ctx context.Context, workID string) (*jobstate.JobState, error) {
	if d.Store == nil {
		return jobstate.NewJobState(workID), nil
	}
	return d.Store.LoadJobState(ctx, workID)
}

// checkUndos returns an error if a job has a pending undo. latest may be zero.
func checkUndos(state *jobstate.JobState, latest jobs.Run) error {
	undos := state.ListUndosDue(latest.NewRunRequest())
	if len(undos) == 0 {
		return nil
	}
	return fmt.Errorf("%[1]s has a pending undo of step %[2]s; redrive it, or reverse the effect yourself and run `sqsflow resolve %[1]s %[2]s --undone`", state.WorkID, undos[0].Path.Name())
}

// waitUntilSettled waits until no bridge and no attempt can still write for the jobs.
func (d Deleter) waitUntilSettled(ctx context.Context, accepted []*Job) error {
	var delay time.Duration
	for _, job := range accepted {
		required := settleDelay
		if job.latest.NewRunRequest().AfterTerminate {
			required = protocol.DefaultHeartbeat
			if p := d.Jobs.FindPipeline(job.latest); p != nil && p.Workflow == nil {
				required = max(d.Config.Plan(p).TerminationDelay(), settleDelay)
			}
		}
		// Temporal's clock may be ahead.
		delay = max(delay, min(required, time.Until(job.latest.ClosedAt.Add(required))))
	}
	if d.DryRun {
		return nil
	}
	if delay > settleDelay {
		d.PrintNote(fmt.Sprintf("waiting %s for the attempts of a terminated run to stop", delay.Round(time.Second)))
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
		return nil
	}
}

func (d Deleter) deleteJob(ctx context.Context, job *Job) error {
	defer d.Progress(1)
	current, err := d.Jobs.DescribeLatestRun(ctx, job.WorkID)
	if err == nil && current.RunID != job.latest.RunID {
		job.Refusal = job.WorkID + " has started again"
		return nil
	}
	if err != nil && !errors.Is(err, jobs.ErrNotFound) {
		return err
	}
	for _, childID := range job.childIDs {
		if err := d.deleteObjects(ctx, job, childID); err != nil {
			return err
		}
	}
	if job.latest.RunID != "" && d.Jobs.CheckOwnership(job.latest) != nil {
		// No label selects this workflow, and only its objects show that it is a job.
		if err := d.deleteRuns(ctx, job); err != nil {
			return err
		}
		return d.deleteObjects(ctx, job, job.WorkID)
	}
	if err := d.deleteObjects(ctx, job, job.WorkID); err != nil {
		return err
	}
	return d.deleteRuns(ctx, job)
}
