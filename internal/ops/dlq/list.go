package dlq

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sqsflow/sqsflow/internal/sqsx"
)

// previewBytes is how much of each body a listing keeps.
const previewBytes = 512

// Listing is the messages that matched a filter, oldest first.
type Listing struct {
	Messages []Message  `json:"letters"`
	Coverage []Coverage `json:"coverage"`
}

// List reads the messages in queues that match filter, and releases them.
func List(ctx context.Context, client *sqs.Client, queues []Queue, filter Filter) (Listing, error) {
	listing := Listing{Messages: []Message{}}
	var mu sync.Mutex
	for _, q := range queues {
		coverage, err := scanQueue(ctx, client, q, maxReceivers, func(ctx context.Context, s *scan, messages []types.Message) error {
			for _, raw := range messages {
				if message := describeMessage(raw); s.matchFilter(ctx, filter, message, raw) {
					q.addDetails(ctx, &message, raw)
					mu.Lock()
					listing.Messages = append(listing.Messages, message)
					mu.Unlock()
				}
			}
			return nil
		})
		if err != nil {
			return Listing{}, err
		}
		listing.Coverage = append(listing.Coverage, coverage)
	}
	slices.SortStableFunc(listing.Messages, func(a, b Message) int { return a.At.Compare(b.At) })
	return listing, nil
}

// addDetails sets the preview of message, and its work IDs if SQS moved it.
func (q Queue) addDetails(ctx context.Context, message *Message, raw types.Message) {
	original, _ := sqsx.RestoreMessage(raw)
	body := aws.ToString(original.Body)
	message.Preview = strings.Clone(strings.ToValidUTF8(body[:min(len(body), previewBytes)], ""))

	source, ok := q.findSourceOf(*message)
	if !ok || message.Reason != ReasonMaxReceives {
		return
	}
	workIDs := source.identifyMessage(ctx, raw)
	if len(workIDs) > 0 {
		message.WorkID = workIDs[0]
	}
	if len(workIDs) > 1 {
		for _, workID := range workIDs[:min(len(workIDs), sqsx.MaxNamedJobs)] {
			message.Failed = append(message.Failed, sqsx.FailedJob{WorkID: workID, Reason: ReasonMaxReceives})
		}
	}
}
