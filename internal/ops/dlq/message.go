// Package dlq lists the messages in dead-letter queues, and redrives or deletes them.
package dlq

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sqsflow/sqsflow/internal/router"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// Reasons for messages that have no current dead-letter record.
const (
	// ReasonMaxReceives is for a message that SQS moved under the redrive policy.
	ReasonMaxReceives = "max_receives"
	// ReasonUnlabelled is for a message that had no room for a record, or that another program sent.
	ReasonUnlabelled = "unlabelled"
)

// Queue is a dead-letter queue, with the configured queues that use it.
type Queue struct {
	sqsx.Queue
	Sources []Source
}

// Source is a queue of a config.
type Source struct {
	sqsx.Queue
	// identifyMessage returns the work IDs of the jobs in a message from this queue.
	identifyMessage func(context.Context, types.Message) []string
}

// FindQueues returns the dead-letter queues of a config's queues, each once.
func FindQueues(ctx context.Context, client *sqs.Client, cfg *pipeline.Config) ([]Queue, error) {
	var queues []Queue
	for _, q := range cfg.Queues {
		source, err := sqsx.DescribeQueue(ctx, client, q.Name)
		if err != nil {
			return nil, err
		}
		deadLetterQueue, err := sqsx.FindDeadLetterQueue(ctx, client, source, q.DeadLetter)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(queues, func(q Queue) bool { return q.ARN == deadLetterQueue.ARN })
		if i < 0 {
			i, queues = len(queues), append(queues, Queue{Queue: deadLetterQueue})
		}
		queues[i].Sources = append(queues[i].Sources, Source{source, func(ctx context.Context, raw types.Message) []string {
			if q.Signals {
				return identifySignals(q, raw)
			}
			return router.IdentifyMessage(ctx, cfg, q, raw)
		}})
	}
	return queues, nil
}

// FindSource returns the configured queue with the given name, if it uses q.
func (q Queue) FindSource(name string) (Source, bool) {
	i := slices.IndexFunc(q.Sources, func(source Source) bool { return source.Name == name })
	if i < 0 {
		return Source{}, false
	}
	return q.Sources[i], true
}

// findSourceOf returns the configured queue that message came from, if it uses q.
func (q Queue) findSourceOf(message Message) (Source, bool) {
	source, ok := q.FindSource(message.SourceQueue)
	return source, ok && (message.SourceARN == "" || message.SourceARN == source.ARN)
}

// assumeSource returns message with name as its source queue, if it has none and that queue uses q.
func (q Queue) assumeSource(message Message, name string) Message {
	if _, ok := q.FindSource(name); ok && message.SourceQueue == "" {
		message.SourceQueue = name
	}
	return message
}

// Message describes a dead-letter message. SourceQueue is empty unless the
// message names it: any program can send to a dead-letter queue, so the config
// does not determine it.
type Message struct {
	sqsx.DeadLetter
	// Preview is the start of the body. Only List sets it.
	Preview string `json:"preview,omitempty"`
	// SQSID is the MessageId in the dead-letter queue.
	SQSID string `json:"-"`
}

func describeMessage(raw types.Message) Message {
	record, hasRecord := sqsx.ParseDeadLetter(raw)
	if sourceARN := raw.Attributes[string(types.MessageSystemAttributeNameDeadLetterQueueSourceArn)]; sourceARN != "" {
		// Any record is from an earlier failure, so only its IDs are current.
		record = sqsx.DeadLetter{
			Reason: ReasonMaxReceives, Detail: "SQS moved it after too many receives; its job may be running or complete",
			WorkID: record.WorkID, MessageID: record.MessageID, SourceQueue: sourceARN, SourceARN: sourceARN,
		}
	} else if !hasRecord {
		record = sqsx.DeadLetter{Reason: ReasonUnlabelled, Detail: "it has no sqsflow attribute"}
	}
	record.MessageID = cmp.Or(record.MessageID, aws.ToString(raw.MessageId))
	if record.SourceQueue != "" {
		record.SourceQueue = sqsx.QueueName(record.SourceQueue)
	}
	if record.At.IsZero() {
		record.At = sqsx.SentAt(raw)
	}
	return Message{DeadLetter: record, SQSID: aws.ToString(raw.MessageId)}
}

// isCanceled reports whether every failed job that the message lists was canceled.
func (m Message) isCanceled() bool {
	return m.Reason == results.ReasonCanceled &&
		!slices.ContainsFunc(m.Failed, func(job sqsx.FailedJob) bool { return job.Reason != results.ReasonCanceled })
}

// Filter selects messages. Its zero value matches all.
type Filter struct {
	Reason, Step, SourceQueue string
	Since                     time.Time
	// WorkIDs, unless empty, selects the messages that carry one of these jobs, or a signal for one.
	WorkIDs map[string]bool
}

// matchesFields applies every field of the filter except Since and WorkIDs.
func (f Filter) matchesFields(message Message) bool {
	if f.SourceQueue != "" && f.SourceQueue != message.SourceQueue {
		return false
	}
	matchesJob := func(job sqsx.FailedJob) bool {
		return (f.Reason == "" || f.Reason == job.Reason) && (f.Step == "" || f.Step == job.Step)
	}
	return matchesJob(sqsx.FailedJob{Reason: message.Reason, Step: message.Step}) || slices.ContainsFunc(message.Failed, matchesJob)
}

// Group is the messages that share a queue, a reason and a step.
type Group struct {
	Count       int    `json:"count"`
	SourceQueue string `json:"source_queue"`
	Reason      string `json:"reason"`
	Step        string `json:"step,omitempty"`
	// Detail is that of one of the messages.
	Detail string `json:"detail,omitempty"`
}

// Summarize groups messages, largest group first.
func Summarize(messages []Message) []Group {
	groups, index := []Group{}, map[Group]int{}
	for _, message := range messages {
		key := Group{SourceQueue: message.SourceQueue, Reason: message.Reason, Step: message.Step}
		i, seen := index[key]
		if !seen {
			i, index[key] = len(groups), len(groups)
			key.Detail = message.Detail
			groups = append(groups, key)
		}
		groups[i].Count++
	}
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Or(b.Count-a.Count, cmp.Compare(a.Reason, b.Reason)) })
	return groups
}
