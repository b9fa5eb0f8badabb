package downstream

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/retry"
)

// simulation runs jobs of one step on several workers, as the runner and Temporal's retries do, in a synctest bubble.
type simulation struct {
	t       *testing.T
	start   time.Time
	workers []*Circuit
	policy  protocol.Policy
	// respond is the downstream. It returns nil for a success.
	respond func(jobID string) *failure.Error
	running sync.WaitGroup

	mu     sync.Mutex
	random *rand.Rand
	calls  []simulatedCall
	jobs   map[string]simulatedJob
}

type simulatedCall struct {
	jobID     string
	at        time.Duration
	isFailure bool
}

type simulatedJob struct {
	start, end              time.Duration
	callCount, attemptCount int
	failure                 *failure.Error
}

func newSimulation(t *testing.T, workerCount int, respond func(jobID string) *failure.Error) *simulation {
	s := &simulation{
		t: t, start: time.Now(), respond: respond, random: rand.New(rand.NewPCG(1, 2)), jobs: map[string]simulatedJob{},
		policy: protocol.Policy{Attempts: protocol.DefaultAttempts, Initial: time.Second, Max: time.Minute},
	}
	for range workerCount {
		s.workers = append(s.workers, newCircuit("example.test", newLimiter()))
	}
	return s
}

func (s *simulation) getElapsed() time.Duration { return time.Since(s.start) }

// startJobs starts count jobs, one in each interval, and returns when the last has started.
func (s *simulation) startJobs(prefix string, count int, interval time.Duration) {
	for i := range count {
		s.running.Go(func() { s.runJob(fmt.Sprint(prefix, i)) })
		time.Sleep(interval)
	}
}

func (s *simulation) selectRandom(limit int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(limit)
}

func (s *simulation) runJob(id string) {
	job := simulatedJob{start: s.getElapsed()}
	caller := &Caller{ID: id, Order: time.Now().UnixNano(), Policy: s.policy}
	for countedAttempts := 0; ; {
		job.attemptCount++
		caller.IsLastAttempt = countedAttempts+1 >= s.policy.Attempts
		permit, err := s.workers[s.selectRandom(len(s.workers))].Acquire(context.Background(), caller)
		job.failure, _ = failure.As(err)
		if err == nil {
			at, response := s.getElapsed(), s.respond(id)
			s.mu.Lock()
			s.calls = append(s.calls, simulatedCall{id, at, response != nil})
			s.mu.Unlock()
			decision := permit.Finish(response)
			if job.failure, job.callCount = decision.Failure, job.callCount+1; !decision.IsUncounted {
				countedAttempts++
			}
		}
		if job.failure == nil || !job.failure.IsRetryable() || countedAttempts == s.policy.Attempts {
			break
		}
		time.Sleep(cmp.Or(job.failure.RetryAfter, retry.ComputeDelay(countedAttempts, s.policy.Initial, s.policy.Max)))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	job.end = s.getElapsed()
	s.jobs[id] = job
}

// countCalls counts the calls that started in [from, to).
func (s *simulation) countCalls(from, to time.Duration) (successCount, failureCount int) {
	for _, call := range s.calls {
		switch {
		case call.at < from || call.at >= to:
		case call.isFailure:
			failureCount++
		default:
			successCount++
		}
	}
	return successCount, failureCount
}

func (s *simulation) countFailedJobs() (count int) {
	for _, job := range s.jobs {
		if job.failure != nil {
			count++
		}
	}
	return count
}
