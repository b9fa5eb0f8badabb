package router

import (
	"context"
	"encoding/json"
	"fmt"

	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/bridge"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/pipeline"
)

// maxArgumentBytes is Temporal's default limit for a workflow's input, less room for payload metadata.
const maxArgumentBytes = 2<<20 - 256

// buildWorkflowJob returns the job of a `workflow` pipeline.
func (r *Router) buildWorkflowJob(ctx context.Context, work pipeline.Work, m bridge.Message, p bridge.Payload) (job bridge.Job, err error) {
	w := work.Pipeline.Workflow
	scope := &pipeline.Scope{Input: work.Input, WorkID: work.ID, Message: new(toPipelineMessage(m, p.Event))}
	job.Workflow, job.Options = w.Type, client.StartWorkflowOptions{ID: work.ID, TaskQueue: w.TaskQueue, WorkflowExecutionTimeout: w.ExecutionTimeout}
	job.StoresResult, job.Options.Priority = w.StoresResult, toTemporalPriority(work.Class)
	if job.Key, err = jsonvalue.Encode(work.Key); err != nil {
		return job, err
	}
	values, err := w.EvalArgs(ctx, scope)
	if err != nil {
		return job, err
	}

	start := protocol.Start{Job: jobstate.Job{Pipeline: work.Pipeline.Name, Class: work.Class, Input: &jobstate.Input{Key: job.Key}}, Receive: toReceive(m)}
	start.Deadline, start.Singleton = work.ComputeDeadline(m.SentAt), work.Singleton
	var (
		args   []any
		writes []jobstate.Write
	)
	for _, value := range values {
		data, err := jsonvalue.Encode(value)
		if err != nil {
			return job, err
		}
		var reference protocol.Reference
		switch {
		case len(data) <= maxArgumentBytes:
		case r.store != nil:
			write := jobstate.Write{Key: jobstate.ArgumentKey(work.ID, work.Digest, data), Record: &jobstate.Argument{RawMessage: data}}
			reference, writes = r.store.NewReference(write.Key, len(data)), append(writes, write)
		case w.Args == nil && p.Bucket != "":
			reference = protocol.Reference{Kind: protocol.ReferenceJSON, Bucket: p.Bucket, Key: p.Key, Size: len(p.JSON)}
		default:
			return job, fmt.Errorf("an argument of %d bytes exceeds Temporal's limit of 2 MiB; set `results`, so that it is passed as an S3 reference", len(data))
		}
		if reference.Kind != "" {
			data, _ = json.Marshal(reference) // it has only strings and a number
			start.Job.Input.Input = data
		}
		args = append(args, json.RawMessage(data))
	}
	job.Options.Memo = map[string]any{protocol.StartMemoKey: start}
	job.Prepare = func(ctx context.Context, _ *bridge.Outcome) ([]any, error) {
		for _, write := range writes {
			if _, err := r.store.Apply(ctx, write); err != nil {
				return nil, err
			}
		}
		return args, nil
	}

	// The typed form needs each attribute's type, which only the server knows; the server validates these.
	attributes := map[string]any{}
	for name, t := range w.SearchAttributes {
		if attributes[name], err = t.Eval(ctx, scope); err != nil {
			return job, fmt.Errorf("search attribute %s: %w", name, err)
		}
	}
	if len(attributes) > 0 {
		job.Options.SearchAttributes = attributes //nolint:staticcheck // see above
	}
	return job, nil
}
