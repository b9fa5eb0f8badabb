package signals

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/jobstate"
)

const reviewLoop = `
- name: review
  repeat: {until: "${ .output.approved }", max_iterations: 100}
  steps:
    - {name: draft, go: {func: call, with: "draft ${ .iteration }"}}
    - {name: pause, sleep: 1h}
    - {name: approval, wait_for_signal: 1d}`

func TestEachIterationTakesItsOwnSignal(t *testing.T) {
	forEachSource(t, reviewLoop, func(f *fixture, send func(step, value string) func()) {
		f.requireRun(schedule{
			10 * time.Minute:  send("review[3].approval", approved),
			2 * time.Hour:     send("review.approval", declined),                  // iteration 0 is waiting
			150 * time.Minute: send("review.approval", declined),                  // iteration 1 is asleep
			5 * time.Hour:     f.sendFromTemporal("review[0].approval", approved), // late
			6 * time.Hour:     send("review[2].approval", declined),
		}, approved, 7*time.Hour)
		require.Equal(f.t, []string{"draft 0", "draft 1", "draft 2", "draft 3"}, f.calls)
	})
}

func TestRedeliveredSignalSkipsNextIteration(t *testing.T) {
	f := newFixture(t, reviewLoop)
	sendFirst := func() { require.Empty(t, f.sendMessage("first", "review.approval", declined)) }
	f.requireRun(schedule{2 * time.Hour: sendFirst, 4 * time.Hour: sendFirst, 5 * time.Hour: func() {
		require.Equal(t, "signal_late", f.sendMessage("second", "review[0].approval", approved))
	}}, "signal_timeout: step review[1].approval", 27*time.Hour)
	f.requireRun(schedule{time.Hour: f.sendFromQueue("review.approval", approved)}, approved, time.Hour)
	require.Equal(t, []string{"draft 0", "draft 1"}, f.calls)
}

func TestRepeatedWaitOutlastsItsStoredSignals(t *testing.T) {
	const iterationCount = 150
	forEachSource(t, fmt.Sprintf("\n- {name: count, repeat: {until: '${ .output == %d }', max_iterations: 200}, wait_for_signal: 1d}", iterationCount), func(f *fixture, send func(step, value string) func()) {
		events := schedule{}
		for i := 1; i <= iterationCount; i++ {
			events[time.Duration(i)*time.Hour] = send("count", fmt.Sprint(i))
		}
		f.requireRun(events, fmt.Sprint(iterationCount), iterationCount*time.Hour)
		require.Len(f.t, f.listStatuses(), 101)
	})
}

func TestRedriveKeepsSignalsOfBlockItems(t *testing.T) {
	t.Parallel()
	for _, itemCount := range []int{3, 60} {
		t.Run(fmt.Sprint(itemCount), func(t *testing.T) {
			f := newFixture(t, fmt.Sprintf(`
- name: pages
  each: ${ [range(%d)] }
  parallel: 100
  steps:
    - {name: approval, wait_for_signal: 1d}
    - {name: save, go: {func: call, with: "${ .steps.approval }"}}`, itemCount))
			events, outputs := schedule{}, make([]string, itemCount)
			for i := range outputs {
				outputs[i] = fmt.Sprintf(`"page %d"`, i)
				events[time.Duration(i+1)*time.Minute] = f.sendFromTemporal(fmt.Sprintf("pages[%d].approval", i), outputs[i])
			}
			f.failures["page 1"] = true
			f.requireRun(schedule{time.Minute: events[time.Minute], 2 * time.Minute: events[2*time.Minute]}, "refused", 2*time.Minute)
			delete(events, time.Minute)
			delete(events, 2*time.Minute)
			f.requireRun(events, "["+strings.Join(outputs, ",")+"]", time.Duration(itemCount)*time.Minute)
			require.Len(t, f.calls, itemCount+1)
		})
	}
}

func TestFailureEndsWaitsInParallelBlocks(t *testing.T) {
	f := newFixture(t, `
- name: outer
  steps:
    - {name: approval, wait_for_signal: 3d}
    - name: inner
      needs: []
      steps:
        - {name: pause, sleep: 1h}
        - {name: mail, go: {func: call, with: mail}}
- {name: other, needs: [], steps: [{name: pause, sleep: 5d}]}`)
	f.failures["mail"] = true
	f.requireRun(nil, "refused", time.Hour)
}

func TestRerunFromInnerStepWaitsForNewSignal(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"pages[1].draft", "pages[1].approval"} {
		t.Run(from, func(t *testing.T) {
			f := newFixture(t, `
- name: pages
  each: [a, b]
  steps:
    - {name: draft, go: {func: call, with: "${ .item }"}}
    - {name: approval, wait_for_signal: 1d}`)
			f.requireRun(schedule{time.Hour: f.sendFromQueue("pages[0].approval", "1"), 2 * time.Hour: f.sendFromQueue("pages[1].approval", "2")}, "[1,2]", 2*time.Hour)
			f.planRerun(from)
			f.requireRun(schedule{time.Hour: f.sendFromQueue("pages[1].approval", "3")}, "[1,3]", time.Hour)
		})
	}
}

func TestRerunOfInnerStepInvalidatesOnlyItsOwnItemsSignal(t *testing.T) {
	f := newFixture(t, `
- name: pages
  each: [a, b]
  steps:
    - {name: draft, go: {func: call, with: "${ .item }"}}
    - {name: pause, sleep: 1d}
    - {name: approval, wait_for_signal: 1d}`)
	f.requireRun(schedule{
		time.Hour: f.sendFromQueue("pages[0].approval", "1"), 2 * time.Hour: f.sendFromQueue("pages[1].approval", "2"), 3 * time.Hour: f.cancelRun,
	}, "canceled", 3*time.Hour)
	f.planRerun("pages[1].draft")
	f.requireRun(schedule{30 * time.Hour: f.sendFromQueue("pages[1].approval", "3")}, "[1,3]", 30*time.Hour)
	require.Equal(t, []jobstate.SignalStatus{"accepted", "invalidated", "accepted"}, f.listStatuses())
}

func TestBlockThatRunsAgainAfterRejectedOutputTakesNewSignal(t *testing.T) {
	forEachSource(t, `
- name: review
  steps:
    - {name: reserve, go: {func: call, with: reserve}, undo: {go: {func: call, with: release}}}
    - {name: pause, sleep: 1d}
    - {name: approval, wait_for_signal: 1d}
    - {name: verify, jq: .steps.approval, expect: "${ .output.approved }"}`, func(f *fixture, send func(step, value string) func()) {
		f.requireRun(schedule{time.Hour: send("review.approval", declined)}, "rejected: step review.verify", day)
		// The stored wait is still the previous run's when these arrive. The first repeats the value that it accepted.
		f.requireRun(schedule{time.Hour: send("review.approval", declined)}, "rejected: step review.verify", day)
		f.requireRun(schedule{time.Hour: send("review.approval", approved)}, approved, day)
		require.Equal(f.t, []jobstate.SignalStatus{"accepted", "accepted", "accepted"}, f.listStatuses())
	})
}

// planRerun makes the next run a rerun.
func (f *fixture) planRerun(from string) {
	state, err := f.sender.Store.LoadJobState(f.t.Context(), testWorkID)
	require.NoError(f.t, err)
	pinned, writes, err := state.PlanRerun(jobstate.RunRequest{Digest: f.start.Job.Digest}, f.start.Plan.ListRerunSteps(), from, time.Now())
	require.NoError(f.t, err)
	_, err = f.sender.Store.Apply(f.t.Context(), writes...)
	require.NoError(f.t, err)
	if f.start.Pinned, f.start.RerunFrom, f.start.ResumeCanceled = pinned, from, true; state.Result != nil {
		f.start.Revision++
	}
}
