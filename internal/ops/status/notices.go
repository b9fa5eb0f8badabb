package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

func formatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// isMostlyRetrying does not require that every job retries, since a busy queue always has some in their first attempt.
func (r *Report) isMostlyRetrying() bool { return 2*r.RetryingJobCount > r.ActiveJobCount }

func (r *Report) listProblems() []string {
	problems := []string{}
	for _, q := range r.Queues {
		if q.IsPaused() {
			problems = append(problems, "queue "+q.Name+" is paused")
		}
	}
	if r.isMostlyRetrying() {
		problems = append(problems, fmt.Sprintf("%d of %s are retrying", r.RetryingJobCount, formatCount(r.ActiveJobCount, "active job")))
	}
	for _, workflow := range r.StuckWorkflows {
		problems = append(problems, "the workflow task of "+workflow.ExampleWorkID+" keeps failing")
	}
	for _, dependency := range r.FailingDependencies {
		problems = append(problems, dependency.Name+" is failing: "+dependency.Error)
	}
	return problems
}

func (q Queue) describePauses() (notices []string) {
	if !q.PausedAt.IsZero() {
		notices = append(notices, fmt.Sprintf("Queue %s is paused by command, since %s. `sqsflow resume %[1]s` resumes it.", q.Name, q.PausedAt.Format(time.RFC3339)))
	}
	if len(q.FailurePauses) == 0 {
		return notices
	}
	var causes []string
	for _, pause := range q.FailurePauses {
		for _, name := range pause.Pipelines {
			causes = append(causes, cmp.Or(name, "unroutable messages"))
		}
	}
	slices.Sort(causes)
	return append(notices, fmt.Sprintf("Queue %s is paused by pause_after in %s, since %s, after failures of %s. It resumes when a probe job succeeds; `sqsflow dlq list` shows the cause.",
		q.Name, formatCount(len(q.FailurePauses), "bridge"), q.FailurePauses[0].Since.Format(time.RFC3339), strings.Join(slices.Compact(causes), ", ")))
}

// ListNotices returns the sentences that follow the tables of queues and pipelines.
func (r *Report) ListNotices() (notices []string) {
	var waitingLimits []string
	for _, q := range r.Queues {
		notices, waitingLimits = append(notices, q.describePauses()...), append(waitingLimits, fmt.Sprintf("%d for %s", q.MaxWaiting, q.Name))
		if q.IsNearInFlightLimit {
			notices = append(notices, fmt.Sprintf("Queue %s has %d messages in flight, near SQS's limit of 120,000, so waiting jobs keep their slots.", q.Name, q.Held))
		}
	}
	if r.WaitingRunCount > 0 {
		notices = append(notices, fmt.Sprintf("%d of %d runs examined sleep or wait. Their messages are held, but take no max_in_flight slot (in each bridge, max_waiting is %s).",
			r.WaitingRunCount, r.ExaminedRunCount, strings.Join(waitingLimits, ", ")))
	}
	for _, step := range slices.Concat(r.FailingSteps, r.RetryingSteps) {
		notices = append(notices, fmt.Sprintf("%d of %d runs examined, such as %s, retrying %s after: %s", step.RunCount, r.ExaminedRunCount, step.ExampleWorkID, step.Name, step.Detail))
	}
	for _, name := range r.UnpolledTaskQueues {
		notices = append(notices, "No worker has polled task queue "+name+" lately.")
	}
	for _, wait := range r.DescribeWaits() {
		notices = append(notices, wait.Text)
	}
	for _, finding := range r.OtherDeployments {
		notices = append(notices, strings.ToUpper(finding.Message[:1])+finding.Message[1:]+". Fix: "+finding.Fix+".")
	}
	for _, dependency := range r.FailingDependencies {
		notices = append(notices, "Failing: "+dependency.Name)
	}
	return notices
}
