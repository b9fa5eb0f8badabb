package bridge

import (
	"context"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
)

// A pause takes effect within the sum of these two and one request. An open long poll is not canceled,
// because SQS would still hand messages to it, which would then be invisible for a whole lease.
const (
	pauseCheckInterval = 3 * time.Second
	pausablePollWait   = 6 * time.Second
)

const pauseCheckTimeout = 5 * time.Second

// pauseState is the result of Queue.CheckPause.
type pauseState struct {
	// isKnown is set once a call has succeeded. err is that of the latest call.
	isKnown, isPaused bool
	err               error
}

// mayReceive reports whether Queue.CheckPause allows a receive. The caller holds mu.
func (c *consumer) mayReceive() bool {
	return c.cfg.CheckPause == nil || c.pause.isKnown && !c.pause.isPaused
}

// runPauseLoop calls Queue.CheckPause until ctx ends.
func (c *consumer) runPauseLoop(ctx context.Context) {
	if c.cfg.CheckPause != nil {
		c.checkPause(ctx)
		runPeriodically(ctx, pauseCheckInterval, func() { c.checkPause(ctx) })
	}
}

func (c *consumer) checkPause(ctx context.Context) {
	c.mu.Lock()
	failingLabels := slices.Sorted(maps.Keys(c.breaker.failing))
	c.mu.Unlock()
	var isPaused bool
	err := callWithRecover(ctx, c.log, pauseCheckTimeout, func(ctx context.Context) (err error) {
		isPaused, err = c.cfg.CheckPause(ctx, failingLabels)
		return err
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		if c.pause.err == nil {
			c.log.Warn("cannot tell whether the queue is paused; its state is unchanged", zap.Bool("receiving", c.mayReceive()), zap.Error(err))
		}
		c.pause.err = err
		return
	case isPaused && !c.pause.isPaused:
		c.log.Warn("queue paused by command")
	case !isPaused && c.pause.isPaused:
		c.log.Info("queue resumed by command")
	}
	c.pause = pauseState{isKnown: true, isPaused: isPaused}
	c.receiveWakeup.notify()
}
