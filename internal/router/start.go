package router

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/truncate"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/pipeline"
)

// Starter builds the input and the options of a pipeline's run, for a message or for a rerun.
type Starter struct {
	Store    *recordstore.Store
	Temporal client.Client
	// Decoder has the Temporal client's namespace and data converter.
	Decoder workflowrun.Decoder
}

func (s Starter) newStart(job jobstate.Job, plan protocol.Plan) protocol.Start {
	job.Location = s.Store.Location()
	return protocol.Start{Format: protocol.Format, Job: job, Plan: plan}
}

// computeNotBefore returns when the attempts of the previous run, which may be nil, must have stopped.
// That depends on the previous run's own plan. If its history has been deleted, start's plan is used.
func (s Starter) computeNotBefore(ctx context.Context, start protocol.Start, previous *bridge.Outcome) (time.Time, error) {
	if previous == nil || !workflowrun.IsTerminated(previous.Status) {
		return time.Time{}, nil
	}
	var previousStart protocol.Start
	if events := s.Temporal.GetWorkflowHistory(ctx, start.Job.WorkID, previous.RunID, false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT); events.HasNext() {
		event, err := events.Next()
		if _, deleted := errors.AsType[*serviceerror.NotFound](err); err != nil && !deleted {
			return time.Time{}, fmt.Errorf("read the plan of the terminated run %s: %w", previous.RunID, err)
		}
		// The run may be of a `workflow` pipeline that had this name, with any input.
		_ = s.Decoder.DataConverterFor(start.Job.WorkID).FromPayloads(event.GetWorkflowExecutionStartedEventAttributes().GetInput(), &previousStart)
	}
	// A run that was itself still waiting passes its delay on.
	notBefore := previous.ClosedAt.Add(cmp.Or(previousStart.Plan.TerminationDelay(), start.Plan.TerminationDelay()))
	if previousStart.NotBefore.After(notBefore) {
		return previousStart.NotBefore, nil
	}
	return notBefore, nil
}

func (s Starter) newOptions(cfg *pipeline.Config, start protocol.Start, key json.RawMessage) client.StartWorkflowOptions {
	source := "a rerun"
	if r := start.Receive; r != nil {
		source = formatCode(r.MessageID) + " from " + formatCode(r.Queue)
	}
	details := "- Key: " + formatCode(string(key)) + "\n- Message: " + source
	if !start.Deadline.IsZero() {
		details += "\n- Deadline: " + start.Deadline.UTC().Format(time.RFC3339)
	}
	if singleton := start.Singleton; singleton != nil {
		if details += "\n- Singleton: " + formatCode(singleton.Key); singleton.Version != nil {
			details += ", version " + formatCode(string(singleton.Version))
		}
	}
	return client.StartWorkflowOptions{
		ID: start.Job.WorkID, TaskQueue: cfg.TaskQueue, WorkflowTaskTimeout: start.Plan.TaskTimeout(), Priority: toTemporalPriority(start.Job.Class),
		StaticSummary: formatCode(start.Job.Pipeline),
		StaticDetails: details + "\n- Result, once completed: " + formatCode(s.Store.ResultURL(start.Job.WorkID)),
	}
}

// formatCode quotes text for the UI's Markdown, so that it is shown literally.
func formatCode(text string) string {
	return "`" + markdownEscaper.Replace(truncate.Text(text, 300)) + "`"
}

var markdownEscaper = strings.NewReplacer("`", `\u0060`, "\n", `\n`, "\r", `\r`)
