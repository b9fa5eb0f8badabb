package bridge_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/bridge"
)

// fakePause is a Queue.CheckPause.
type fakePause struct{ isPaused, isFailing atomic.Bool }

func (f *fakePause) configure(q *bridge.Queue) {
	q.CheckPause = func(context.Context, []string) (bool, error) {
		if f.isFailing.Load() {
			return false, errors.New("the store is down")
		}
		return f.isPaused.Load(), nil
	}
}

func TestPauseEndsOpenPollsWithinTenSecondsAndRunningJobsFinish(t *testing.T) {
	runSimulation(t, standard, func(t *testing.T, env *simEnv) {
		var pause fakePause
		p := env.startBridge(withQueue(pause.configure))
		for offset := range 14 { // each phase of the checks and of the polls
			running := env.sendOrder(order{ID: "running" + string(rune('a'+offset)), Duration: 2 * time.Minute})
			advanceClock(time.Duration(offset+1) * 499 * time.Millisecond)
			pause.isPaused.Store(true)
			advanceClock(10 * time.Second)
			late := env.sendOrder(order{ID: "late" + string(rune('a'+offset))})
			advanceClock(3 * time.Minute)
			require.Empty(t, env.getHistory(late).receipts)
			require.NotEmpty(t, env.getHistory(running).deletes)
			require.NoError(t, p.Ready())
			require.Equal(t, 1, p.sumMetric(t, "sqsflow_queue_paused_by_command"))

			pause.isPaused.Store(false)
			env.waitUntilDrained(10 * time.Second)
		}
	})
}

func TestBridgeReceivesNothingUntilItKnowsThatTheQueueIsNotPaused(t *testing.T) {
	runSimulation(t, standard, func(t *testing.T, env *simEnv) {
		var pause fakePause
		pause.isPaused.Store(true)
		pause.isFailing.Store(true)
		id := env.sendOrder(order{ID: "a"})
		p := env.startBridge(withQueue(pause.configure))
		advanceClock(time.Minute)
		require.ErrorContains(t, p.Ready(), "the store is down")

		for _, isFailing := range []bool{false, true} {
			pause.isFailing.Store(isFailing)
			advanceClock(time.Minute)
			require.NoError(t, p.Ready())
		}
		require.Empty(t, env.getHistory(id).receipts)

		pause.isPaused.Store(false)
		pause.isFailing.Store(false)
		env.waitUntilDrained(10 * time.Second)
	})
}
