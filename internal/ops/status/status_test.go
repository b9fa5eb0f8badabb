package status

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/pauses"
	"github.com/sqsflow/sqsflow/internal/ops/stalls"
)

func TestProblemsAndNotices(t *testing.T) {
	since := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	failurePause := pauses.State{FailurePauses: []jobstate.FailurePause{{Pipelines: []string{"order"}, Since: since}, {Pipelines: []string{"", "order"}}}}
	for name, c := range map[string]struct {
		report          Report
		problem, notice string
	}{
		"idle":        {},
		"few retries": {report: Report{Report: stalls.Report{ActiveJobCount: 10, RetryingJobCount: 5}}},
		"retries":     {report: Report{Report: stalls.Report{ActiveJobCount: 10, RetryingJobCount: 9, WaitingRunCount: 190}}, problem: "9 of 10 active jobs are retrying"},
		"stuck": {
			Report{Report: stalls.Report{StuckWorkflows: []stalls.Step{{Name: "Ship", ExampleWorkID: "order.1"}}}},
			"the workflow task of order.1 keeps failing", "`sqsflow explain order.1` shows why",
		},
		"pause_after": {
			Report{Queues: []Queue{{Name: "orders", State: failurePause}}},
			"queue orders is paused", "by pause_after in 2 bridges, since 2026-03-01T12:00:00Z, after failures of order, unroutable messages.",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.problem == "" {
				require.Empty(t, c.report.listProblems())
			} else {
				require.Equal(t, []string{c.problem}, c.report.listProblems())
			}
			if c.notice != "" {
				require.Contains(t, c.report.ListNotices()[0], c.notice)
			}
		})
	}
}
