package jobstate

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/results"
)

func TestPlanResolve(t *testing.T) {
	const items = "a/g0/0/g0/started a/g0/0/g0/settled a/g0/1/g0/started a/g0/1/g1/started a/g0/2/g0/started "
	for name, c := range map[string]struct {
		state          *JobState
		afterTerminate bool
		expected       string
	}{
		"failed undo":           {buildJobState("a/g0/started a/g0/retired b/g0/started b/g0/retired"), false, "a/g0/settled"},
		"latest generation":     {buildJobState("a/g0/started a/g0/retired a/g1/started a/g1/retired"), false, "a/g1/settled"},
		"items":                 {buildJobState(items + "a/g0/retired"), false, "a/g0/1/g1/settled a/g0/2/g0/settled"},
		"items after terminate": {buildJobState(items + "b/g0/started"), true, "a/g0/retired b/g0/retired a/g0/1/g1/settled a/g0/2/g0/settled"},
		"no rollback has begun": {buildJobState("a/g0/started a/g0/outcome"), false, ""},
		"already undone":        {buildJobState("a/g0/started a/g0/retired a/g0/settled"), false, ""},
		"committed":             {buildJobState("a/g0/started a/g0/outcome", "a"), true, ""},
		"another step":          {buildJobState("b/g0/started"), true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, writes := c.state.PlanResolve(RunRequest{AfterTerminate: c.afterTerminate}, "a", time.Time{})
			require.Equal(t, c.expected, formatWrites(writes))
		})
	}
}

func TestPlanResolveCalls(t *testing.T) {
	const takeover = "a/g1/retired a/g1/settled a/g1/outcome a/g1/started"
	for name, c := range map[string]struct {
		keys    string
		status  results.Status
		settled Settled
		isPivot bool
		// withOutput and withoutEffect are the expected writes.
		withOutput, withoutEffect string
	}{
		"claimed":             {keys: "a/g0/claimed", withOutput: "a/g0/outcome", withoutEffect: "a/g0/outcome"},
		"unconfirmed":         {keys: "a/g0/outcome a/g1/unconfirmed", withOutput: "a/g1/outcome", withoutEffect: "a/g1/outcome"},
		"item":                {keys: "a/g0/0/g0/claimed a/g0/0/g0/outcome a/g0/1/g0/claimed", withOutput: "a/g0/1/g0/outcome", withoutEffect: "a/g0/1/g0/outcome"},
		"known outcome":       {keys: "a/g0/claimed a/g0/outcome"},
		"retired by a rerun":  {keys: "a/g0/claimed a/g0/retired"},
		"item of an old list": {keys: "a/g0/1/g0/claimed a/g1/1/g0/outcome"},
		"claim of an undo":    {keys: "a/g0/undo.call/g0/claimed"},
		"pending undo":        {keys: "a/g0/started a/g0/outcome a/g0/retired", status: results.StatusFailed, withOutput: takeover + " a/g0/settled", withoutEffect: "a/g0/settled"},
		"terminated":          {keys: "a/g0/started", withOutput: "a/g0/retired " + takeover + " a/g0/settled", withoutEffect: "a/g0/retired a/g0/settled"},
		"skipped undo":        {keys: "a/g0/started a/g0/retired a/g0/settled", settled: Settled{EffectKept: true}, withOutput: takeover, withoutEffect: takeover},
		"undone":              {keys: "a/g0/started a/g0/retired a/g0/settled", settled: Settled{Undone: true}},
		"succeeded":           {keys: "a/g0/started a/g0/outcome a/g0/retired", status: results.StatusOK},
		"interrupted resolve": {
			keys:       "a/g0/started a/g0/retired a/g1/retired a/g1/settled a/g1/outcome",
			withOutput: strings.ReplaceAll(takeover, "g1", "g2") + " a/g0/settled", withoutEffect: "a/g0/settled",
		},
		"pivot":           {keys: "b/g0/started", isPivot: true, withOutput: "a/g0/outcome", withoutEffect: "a/g0/settled a/g0/outcome b/g0/retired"},
		"rejected pivot":  {keys: "a/g0/outcome", status: results.StatusRejected, isPivot: true, withOutput: "a/g1/outcome a/g0/retired"},
		"completed pivot": {keys: "a/g0/outcome", status: results.StatusOK, isPivot: true},
	} {
		planWrites := func(output json.RawMessage) string {
			state := buildJobState(c.keys)
			if c.isPivot {
				state.Pivots = []StepPath{{WorkID: "p.1", Digest: "d", Step: "a"}}
			}
			var calls []StepState
			for _, path := range state.ListUnconfirmedCalls(RunRequest{}, "a") {
				call := StepState{Path: path}
				for _, recordType := range state.RecordTypes(path) {
					switch record := call.NewRecord(recordType).(type) {
					case *Outcome:
						record.Status = c.status
					case *Settled:
						*record = c.settled
					}
				}
				if state.CanResolve(call, output) {
					calls = append(calls, call)
				}
			}
			return formatWrites(state.PlanResolveCalls(calls, output, time.Time{}))
		}
		require.Equal(t, strings.ReplaceAll(c.withOutput, "outcome", "outcome:ok"), planWrites(json.RawMessage("1")), name)
		require.Equal(t, strings.ReplaceAll(c.withoutEffect, "outcome", "outcome:declined"), planWrites(nil), name)
	}
}

func TestResolvedOutputIsReusedWhateverTheInput(t *testing.T) {
	call := StepState{Path: StepPath{WorkID: "p.1", Digest: "d", Step: "a"}, Claimed: &AttemptRecord{results.Attempt{ID: "first"}}}
	request := Request{Run: "second", FailUnknown: true, Earlier: Generations{"b": 1}, Function: Function{Sequence: 2, InputDigest: "f00d"}}
	require.Equal(t, Refuse, call.NextTransition(request).Kind)
	for expected, output := range map[TransitionKind]json.RawMessage{Reuse: json.RawMessage("1"), NextGeneration: nil} {
		resolved := call
		resolved.Outcome = NewJobState("p.1").PlanResolveCalls([]StepState{call}, output, time.Time{})[0].Record.(*Outcome)
		require.Equal(t, expected, resolved.NextTransition(request).Kind)
	}
}
