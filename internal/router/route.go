package router

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/ops/signals"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/internal/workflowrun"
	"github.com/sqsflow/sqsflow/pipeline"
)

// reasonResultsEvent is the reason for an S3 event about an object that sqsflow wrote.
const reasonResultsEvent = "results_event"

func (r *Router) routePayload(ctx context.Context, cfg *compiledConfig, q *pipeline.Queue, m bridge.Message, p bridge.Payload) (bridge.Job, error) {
	if q.Signals {
		return bridge.Job{}, r.sendSignal(ctx, cfg, m, p)
	}
	if r.store != nil && isResultsEvent(cfg.Config, r.store.Location(), p) {
		return bridge.Job{}, bridge.Reject(reasonResultsEvent, fmt.Sprintf(
			"the S3 event is about an object in the results location %s, and each job for one would write more; exclude that prefix from the bucket's notifications", r.store.Location()))
	}
	message := toPipelineMessage(m, p.Event)
	work, err := identifyPayload(ctx, cfg.Config, q, p.JSON, message)
	if invalid, ok := failure.As(err); ok {
		if invalid.Reason == pipeline.ReasonUnknownPipeline {
			// During a rolling deploy, another bridge may already have the pipeline.
			return bridge.Job{}, bridge.Release(invalid.Reason, cfg.redactor.Text(invalid.Detail))
		}
		return bridge.Job{}, bridge.Reject(invalid.Reason, cfg.redactor.Text(invalid.Detail))
	}
	if err != nil {
		return bridge.Job{}, err
	}

	var job bridge.Job
	if work.Pipeline.Workflow != nil {
		job, err = r.buildWorkflowJob(ctx, work, m, p)
	} else {
		job, err = r.buildStepsJob(cfg, work, m, p.Event[envelope.EventType])
	}
	if err != nil && ctx.Err() == nil {
		err = bridge.Reject(pipeline.ReasonBadInput, cfg.redactor.Text(err.Error()))
	}
	addLabels(&job.Options, work.Labels)
	if job.Digest, job.Label = work.Digest, work.Pipeline.Name; r.store != nil {
		job.Location = r.store.Location()
	}
	return job, err
}

// sendSignal handles a message of a queue with `signals: true`, and returns what Route must.
func (r *Router) sendSignal(ctx context.Context, cfg *compiledConfig, m bridge.Message, p bridge.Payload) error {
	sender := signals.Sender{Store: r.store, Temporal: r.starter.Temporal, Decoder: r.starter.Decoder, Redactor: cfg.redactor}
	err := sender.SendMessage(ctx, m.ID, m.SentAt, p.JSON)
	if errors.Is(err, signals.ErrJobNotFound) {
		return bridge.ErrNotReady
	}
	return cmp.Or(err, bridge.ErrHandled)
}

func identifyPayload(ctx context.Context, cfg *pipeline.Config, q *pipeline.Queue, data json.RawMessage, m pipeline.Message) (pipeline.Work, error) {
	payload, err := jsonvalue.Decode(data)
	if err != nil {
		return pipeline.Work{}, &failure.Error{Reason: pipeline.ReasonBadInput, Detail: err.Error()}
	}
	return cfg.Identify(ctx, q, payload, m)
}

var errPointer = errors.New("the body is an extended-client pointer")

// IdentifyMessage returns the work IDs of the jobs in a message received from q, in order.
// It omits a payload that cannot be identified, and reads nothing from S3.
func IdentifyMessage(ctx context.Context, cfg *pipeline.Config, q *pipeline.Queue, raw types.Message) (workIDs []string) {
	original, record := sqsx.RestoreMessage(raw)
	payloads, snsAttributes, err := envelope.Open(aws.ToString(original.Body), envelope.Options{
		Envelope: q.Envelope, Text: bridge.Body(q.Body) == bridge.BodyText, Attributes: envelope.MergeAttributes(original, nil),
		ReadPointer: func(envelope.Pointer) ([]byte, error) { return nil, errPointer },
	})
	m := pipeline.Message{ID: aws.ToString(raw.MessageId), Group: sqsx.MessageGroup(raw), Attributes: envelope.MergeAttributes(original, snsAttributes)}
	if record != nil {
		m.ID = cmp.Or(record.MessageID, m.ID)
	}
	if errors.Is(err, errPointer) {
		if work, ok := cfg.IdentifyWithoutPayload(ctx, q, m); ok {
			return []string{work.ID}
		}
	}
	for _, payload := range payloads {
		m.Event = payload.Event
		if work, err := identifyPayload(ctx, cfg, q, payload.JSON, m); err == nil {
			workIDs = append(workIDs, work.ID)
		}
	}
	return workIDs
}

// isResultsEvent reports whether p is an S3 event about an object under location.
func isResultsEvent(cfg *pipeline.Config, location string, p bridge.Payload) bool {
	bucket, prefix, hasPrefix := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	if !bytes.Contains(p.JSON, []byte(bucket)) {
		return false
	}
	return slices.ContainsFunc(envelope.FindS3Objects(envelope.Payload(p)), func(object envelope.Pointer) bool {
		if object.Bucket != bucket || hasPrefix {
			return object.Bucket == bucket && strings.HasPrefix(object.Key, prefix+"/")
		}
		// Results at the root of a bucket share it with the inputs, so only sqsflow's own keys count.
		workID, rest, isNested := strings.Cut(object.Key, "/")
		name, _, hasDot := strings.Cut(workID, ".")
		return isNested && (rest == "result.json" || workID == ".sqsflow" || hasDot && cfg.Pipelines[name] != nil)
	})
}

// buildStepsJob returns the job of a pipeline with steps.
func (r *Router) buildStepsJob(cfg *compiledConfig, work pipeline.Work, m bridge.Message, eventType string) (bridge.Job, error) {
	// The decoded input is many times the size of its JSON, so the job keeps only the JSON.
	input, err := encodeInput(work)
	if err != nil {
		return bridge.Job{}, err
	}
	name := work.Pipeline.Name
	start := r.starter.newStart(jobstate.Job{Pipeline: name, WorkID: work.ID, Digest: work.Digest, EventType: eventType, Class: work.Class}, cfg.plans[name])
	start.Receive, start.ResumeCanceled = toReceive(m), m.ResumeCanceled
	start.Deadline, start.Singleton = work.ComputeDeadline(m.SentAt), work.Singleton
	options := r.starter.newOptions(cfg.Config, start, input.Key)
	options.EnableEagerStart, options.Memo = true, map[string]any{workflowrun.WaitingMemoKey: false}
	return bridge.Job{
		Options: options, Workflow: name, StoresResult: true,
		Prepare: func(ctx context.Context, previous *bridge.Outcome) (_ []any, err error) {
			start := start
			if start.NotBefore, err = r.starter.computeNotBefore(ctx, start, previous); err != nil {
				return nil, err
			}
			start.Job.Input, err = r.store.StageInput(ctx, start.Job.WorkID, start.Job.Digest, input)
			return []any{start}, err
		},
	}, nil
}

func encodeInput(work pipeline.Work) (*jobstate.Input, error) {
	key, err := jsonvalue.Encode(work.Key)
	if err != nil {
		return nil, err
	}
	input, err := jsonvalue.Encode(work.Input)
	return &jobstate.Input{Key: key, Input: input}, err
}
