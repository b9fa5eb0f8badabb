package soak

import (
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/harnesstest"
	"github.com/sqsflow/sqsflow/internal/dev/teststack"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
)

func TestMain(m *testing.M) {
	if harness.IsChild() {
		Main()
	}
	os.Exit(m.Run())
}

func TestShortSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("waits for timeouts")
	}
	t.Parallel()
	// No other test here uses the stack, so its Temporal server may be restarted.
	stack := teststack.Shared(t)
	// SQS is always the built-in server: when a FIFO batch's lease expires, moto redelivers its last message first.
	servers := awstest.New(t)
	stack.Endpoints.SQS = servers.Endpoints.SQS
	opts := Options{
		Environment: harnesstest.NewEnvironment(t, stack), SQS: servers.SQSServer, Temporal: stack.TemporalServer,
		Seed: 1, JobCount: 150, FaultCount: len(faultKinds), Logf: t.Logf,
	}
	// SQSFLOW_TEST_BINARY lacks the Go workflows.
	var err error
	opts.Environment.Program, err = harness.Self()
	require.NoError(t, err)
	report, err := Run(t.Context(), opts)
	require.NoError(t, err)
	t.Log(report)
	require.Empty(t, report.Violations)
	require.GreaterOrEqual(t, report.Tallies[tallyResults]+report.Tallies[tallyDeadLettered]+report.Tallies[tallySuperseded], opts.JobCount)
	require.Len(t, report.JobCounts, len(allKinds))
	for _, name := range []string{tallyUndos, tallyOutageCalls, tallyForeignMessages} {
		require.Positive(t, report.Tallies[name], name)
	}
	require.Greater(t, report.MessageCount, opts.JobCount)
	for _, kind := range faultKinds {
		require.Positive(t, report.FaultCounts[kind.name], kind.name)
	}
}

func TestSeedDeterminesRounds(t *testing.T) {
	t.Parallel()
	generateRounds := func(seed uint64) [][]job {
		random := rand.New(rand.NewPCG(seed, 0))
		return newRounds(random, newJobs(random, 500, 0), 20)
	}
	require.Equal(t, generateRounds(1), generateRounds(1))
	require.NotEqual(t, generateRounds(1), generateRounds(2))
}

func TestReportTotalsItsParts(t *testing.T) {
	t.Parallel()
	total := NewReport()
	for seed := range uint64(2) {
		total.Add(&Report{
			Seeds: []uint64{seed}, JobCounts: Counts{kindGo: 3, kindCache: 2}, FaultCounts: Counts{"SIGTERM": 4},
			Tallies: Counts{tallyCalls: 7}, Violations: []Violation{{ruleLost, "job 1"}},
		})
	}
	for _, expected := range []string{"seeds [0 1]", "10 jobs: cache 4, go 6", "8 faults: SIGTERM 8", "calls 14", "2  P1: lost", "seeds [1]: job 1"} {
		require.Contains(t, total.String(), expected)
	}
}
