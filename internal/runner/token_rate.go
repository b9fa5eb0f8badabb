package runner

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/downstream"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

// maxLoadedTokenWait is how long an attempt waits for tokens with its inputs in memory.
const maxLoadedTokenWait = time.Second

var errMustWaitForTokens = errors.New("the pool's token_rate has no tokens for the call yet")

// SetPoolTokenRate limits the tokens of the model calls on taskQueue, over all the workers of the results location.
func (r *Runner) SetPoolTokenRate(taskQueue string, tokensPerSecond float64) {
	limiter := downstream.NewTokenLimiter(tokensPerSecond)
	r.tokenLimiters.Store(taskQueue, limiter)
	r.tokenClaimers.Go(func() {
		limiter.Run(r.interrupted, func(ctx context.Context, duration time.Duration) (time.Time, error) {
			return r.claimTokens(ctx, taskQueue, duration)
		})
	})
}

// claimTokens is a downstream.ClaimFunc. A write whose response is lost is made twice, which costs the pool that duration.
func (r *Runner) claimTokens(ctx context.Context, taskQueue string, duration time.Duration) (startAt time.Time, err error) {
	err = writeRetry.Do(ctx, func() error {
		_, err := r.store.UpdateRecord[jobstate.TokenSchedule](ctx, jobstate.TokenScheduleKey(taskQueue), func(schedule *jobstate.TokenSchedule) error {
			startAt = schedule.Claim(time.Now(), duration)
			return nil
		})
		if err != nil && ctx.Err() == nil {
			r.log.Warn("cannot claim tokens from the pool's token_rate; trying again", zap.String("task_queue", taskQueue), zap.Error(err))
		}
		return err
	})
	return startAt, err
}

// runWithTokens is runWithPermit. If the call must wait for tokens, the attempt gives up what it has loaded, waits, and starts again.
func (a *attempt) runWithTokens(ctx context.Context) (protocol.Reply, error) {
	defer func() {
		a.tokenReservation.Release()
		a.tokenReservation = nil
	}()
	reply, err := a.runWithPermit(ctx)
	if !errors.Is(err, errMustWaitForTokens) {
		return reply, err
	}
	if err := a.fence.waitWithoutMemory(ctx, func() error { return a.waitForTokens(ctx, nil) }); err != nil {
		return reply, err
	}
	return a.runWithPermit(ctx)
}

// reserveTokens returns nil once the pool's token_rate, if it has one, allows the model call.
func (a *attempt) reserveTokens(ctx context.Context, scope *action.Scope) error {
	limiter, isLimited := a.tokenLimiters.Load(a.fence.info.TaskQueue)
	if !isLimited || a.tokenReservation != nil { // a reservation from before the attempt started again has been granted
		return nil
	}
	predicted, _ := evaluateWithTimeout(ctx, scope, a.action.Model.EstimateTokens) // the call evaluates the same fields, and classifies the error
	a.tokenReservation = limiter.(*downstream.TokenLimiter).Reserve(a.buildQueueKey(), a.getStepLabels(), predicted)
	if a.permit != nil {
		return a.waitForTokens(ctx, nil) // starting again would lose the probe of an open circuit
	}
	return a.waitForTokens(ctx, time.After(maxLoadedTokenWait))
}

// waitForTokens takes a nil timeout for no limit.
func (a *attempt) waitForTokens(ctx context.Context, timeout <-chan time.Time) error {
	select {
	case <-a.tokenReservation.Granted():
		return nil
	case <-timeout:
		return errMustWaitForTokens
	case <-a.draining.Done():
		return errShutdown
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// correctTokens ends the reservation of a call that used tokens and failed with f, which may be nil.
func (a *attempt) correctTokens(tokens action.TokenCounts, f *failure.Error) {
	switch {
	case a.tokenReservation == nil:
	case tokens != action.TokenCounts{}:
		a.tokenReservation.Correct(tokens)
	case isUsageUnknown(f) || f != nil && f.Classify() == failure.Throttled: // after a refusal, a refund would start the next call at once
		a.tokenReservation.Consume()
	}
}
