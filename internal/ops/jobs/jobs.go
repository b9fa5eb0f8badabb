// Package jobs lists, reads, cancels and resolves one deployment's jobs, for the commands and for sqsflow.Client.
package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	workflowpb "go.temporal.io/api/workflow/v1"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/clients"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/runfailure"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/pipeline"
)

// State is a run's status. For a run that did not complete, it equals the bridge's default dead-letter reason.
type State string

// The states of a run.
const (
	Running    State = "running"
	Completed  State = "completed"
	Failed     State = workflowrun.Failed
	Canceled   State = workflowrun.Canceled
	Terminated State = workflowrun.Terminated
	TimedOut   State = workflowrun.TimedOut
)

var statuses = map[State]enumspb.WorkflowExecutionStatus{
	Running:    enumspb.WORKFLOW_EXECUTION_STATUS_RUNNING,
	Completed:  enumspb.WORKFLOW_EXECUTION_STATUS_COMPLETED,
	Failed:     enumspb.WORKFLOW_EXECUTION_STATUS_FAILED,
	Canceled:   enumspb.WORKFLOW_EXECUTION_STATUS_CANCELED,
	Terminated: enumspb.WORKFLOW_EXECUTION_STATUS_TERMINATED,
	TimedOut:   enumspb.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
}

// ToState converts a Temporal status. A run that is paused or has continued as new is Running.
func ToState(status enumspb.WorkflowExecutionStatus) State {
	for state, s := range statuses {
		if s == status {
			return state
		}
	}
	return Running
}

// ErrNotFound reports that Temporal has no run under a work ID.
var ErrNotFound = errors.New("no run in Temporal")

// Client reads one namespace.
type Client struct {
	Temporal client.Client
	Decoder  workflowrun.Decoder

	cfg      *pipeline.Config
	redactor action.Redactor
	store    *recordstore.Store
}

// NewClient wraps a Temporal client that was created with options. store is nil if cfg has no results location.
func NewClient(temporal client.Client, options client.Options, cfg *pipeline.Config, store *recordstore.Store) *Client {
	return &Client{Temporal: temporal, Decoder: clients.NewDecoder(options), cfg: cfg, redactor: cfg.Redactor(), store: store}
}

// Location returns the deployment's results location, or "" if it has none.
func (c *Client) Location() string {
	if c.store == nil {
		return ""
	}
	return c.store.Location()
}

// Run is one run of a job.
type Run struct {
	WorkID    string         `json:"work_id"`
	RunID     string         `json:"run_id"`
	State     State          `json:"state"`
	StartedAt time.Time      `json:"started_at"`
	ClosedAt  time.Time      `json:"closed_at,omitzero"`
	Type      string         `json:"-"`
	TaskQueue string         `json:"-"`
	Memo      *commonpb.Memo `json:"-"`
	// Parent is nil unless the run is a child workflow.
	Parent *commonpb.WorkflowExecution `json:"-"`
	// Origin is decoded from Memo.
	Origin workflowrun.Origin `json:"-"`
}

// newRun converts a description, without decoding its memo.
func newRun(info *workflowpb.WorkflowExecutionInfo) Run {
	run := Run{
		WorkID: info.GetExecution().GetWorkflowId(), RunID: info.GetExecution().GetRunId(),
		State: ToState(info.GetStatus()), StartedAt: info.GetStartTime().AsTime(),
		Type: info.GetType().GetName(), TaskQueue: info.GetTaskQueue(), Memo: info.GetMemo(), Parent: info.GetParentExecution(),
	}
	if info.GetCloseTime() != nil {
		run.ClosedAt = info.GetCloseTime().AsTime()
	}
	return run
}

// IsFromBridge reports whether r has the memo entry that a bridge or `rerun` writes.
func (r Run) IsFromBridge() bool { return r.Origin != workflowrun.Origin{} }

// DecideDelivery returns what the bridge does with delivery if r is the latest run of its work ID.
func (r Run) DecideDelivery(delivery workflowrun.Delivery) workflowrun.Action {
	return workflowrun.DecideDelivery(&workflowrun.Run{Origin: r.Origin, Status: statuses[r.State], ClosedAt: r.ClosedAt}, delivery)
}

// CheckLocation returns an error if another deployment started run.
func (c *Client) CheckLocation(run Run) error {
	if run.DecideDelivery(workflowrun.Delivery{Origin: workflowrun.Origin{Location: c.Location()}}) != workflowrun.ActionDeploymentMismatch {
		return nil
	}
	return fmt.Errorf("run %s of %s belongs to the deployment with results %s, and this config has %s; use that deployment's config, and give each deployment its own Temporal namespace",
		run.RunID, run.WorkID, run.Origin.Location, c.Location())
}

// DescribeLatestRun returns the latest run under workID, which may be another deployment's, or ErrNotFound.
func (c *Client) DescribeLatestRun(ctx context.Context, workID string) (Run, error) {
	out, err := retryOverloaded(ctx, func() (*workflowservice.DescribeWorkflowExecutionResponse, error) {
		return c.Temporal.DescribeWorkflowExecution(ctx, workID, "")
	})
	if _, notFound := errors.AsType[*serviceerror.NotFound](err); notFound {
		return Run{}, fmt.Errorf("%s has %w", workID, ErrNotFound)
	}
	if err != nil {
		return Run{}, fmt.Errorf("describe workflow %s: %w", workID, err)
	}
	run := newRun(out.GetWorkflowExecutionInfo())
	run.Origin, err = c.Decoder.ReadOrigin(workID, run.Memo)
	return run, err
}

// DescribeOwnRun is DescribeLatestRun, but fails if the run is another deployment's.
func (c *Client) DescribeOwnRun(ctx context.Context, workID string) (Run, error) {
	run, err := c.DescribeLatestRun(ctx, workID)
	if err != nil {
		return run, err
	}
	return run, c.CheckLocation(run)
}

// RunResult is how a run closed. Reason is empty if it completed.
type RunResult struct {
	Reason string          `json:"reason,omitempty"`
	Detail string          `json:"detail,omitempty"`
	Step   string          `json:"step,omitempty"`
	Output json.RawMessage `json:"output,omitempty"`
}

// WaitForJobResult waits until a job closes. Like the bridge, it follows a run that continues as new
// or that its retry policy retries. A failure has the reason and detail of the job's dead-letter message.
func (c *Client) WaitForJobResult(ctx context.Context, run Run) (RunResult, error) {
	for {
		closed, err := c.waitForCloseEvent(ctx, run)
		if err != nil {
			return RunResult{}, err
		}
		if closed.Next == "" {
			return c.buildRunResult(ctx, run, closed)
		}
		run.RunID = closed.Next
	}
}

func (c *Client) waitForCloseEvent(ctx context.Context, run Run) (workflowrun.CloseEvent, error) {
	events := c.Temporal.GetWorkflowHistory(ctx, run.WorkID, run.RunID, true, enumspb.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT)
	if events.HasNext() {
		event, err := events.Next()
		if err != nil {
			return workflowrun.CloseEvent{}, fmt.Errorf("read the history of %s: %w", run.WorkID, err)
		}
		if closed, ok := c.Decoder.ReadCloseEvent(run.WorkID, event); ok {
			return closed, nil
		}
	}
	return workflowrun.CloseEvent{}, fmt.Errorf("the history of %s has no close event", run.WorkID)
}

func (c *Client) buildRunResult(ctx context.Context, run Run, closed workflowrun.CloseEvent) (RunResult, error) {
	if closed.Failure == nil {
		output, err := c.Decoder.DecodeOutput(run.WorkID, closed.Result)
		return RunResult{Output: c.redactor.JSON(output)}, err
	}
	failure, err := runfailure.Describe(ctx, c.store, run.WorkID, closed.Status, *closed.Failure.ToPublic())
	return RunResult{Reason: failure.Reason, Detail: c.redactor.Text(failure.Detail), Step: failure.Step}, err
}
