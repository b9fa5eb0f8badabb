package dlq

import (
	"context"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sqsflow/sqsflow/internal/envelope"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
)

// listWorkIDs returns the jobs that a message's record names, and those that the config finds in its
// body. A message that names no source queue is read as one of each queue that uses q.
func (q Queue) listWorkIDs(ctx context.Context, message Message, raw types.Message) []string {
	workIDs := []string{message.WorkID}
	for _, job := range message.Failed {
		workIDs = append(workIDs, job.WorkID)
	}
	for _, source := range q.Sources {
		if message.SourceQueue == "" || message.SourceQueue == source.Name {
			workIDs = append(workIDs, source.identifyMessage(ctx, raw)...)
		}
	}
	slices.Sort(workIDs)
	return slices.DeleteFunc(slices.Compact(workIDs), func(workID string) bool { return workID == "" })
}

// identifySignals returns the work IDs in a message of a queue with `signals: true`.
func identifySignals(q *pipeline.Queue, raw types.Message) (workIDs []string) {
	original, _ := sqsx.RestoreMessage(raw)
	// A body that cannot be opened names no job, and a malformed signal still may.
	payloads, _, _ := envelope.Open(aws.ToString(original.Body), envelope.Options{Envelope: q.Envelope})
	for _, payload := range payloads {
		if signal, _ := protocol.ParseSignal(payload.JSON); signal.WorkID != "" {
			workIDs = append(workIDs, signal.WorkID)
		}
	}
	return workIDs
}
