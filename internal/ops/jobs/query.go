package jobs

import (
	"context"
	"fmt"
	"iter"
	"strings"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/converter"

	"github.com/sqsflow/sqsflow/internal/visibility"
	"github.com/sqsflow/sqsflow/pipeline"
)

// pageSize is large because a namespace allows 10 list requests per second. It is
// no larger because on SQLite a page of 1,000 takes 30 times as long.
const pageSize = 500

// Selector has the attributes that identify a pipeline's runs.
type Selector struct{ WorkflowType, TaskQueue, idPrefix string }

// NewSelector returns the selector of one of cfg's pipelines.
func NewSelector(cfg *pipeline.Config, p *pipeline.Pipeline) Selector {
	if p.Workflow == nil {
		return Selector{WorkflowType: p.Name, TaskQueue: cfg.TaskQueue}
	}
	s := Selector{WorkflowType: p.Workflow.Type, TaskQueue: p.Workflow.TaskQueue}
	if p.Workflow.ID == nil { // Pipelines may share a workflow type.
		s.idPrefix = p.Name + "."
	}
	return s
}

// SharesWorkIDs reports whether a job of the pipeline can have run's workflow ID, on any task queue.
func (s Selector) SharesWorkIDs(run Run) bool {
	return s.WorkflowType == run.Type && strings.HasPrefix(run.WorkID, s.idPrefix)
}

func (s Selector) buildQuery() string {
	query := "WorkflowType = " + visibility.Quote(s.WorkflowType) + " AND TaskQueue = " + visibility.Quote(s.TaskQueue)
	if s.idPrefix != "" {
		query += " AND WorkflowId STARTS_WITH " + visibility.Quote(s.idPrefix)
	}
	return query
}

// FindPipeline returns the pipeline that matches run's workflow type, task queue and ID, or nil.
func (c *Client) FindPipeline(run Run) *pipeline.Pipeline {
	var found *pipeline.Pipeline
	for _, p := range c.cfg.Pipelines {
		s := NewSelector(c.cfg, p)
		if s.TaskQueue != run.TaskQueue || !s.SharesWorkIDs(run) {
			continue
		}
		if s.idPrefix != "" {
			return p
		}
		if found == nil || p.Name < found.Name {
			found = p
		}
	}
	return found
}

// FindPipelineName returns the name of run's pipeline or, if it has none, its workflow type.
func (c *Client) FindPipelineName(run Run) string {
	if p := c.FindPipeline(run); p != nil {
		return p.Name
	}
	return run.Type
}

// ListRuns yields the runs that match a visibility query, with their Memo and without their Origin.
func ListRuns(ctx context.Context, temporal client.Client, query string) iter.Seq2[Run, error] {
	return func(yield func(Run, error) bool) {
		request := &workflowservice.ListWorkflowExecutionsRequest{Query: query, PageSize: pageSize}
		for {
			page, err := retryOverloaded(ctx, func() (*workflowservice.ListWorkflowExecutionsResponse, error) {
				return temporal.ListWorkflow(ctx, request)
			})
			if err != nil {
				yield(Run{}, fmt.Errorf("list runs in Temporal: %w", err))
				return
			}
			for _, info := range page.GetExecutions() {
				if !yield(newRun(info), nil) {
					return
				}
			}
			if request.NextPageToken = page.GetNextPageToken(); len(request.NextPageToken) == 0 {
				return
			}
		}
	}
}

// CountRuns returns the number of p's runs that Temporal retains, by state.
func (c *Client) CountRuns(ctx context.Context, p *pipeline.Pipeline) (map[State]int, error) {
	out, err := c.Temporal.CountWorkflow(ctx, &workflowservice.CountWorkflowExecutionsRequest{Query: NewSelector(c.cfg, p).buildQuery() + " GROUP BY ExecutionStatus"})
	if err != nil {
		return nil, fmt.Errorf("count the runs of %s in Temporal: %w", p.Name, err)
	}
	counts := map[State]int{}
	for _, group := range out.GetGroups() {
		for _, value := range group.GetGroupValues() {
			var name string
			// The server encodes group values, so the user's converter does not apply.
			if err := converter.GetDefaultDataConverter().FromPayload(value, &name); err != nil {
				return nil, fmt.Errorf("count the runs of %s in Temporal: %w", p.Name, err)
			}
			if status, err := enumspb.WorkflowExecutionStatusFromString(name); err == nil && status != enumspb.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW {
				counts[ToState(status)] += int(group.GetCount())
			}
		}
	}
	return counts, nil
}
