// Package status reports the state of a deployment: its queues, its runs, and what stops or delays them.
package status

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"go.temporal.io/sdk/converter"

	"github.com/sqsflow/sqsflow/internal/clients"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/ops/pauses"
	"github.com/sqsflow/sqsflow/internal/ops/preflight"
	"github.com/sqsflow/sqsflow/internal/ops/stalls"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/internal/slots"
	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
)

// lookupTimeout bounds the queue lookups, for which the SDK has no timeout.
const lookupTimeout = time.Minute

// Sources are the services that a report is read from.
type Sources struct {
	Config *pipeline.Config
	SQS    *sqs.Client
	// Store is nil if the config has no results location, and DataConverter if Temporal's default is used.
	Store         *recordstore.Store
	DataConverter converter.DataConverter
	// Dial connects to Temporal. FetchReport closes the client.
	Dial func(context.Context) (*jobs.Client, error)
}

// Report is the state of a deployment.
type Report struct {
	// Problems has a sentence for each reason why the deployment is not doing its work.
	Problems  []string   `json:"problems"`
	Queues    []Queue    `json:"queues"`
	Pipelines []Pipeline `json:"pipelines"`
	stalls.Report
	OtherDeployments    []preflight.Finding `json:"other_deployments"`
	FailingDependencies []FailingDependency `json:"failing_dependencies"`
}

// Queue is a queue's depth and its pauses.
type Queue struct {
	Name                string `json:"name"`
	Waiting             int    `json:"waiting"`
	Held                int    `json:"held"`
	Delayed             int    `json:"delayed"`
	DeadLetters         int    `json:"dead_letters"`
	DeadLetterQueue     string `json:"dead_letter_queue"`
	MaxWaiting          int    `json:"max_waiting"`
	IsNearInFlightLimit bool   `json:"near_in_flight_limit"`
	pauses.State
}

// Pipeline counts a pipeline's runs.
type Pipeline struct {
	Name      string `json:"name"`
	Running   int    `json:"running"`
	Completed int    `json:"completed_runs"`
	Failed    int    `json:"failed_runs"`
}

// FailingDependency is a service, a downstream or a step, with its last error.
type FailingDependency struct {
	Name  string `json:"name"`
	Error string `json:"error"`
}

// FetchReport continues past a failing dependency, so that the report has what the others return.
func (s Sources) FetchReport(ctx context.Context) (*Report, error) {
	r := &Report{Queues: []Queue{}, Pipelines: []Pipeline{}, OtherDeployments: []preflight.Finding{}, FailingDependencies: []FailingDependency{}}
	r.addQueues(ctx, s)
	if s.Store != nil {
		r.addFailure("bucket "+s.Store.Bucket(), r.addPauses(ctx, s.Store))
	}
	r.addFailure("codec", clients.ProbeConverter(s.DataConverter))
	r.addFailure("temporal", r.addRuns(ctx, s))
	for _, step := range r.BlockedSteps {
		r.addFailure("downstream "+step.Downstream, errors.New(step.LastResponse))
	}
	for _, step := range r.FailingSteps {
		r.addFailure("step "+step.Name, fmt.Errorf("%s, such as %s: %s", formatCount(step.RunCount, "run"), step.ExampleWorkID, step.Detail))
	}
	r.Problems = r.listProblems()
	return r, ctx.Err()
}

// addFailure does nothing if err is nil, or the dependency is already listed.
func (r *Report) addFailure(name string, err error) {
	if err != nil && !slices.ContainsFunc(r.FailingDependencies, func(d FailingDependency) bool { return d.Name == name }) {
		r.FailingDependencies = append(r.FailingDependencies, FailingDependency{name, err.Error()})
	}
}

func (r *Report) addQueues(ctx context.Context, s Sources) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, q := range s.Config.Queues {
		source, err := sqsx.DescribeQueue(ctx, s.SQS, q.Name)
		if err != nil {
			r.addFailure("queue "+sqsx.QueueName(q.Name), err)
			continue
		}
		deadLetterQueue, err := sqsx.FindDeadLetterQueue(ctx, s.SQS, source, q.DeadLetter)
		r.addFailure("dead-letter queue of "+source.Name, err)
		r.Queues = append(r.Queues, Queue{
			Name: source.Name, Waiting: source.Visible, Held: source.InFlight, Delayed: source.Delayed,
			DeadLetters: deadLetterQueue.Visible + deadLetterQueue.InFlight + deadLetterQueue.Delayed, DeadLetterQueue: deadLetterQueue.Name,
			MaxWaiting: q.MaxWaiting, IsNearInFlightLimit: slots.IsNearInFlightLimit(source.InFlight),
		})
	}
	for _, queue := range preflight.ListNotifyQueues(s.Config) {
		_, err := sqsx.DescribeQueue(ctx, s.SQS, queue)
		r.addFailure("queue "+sqsx.QueueName(queue), err)
	}
}

// addPauses also probes the store.
func (r *Report) addPauses(ctx context.Context, store *recordstore.Store) (err error) {
	for i, q := range r.Queues {
		if r.Queues[i].State, err = pauses.ReadState(ctx, store, q.Name); err != nil {
			return err
		}
	}
	return store.Probe(ctx)
}

func (r *Report) addRuns(ctx context.Context, s Sources) error {
	client, err := s.Dial(ctx)
	if err != nil {
		return err
	}
	defer client.Temporal.Close()
	for _, name := range slices.Sorted(maps.Keys(s.Config.Pipelines)) {
		counts, err := client.CountRuns(ctx, s.Config.Pipelines[name])
		if err != nil {
			return err
		}
		r.Pipelines = append(r.Pipelines, Pipeline{
			Name: name, Running: counts[jobs.Running], Completed: counts[jobs.Completed],
			Failed: counts[jobs.Failed] + counts[jobs.Canceled] + counts[jobs.Terminated] + counts[jobs.TimedOut],
		})
	}
	if r.Report, err = stalls.Find(ctx, client.Temporal, client.Decoder, s.Config); err != nil || s.Store == nil {
		return err
	}
	findings, err := preflight.Deployment{Temporal: client.Temporal, Decoder: client.Decoder, Location: s.Store.Location()}.FindClashes(ctx, s.Config)
	r.OtherDeployments = append(r.OtherDeployments, findings...)
	return err
}
