package router

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/recordstore"
)

// pauseChecker is the bridge.Queue.CheckPause of one queue.
type pauseChecker struct {
	store               *recordstore.Store
	log                 *zap.Logger
	queueName, bridgeID string
}

func (r *Router) newPauseChecker(queueName string) pauseChecker {
	return pauseChecker{store: r.store, log: r.log, queueName: queueName, bridgeID: rand.Text()}
}

// checkPause reports whether `pause` has paused the queue. It also stores whether `pause_after` has paused this bridge, for `status`.
func (c pauseChecker) checkPause(ctx context.Context, failingPipelines []string) (bool, error) {
	pause, err := c.store.ReadPause(ctx, c.queueName)
	if err != nil {
		return false, err
	}
	report, now := pause.Bridges[c.bridgeID], time.Now().UTC()
	if !slices.Equal(report.Pipelines, failingPipelines) || len(failingPipelines) > 0 && now.Sub(report.ReportedAt) > jobstate.FailurePauseTTL/3 {
		host, _ := os.Hostname() // it only labels the report
		c.storeReport(ctx, jobstate.FailurePause{Host: host, Pipelines: failingPipelines, Since: cmp.Or(report.Since, now), ReportedAt: now})
	}
	return !pause.Since.IsZero(), nil
}

// storeReportTimeout keeps a slow write from delaying the next check.
const storeReportTimeout = time.Second

// storeReport removes the bridge's report if this one has no pipelines. It only logs an error, since the next check tries again.
func (c pauseChecker) storeReport(ctx context.Context, report jobstate.FailurePause) {
	ctx, cancel := context.WithTimeout(ctx, storeReportTimeout)
	defer cancel()
	_, err := c.store.UpdatePause(ctx, c.queueName, func(pause *jobstate.Pause) {
		if pause.Bridges == nil {
			pause.Bridges = map[string]jobstate.FailurePause{}
		}
		if pause.Bridges[c.bridgeID] = report; len(report.Pipelines) == 0 {
			delete(pause.Bridges, c.bridgeID)
		}
	})
	if err != nil {
		c.log.Warn("could not store the state of pause_after, so `status` may not show it", zap.String("queue", c.queueName), zap.Error(err))
	}
}
