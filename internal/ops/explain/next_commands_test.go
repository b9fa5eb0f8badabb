package explain_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

func (env testEnv) listNextCommands() (commands []string) {
	report, _ := env.readReport()
	for _, next := range report.NextCommands {
		commands = append(commands, next.Command)
	}
	return commands
}

func TestNextCommandsFollowTheFailure(t *testing.T) {
	env, item := newTestEnv(t), stepPath.WithItem(3)
	env.putEffect(item)
	env.recordEvent(jobstate.Event{Kind: jobstate.EventAbandoned, At: timeAt(5), Run: "run-1", Path: &item, Attempt: new(newAttempt("lost", 1, 5))})
	env.recordEvent(jobstate.Event{Kind: jobstate.EventRunFailed, At: timeAt(6), Run: "run-1", Failure: &results.Failure{Reason: results.ReasonUnknownOutcome, Step: "infer"}})
	require.Equal(t, []string{
		"sqsflow resolve " + workID + " 'infer[3]' --no-effect", "sqsflow resolve " + workID + " 'infer[3]' --output JSON", "sqsflow dlq redrive " + workID,
	}, env.listNextCommands())

	env.putRecord(stepPath, jobstate.RecordRetired, &jobstate.Retired{Why: "undo", At: timeAt(7)})
	env.recordRunFailure("run-2", results.ReasonUndoFailed, 8)
	commands := env.listNextCommands()
	require.Regexp(t, `^sqsflow resolve \S+ '?infer\S* --undone$`, commands[0])
	require.Equal(t, []string{"sqsflow dlq delete " + workID, "sqsflow dlq redrive " + workID}, commands[1:])
}

func TestCompletedJobHasUsageAndNoNextCommand(t *testing.T) {
	env := newTestEnv(t)
	env.storeRedeliveredJob()
	usage := results.Usage{InputTokens: 1200, OutputTokens: 30, CallCount: 3, CacheHitCount: 1, Cost: 0.25, UnpricedCallCount: 1}
	_, err := env.store.Apply(t.Context(), jobstate.Write{Key: jobstate.UsageKey(workID), Record: &jobstate.UsageRecord{Usage: usage}})
	require.NoError(t, err)

	report, text := env.readReport()
	require.Empty(t, report.NextCommands)
	require.Equal(t, &usage, report.Usage)
	require.Contains(t, text, "3 model calls, 1200 input and 30 output tokens, 1 cache hit; cost 0.250000, without 1 call")
}
