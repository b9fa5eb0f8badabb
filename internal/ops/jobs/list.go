package jobs

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.temporal.io/api/serviceerror"

	"github.com/sqsflow/sqsflow/internal/visibility"
	"github.com/sqsflow/sqsflow/pipeline"
)

// Filter selects jobs.
type Filter struct {
	// Pipelines may be empty, which selects every pipeline and every run that a bridge started, by scanning the namespace.
	Pipelines []*pipeline.Pipeline
	// State is the state of the job's latest run. Empty matches any.
	State State
	// Labels must all be among those of the job's latest run.
	Labels map[string]string
	// Since and Until, unless zero, bound the start of the job's latest run. Until is exclusive.
	Since, Until time.Time
	IDPrefix     string
	// Limit is the maximum number of jobs. Zero means no limit.
	Limit int
}

// Job is a job's latest run.
type Job struct {
	Run
	Pipeline string            `json:"pipeline"`
	Labels   map[string]string `json:"labels,omitempty"`
	// RunResult is set if the run closed without completing.
	RunResult

	isSuperseded bool
}

func (c *Client) buildListQuery(filter Filter) string {
	clauses := make([]string, len(filter.Pipelines))
	for i, p := range filter.Pipelines {
		clauses[i] = "(" + NewSelector(c.cfg, p).buildQuery() + ")"
	}
	state := "ExecutionStatus != 'ContinuedAsNew'"
	if filter.State != "" {
		state = "ExecutionStatus = " + visibility.Quote(statuses[filter.State].String())
	}
	conditions := []string{state}
	if len(clauses) > 0 {
		conditions = append(conditions, "("+strings.Join(clauses, " OR ")+")")
	}
	if !filter.Since.IsZero() {
		conditions = append(conditions, "StartTime >= "+visibility.Quote(filter.Since.UTC().Format(time.RFC3339Nano)))
	}
	if filter.IDPrefix != "" {
		conditions = append(conditions, "WorkflowId STARTS_WITH "+visibility.Quote(filter.IDPrefix))
	}
	return strings.Join(conditions, " AND ")
}

// matchesJob applies what is not in the query: Labels, which are in the memo, and Until, which must not hide a job's latest run.
func (f Filter) matchesJob(job Job) bool {
	for name, expected := range f.Labels {
		if actual, ok := job.Labels[name]; !ok || actual != expected {
			return false
		}
	}
	return f.Until.IsZero() || job.StartedAt.Before(f.Until)
}

// List returns each of the deployment's jobs once: the running ones first, then the others, newest first.
func (c *Client) List(ctx context.Context, filter Filter) ([]Job, error) {
	listed, seen := []Job{}, map[string]bool{}
	var batch []Job
	flushBatch := func() error {
		described, err := c.describeJobs(ctx, batch, filter)
		listed, batch = append(listed, described...), nil
		return err
	}
	for run, err := range ListRuns(ctx, c.Temporal, c.buildListQuery(filter)) {
		if err != nil {
			return nil, err
		}
		hasPipeline := c.FindPipeline(run) != nil
		if seen[run.WorkID] || !hasPipeline && len(filter.Pipelines) > 0 {
			continue
		}
		// A visibility query cannot filter on the memo, which has the location.
		if run.Origin, err = c.Decoder.ReadOrigin(run.WorkID, run.Memo); err != nil {
			return nil, err
		}
		if c.CheckLocation(run) != nil || !hasPipeline && !run.IsFromBridge() {
			continue
		}
		seen[run.WorkID] = true
		job := Job{Run: run, Pipeline: c.FindPipelineName(run)}
		if job.Labels, err = c.Decoder.ReadLabels(run.WorkID, run.Memo); err != nil {
			return nil, err
		}
		if !filter.matchesJob(job) {
			continue
		}
		job.Memo = nil // it is most of a job's size
		if batch = append(batch, job); len(listed)+len(batch) == filter.Limit {
			if err := flushBatch(); err != nil || len(listed) == filter.Limit {
				return listed, err
			}
		}
	}
	err := flushBatch()
	return listed, err
}

// describeJobs removes the runs that a later run has superseded, and adds the RunResult of each failed one.
func (c *Client) describeJobs(ctx context.Context, jobs []Job, filter Filter) ([]Job, error) {
	var closed []*Job
	for i, job := range jobs {
		// Without a state filter, the listing has already returned any later run.
		if job.State != Running && (job.State != Completed || filter.State != "") {
			closed = append(closed, &jobs[i])
		}
	}
	err := ForEach(ctx, closed, func(ctx context.Context, job *Job) error {
		latest, err := c.DescribeLatestRun(ctx, job.WorkID)
		if job.isSuperseded = errors.Is(err, ErrNotFound) || (err == nil && latest.RunID != job.RunID); job.isSuperseded {
			return nil
		}
		if err != nil || job.State == Completed {
			return err
		}
		job.RunResult, err = c.WaitForJobResult(ctx, job.Run)
		if _, job.isSuperseded = errors.AsType[*serviceerror.NotFound](err); job.isSuperseded {
			return nil // it has just been deleted
		}
		return err
	})
	return slices.DeleteFunc(jobs, func(j Job) bool { return j.isSuperseded }), err
}
