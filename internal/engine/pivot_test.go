package engine_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const payoutSteps = `
- {name: hold, CALL(hold), undo: {CALL(-hold)}}
- {name: payout, pivot: true, CALL(payout)}
- {name: mail, CALL(mail)}`

func TestFailureAfterPivotUndoesNothing(t *testing.T) {
	f := newFixture(t, payoutSteps)
	f.failures["mail"] = errNoEffect
	f.requireRun("past its pivot", "hold", "payout", "mail")
	f.requireRerunRefused("payout", "is a pivot")
	f.requireRerunRefused("hold", "has an undo")
	f.start.Deadline = time.Unix(1, 0)
	f.requireRun(`"mail"`, "mail")
	f.start.Deadline = time.Time{}
	f.requireRerun("mail", `"mail"`, "mail")
	f.requireRerunRefused("payout", "is a pivot")
}

func TestPivotWithoutEffectIsRolledBack(t *testing.T) {
	f := newFixture(t, payoutSteps)
	f.failures["payout"] = errNoEffect
	f.requireRun("undid hold", "hold", "payout", "-hold")
	f.requireRun(`"mail"`, "hold", "payout", "mail")
}

func TestPivotWithUnknownEffectIsRetriedUnderItsKey(t *testing.T) {
	f := newFixture(t, payoutSteps)
	f.failures["payout"] = errUnknownEffect
	f.requireRun("past its pivot", "hold", "payout")
	f.failures["payout"] = errNoEffect
	f.requireRun("past its pivot", "payout")
	f.requireRerun("payout", `"mail"`, "payout", "mail")
	require.Equal(t, f.keys["payout"][0], f.keys["payout"][2])
}

func TestRejectedPivotIsNotCalledAgain(t *testing.T) {
	f := newFixture(t, strings.Replace(payoutSteps, "pivot: true", "pivot: true, expect: false, fallback: [{CALL(other)}]", 1))
	f.requireRun("rejected", "hold", "payout")
	f.requireRun("sqsflow resolve --output")
}

func TestSkippedPivotDoesNotPreventRollback(t *testing.T) {
	f := newFixture(t, strings.Replace(payoutSteps, "pivot: true", "pivot: true, when: false", 1))
	f.failures["mail"] = errNoEffect
	f.requireRun("undid hold", "hold", "mail", "-hold")
}

func TestPivotFallsBack(t *testing.T) {
	f := newFixture(t, strings.Replace(payoutSteps, "pivot: true", "pivot: true, fallback: [{CALL(other)}]", 1))
	f.failures["payout"], f.failures["other"] = errNoEffect, errNoEffect
	f.requireRun("undid hold", "hold", "payout", "other", "-hold")
	f.failures["payout"], f.failures["mail"] = errNoEffect, errNoEffect
	f.requireRun("past its pivot", "hold", "payout", "other", "mail")
}

func TestDeadlineStopsJobOnlyBeforePivot(t *testing.T) {
	for position, expected := range map[string]string{"payout": "deadline_exceeded", "mail": `"mail"`} {
		t.Run(position, func(t *testing.T) {
			f := newFixture(t, strings.Replace(payoutSteps, "- {name: "+position, "- {name: delay, sleep: 2d}\n- {name: "+position, 1))
			f.start.Deadline = time.Now().Add(24 * time.Hour)
			require.Contains(t, f.runJob(f.start), expected)
		})
	}
}
