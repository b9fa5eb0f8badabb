package router

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	enumspb "go.temporal.io/api/enums/v1"
	historypb "go.temporal.io/api/history/v1"
	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/pipeline"
)

// labelsTimeout bounds the evaluation of a rerun's labels.
const labelsTimeout = 5 * time.Second

// ConfigureRerun returns the start options of a rerun with the user's edits. input is the job's stored input.
type ConfigureRerun func(input json.RawMessage, options client.StartWorkflowOptions) (client.StartWorkflowOptions, error)

// completeRerunOptions applies configure. A rerun has no message, so the labels and
// search attributes that the previous run got from one take precedence.
//
//nolint:staticcheck // only the untyped form takes attributes whose types are unknown
func (s Starter) completeRerunOptions(ctx context.Context, cfg *pipeline.Config, job jobstate.Job, input json.RawMessage, options client.StartWorkflowOptions, configure ConfigureRerun) (client.StartWorkflowOptions, error) {
	previous, err := s.readStartEvent(ctx, job.WorkID)
	if err != nil {
		return options, err
	}
	labels, err := s.Decoder.ReadLabels(job.WorkID, previous.GetMemo())
	if p := cfg.Pipelines[job.Pipeline]; err == nil && labels == nil && p != nil && p.Workflow == nil && p.Labels != nil {
		labels, err = evalStoredLabels(ctx, p, input)
	}
	if err != nil {
		return options, err
	}
	addLabels(&options, labels)
	if options, err = configure(input, options); err != nil {
		return options, fmt.Errorf("ConfigureStart: %w", err)
	}
	attributes := map[string]any{}
	for key, value := range options.TypedSearchAttributes.GetUntypedValues() {
		attributes[key.GetName()] = value
	}
	maps.Copy(attributes, options.SearchAttributes)
	for name, payload := range previous.GetSearchAttributes().GetIndexedFields() {
		if isPredefined := strings.HasPrefix(name, "Temporal") || name == "BuildIds" || name == "BinaryChecksums"; !isPredefined {
			attributes[name] = payload
		}
	}
	if len(attributes) > 0 {
		options.SearchAttributes, options.TypedSearchAttributes = attributes, temporal.SearchAttributes{}
	}
	return options, nil
}

// readStartEvent returns the first event of a job's latest run, or nil if Temporal has none.
func (s Starter) readStartEvent(ctx context.Context, workID string) (*historypb.WorkflowExecutionStartedEventAttributes, error) {
	events := s.Temporal.GetWorkflowHistory(ctx, workID, "", false, enumspb.HISTORY_EVENT_FILTER_TYPE_ALL_EVENT)
	if !events.HasNext() {
		return nil, nil
	}
	event, err := events.Next()
	if _, isExpired := errors.AsType[*serviceerror.NotFound](err); err != nil && !isExpired {
		return nil, fmt.Errorf("read the history of %s: %w", workID, err)
	}
	return event.GetWorkflowExecutionStartedEventAttributes(), nil
}

func evalStoredLabels(ctx context.Context, p *pipeline.Pipeline, input json.RawMessage) (map[string]string, error) {
	value, err := jsonvalue.Decode(input)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, labelsTimeout)
	defer cancel()
	// A label that fails without its message must not prevent the rerun.
	labels, _ := p.EvalLabels(ctx, &pipeline.Scope{Input: value, Message: &pipeline.Message{}})
	return labels, nil
}
