// Package show reads one step of a job: its stored output, its request, or the value of an expression in its scope.
package show

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	enumspb "go.temporal.io/api/enums/v1"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// Sources are the services that a step is read from.
type Sources struct {
	Config *pipeline.Config
	// Store is nil if the config has no results location.
	Store *recordstore.Store
	// AWS and S3 are for the expressions that presign, or that name Bedrock's region.
	AWS aws.Config
	S3  *s3.Client
	// Dial connects to Temporal, which has the input of a job that has not closed. It is not called for a job with a result.
	Dial func(context.Context) (*jobs.Client, error)
}

// Report is one value of a step.
type Report struct {
	WorkID     string `json:"work_id"`
	Step       string `json:"step"`
	Generation int    `json:"generation"`
	// Status, Failure and Stored are those of the step's outcome, if it has one.
	Status  results.Status   `json:"status,omitempty"`
	Failure *results.Failure `json:"failure,omitempty"`
	Stored  string           `json:"stored,omitempty"`
	// Value is the output, the request or the expression's value.
	Value json.RawMessage `json:"value"`
	// Notes say why Value may not be what the reader assumes.
	Notes []string `json:"notes"`
}

// Step is the latest generation of one step, item or iteration.
type Step struct {
	sources Sources
	job     jobstate.Job
	locator locator
	records jobstate.StepState
}

// FindStep reads the records of the step with a name such as charge or pages[3].facts.
func (s Sources) FindStep(ctx context.Context, workID, name string) (*Step, error) {
	if s.Store == nil {
		return nil, errors.New("the config has no `results`, which is where steps are stored")
	}
	state, err := s.Store.LoadJobState(ctx, workID)
	if err != nil {
		return nil, err
	}
	job, err := s.findJob(ctx, state)
	if err != nil {
		return nil, err
	}
	step := &Step{sources: s, job: job, locator: newLocator(state, job.Digest)}
	path, err := step.locator.findPath(s.Config.Pipelines[job.Pipeline], name)
	if err != nil {
		return nil, err
	}
	types := slices.DeleteFunc(slices.Clone(state.RecordTypes(path)), func(t jobstate.RecordType) bool { return t == jobstate.RecordItems })
	step.records, err = s.Store.ReadStepState(ctx, path, types...)
	return step, err
}

// findJob returns the job as its result has it, or else its latest run, its last failure or its steps' paths.
func (s Sources) findJob(ctx context.Context, state *jobstate.JobState) (jobstate.Job, error) {
	job := jobstate.Job{WorkID: state.WorkID}
	if result := state.Result; result != nil {
		if job.Pipeline, job.Digest, job.WorkflowType = result.Pipeline, result.InputDigest, result.WorkflowType; result.Input != nil {
			job.Input = &jobstate.Input{Key: result.Key, Input: result.Input}
		}
		return job, nil
	}
	started, temporalErr := s.fetchStartedJob(ctx, state.WorkID)
	if temporalErr == nil && started.Digest != "" {
		return started, nil
	}
	events, err := s.Store.ReadEvents(ctx, state.WorkID)
	if err != nil {
		return job, err
	}
	for _, event := range slices.Backward(events) {
		if event.Job != nil {
			return *event.Job, nil
		}
	}
	for path := range state.Records {
		if job.Digest != "" && job.Digest != path.Digest {
			return job, errors.Join(fmt.Errorf("%s has records for several inputs, and no run that says which is current", state.WorkID), temporalErr)
		}
		job.Digest = path.Digest
	}
	if job.Digest == "" {
		return job, errors.Join(fmt.Errorf("%s has no stored steps: check the ID with `sqsflow list`", state.WorkID), temporalErr)
	}
	return job, nil
}

// fetchStartedJob reads the input of the latest run. For a workflow that is written in Go, it returns only its type and any digest.
func (s Sources) fetchStartedJob(ctx context.Context, workID string) (jobstate.Job, error) {
	client, err := s.Dial(ctx)
	if err != nil {
		return jobstate.Job{}, err
	}
	defer client.Temporal.Close()
	run, err := client.DescribeOwnRun(ctx, workID)
	if err != nil {
		return jobstate.Job{}, err
	}
	events := client.Temporal.GetWorkflowHistory(ctx, workID, run.RunID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	if !events.HasNext() {
		return jobstate.Job{}, fmt.Errorf("the history of %s is empty", workID)
	}
	event, err := events.Next()
	if err != nil {
		return jobstate.Job{}, fmt.Errorf("read the history of %s: %w", workID, err)
	}
	input, err := client.Decoder.DecodeOutput(workID, event.GetWorkflowExecutionStartedEventAttributes().GetInput())
	var start protocol.Start
	if json.Unmarshal(input, &start) != nil || start.Job.WorkID != workID {
		return jobstate.Job{WorkID: workID, Digest: run.Origin.Digest, WorkflowType: run.Type}, err
	}
	return start.Job, nil
}

func (s *Step) newReport(value json.RawMessage) *Report {
	path := s.records.Path
	r := &Report{WorkID: path.WorkID, Step: path.Name(), Generation: path.Generation, Value: value, Notes: []string{}}
	if outcome := s.records.Outcome; outcome != nil {
		r.Status, r.Failure, r.Stored = outcome.Status, outcome.Failure, s.sources.Store.Location()+"/"+path.Key(jobstate.RecordOutcome)
	}
	return r
}

// GetOutput returns the step's stored output, which may be one that was rejected or undone.
func (s *Step) GetOutput() (*Report, error) {
	outcome, path := s.records.Outcome, s.records.Path
	switch {
	case outcome == nil:
		return nil, fmt.Errorf("%s has no stored output of step %s; `sqsflow explain %[1]s` lists its steps", path.WorkID, path.Name())
	case !outcome.Status.Accepted() && outcome.Failure != nil && (len(outcome.Output) == 0 || string(outcome.Output) == "null"):
		return nil, fmt.Errorf("step %s has no output, since it failed as %s: %s", path.Name(), outcome.Failure.Reason, outcome.Failure.Detail)
	}
	r := s.newReport(outcome.Output)
	if outcome.Failure != nil {
		r.Notes = append(r.Notes, fmt.Sprintf("The step's status is %s: %s", outcome.Status, outcome.Failure.Detail))
	} else if outcome.Status == results.StatusSkipped {
		r.Notes = append(r.Notes, "The step was skipped, since its `when` was false.")
	}
	if s.records.Settled != nil && s.records.Settled.Undone {
		r.Notes = append(r.Notes, "The step has been undone.")
	}
	return r, nil
}
