package downstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// failureThreshold is how many consecutive failures open a circuit.
	failureThreshold = 5
	// The interval between probes is a tenth of the outage so far, within these bounds.
	minProbeInterval = time.Second
	maxProbeInterval = 15 * time.Second
	// refusalProbeInterval is for untried jobs after a 402 or a 403, which may be about the job and not the downstream.
	refusalProbeInterval = 200 * time.Millisecond
	// retrySpacing bounds the rate at which one circuit's blocked jobs return, and so their load on Temporal.
	retrySpacing = 15 * time.Millisecond
	maxBackoff   = 5 * time.Minute
	// After maxPaymentRefusals responses of 402, a job is retried once in paymentRetryInterval, as card networks require.
	maxPaymentRefusals   = 3
	paymentRetryInterval = time.Hour
)

// ErrMustWait is returned by TryAcquire when the limiter has no free slot.
var ErrMustWait = errors.New("the downstream's limiter has no free slot")

// Caller is one attempt of a step, an item or an undo.
type Caller struct {
	// ID is the same for each attempt.
	ID string
	fairqueue.Key
	// SharesRequest is set if the caller's permit has no slot, since its request gets one from a RequestGate.
	SharesRequest bool
	Policy        protocol.Policy
	// IsLastAttempt is set if a counted failure would use up Policy.Attempts.
	IsLastAttempt bool
	// Outage is updated by the circuit, and must be passed on to the next attempt.
	Outage protocol.Outage
}

// Circuit is the circuit breaker of one step's calls to one downstream.
type Circuit struct {
	// Name describes the downstream.
	Name    string
	limiter *limiter

	mu sync.Mutex
	// lastSuccessAt and lastResponseAt are when the latest such calls started. A response is any end but a systemic failure.
	lastSuccessAt, lastResponseAt time.Time
	// failureCount counts the failures since then, failedCallers has up to failureThreshold of their callers, and cause is the latest.
	failureCount  int
	failedCallers map[string]bool
	cause         failure.Error
	// tripped is closed while admitCaller blocks untried callers too.
	tripped chan struct{}
	// isRefusingShared is what the limiter's recordRefusal returned for the last shared request that was throttled.
	isRefusingShared bool

	// The remaining fields apply while the circuit is open.
	openedAt, lastProbeAt, pausedUntil time.Time
	// nextProber is the caller whose retry has been timed to be the next probe.
	lastProber, nextProber string
	nextRetryAt            time.Time
}

func newCircuit(name string, shared *limiter) *Circuit {
	return &Circuit{Name: cmp.Or(name, "the step's own code"), limiter: shared, failedCallers: map[string]bool{}, tripped: make(chan struct{})}
}

func (c *Circuit) isOpen() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.openedAt.IsZero()
}

func (c *Circuit) isTripped() bool { return isClosed(c.tripped) }

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// TryAcquire is Acquire, but returns ErrMustWait in place of waiting.
func (c *Circuit) TryAcquire(caller *Caller) (*Permit, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	cancel(ErrMustWait)
	return c.Acquire(ctx, caller)
}

// Acquire waits for a slot of the limiter. If the circuit blocks the caller, the error is a *failure.Error.
func (c *Circuit) Acquire(ctx context.Context, caller *Caller) (*Permit, error) {
	for {
		tripped, blocked := c.admitCaller(caller)
		if blocked != nil {
			return nil, blocked
		}
		// A probe does not wait for the limiter, whose slots may be held by calls that hang.
		if tripped == nil || caller.SharesRequest {
			permit := c.newPermit(caller)
			permit.isProbe = tripped == nil
			return permit, nil
		}
		if c.limiter.acquireSlot(ctx, caller.Key, tripped) {
			permit := c.newPermit(caller)
			permit.holdsSlot = true
			return permit, nil
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
	}
}

// admitCaller returns why the caller is blocked or, unless its call is a probe, the circuit's tripped channel.
func (c *Circuit) admitCaller(caller *Caller) (tripped <-chan struct{}, blocked *failure.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now, isUntried := time.Now(), caller.Outage.FailedAt.IsZero()
	switch {
	case c.isPaymentSuspended(caller, now):
		cause := failure.Error{Reason: results.ReasonNoQuota, Detail: fmt.Sprintf("%d calls answered 402, so the next is made after an hour, or once another job has succeeded", caller.Outage.PaymentRefusals)}
		return nil, c.blockCaller(caller, cause, now)
	// The failures of a few jobs may be their own, and delay no other.
	case c.openedAt.IsZero(), isUntried && !c.isTripped():
		return c.tripped, nil
	case caller.ID == c.nextProber, !now.Before(c.findProbeTime(isUntried)):
		c.lastProbeAt, c.lastProber, c.nextProber = now, caller.ID, ""
		return nil, nil
	}
	cause := c.cause
	cause.Effect, cause.Abandoned, cause.RetryAfter = failure.EffectNone, false, 0
	return nil, c.blockCaller(caller, cause, now)
}

func (c *Circuit) isPaymentSuspended(caller *Caller, now time.Time) bool {
	outage := caller.Outage
	return outage.PaymentRefusals >= maxPaymentRefusals && now.Sub(outage.FailedAt) < paymentRetryInterval && !c.lastSuccessAt.After(outage.FailedAt)
}

// findProbeTime returns when the next probe is due. Untried jobs go first, since the others' failures may be their own.
func (c *Circuit) findProbeTime(isUntried bool) time.Time {
	interval := min(max(c.lastProbeAt.Sub(c.openedAt)/10, minProbeInterval), maxProbeInterval*4/5)
	if isUntried {
		if interval = minProbeInterval; c.cause.Status == http.StatusPaymentRequired || c.cause.Status == http.StatusForbidden {
			interval = refusalProbeInterval
		}
	}
	return c.lastProbeAt.Add(max(interval, c.pausedUntil.Sub(c.lastProbeAt)))
}

// blockCaller returns the failure of a caller that must wait for the circuit, or has waited too long. It is called with mu held.
func (c *Circuit) blockCaller(caller *Caller, cause failure.Error, now time.Time) *failure.Error {
	caller.Outage.FailureCount, caller.Outage.UpdatedAt = failureThreshold, now
	openedAt := cmp.Or(c.openedAt, caller.Outage.Since, now)
	remaining := findRemainingWait(caller, &cause, now)
	if timeout := caller.Policy.OpenCircuitTimeout; timeout > 0 {
		remaining = min(remaining, timeout-now.Sub(openedAt))
	}
	if remaining < minRemainingWait {
		return newTimeoutError(caller, cause, now)
	}

	var delay time.Duration
	// With few blocked jobs, none might return in time to probe, so one is timed for it. The last prober yields to any other.
	isProber := c.nextProber == "" || c.nextProber == c.lastProber && caller.ID != c.lastProber
	if isProber && !c.openedAt.IsZero() && !c.isPaymentSuspended(caller, now) && cause.RetryAfter <= maxProbeInterval {
		c.nextProber, delay = caller.ID, c.findProbeTime(caller.Outage.FailedAt.IsZero()).Sub(now)
		if caller.ID == c.lastProber {
			delay += delay / 8
		}
	} else {
		c.nextRetryAt = now.Add(min(max(c.nextRetryAt.Sub(now), 0)+retrySpacing, maxBackoff))
		delay = max(computeBackoff(caller, minProbeInterval, now), c.nextRetryAt.Sub(now), c.pausedUntil.Sub(now))
	}
	return &failure.Error{
		Reason: failure.ReasonBlocked, Effect: cause.Effect, Abandoned: cause.Abandoned, RetryAfter: max(min(delay, remaining), cause.RetryAfter, time.Millisecond),
		Detail:  fmt.Sprintf("waiting for %s, whose circuit opened at %s: %s", c.Name, openedAt.UTC().Format(time.RFC3339), cause.Detail),
		Circuit: &failure.Circuit{Downstream: c.Name, LastResponse: cause.Detail, OpenedAt: openedAt.UTC()},
	}
}

// minRemainingWait is the least that is worth another attempt before a timeout.
const minRemainingWait = 100 * time.Millisecond

// findRemainingWait starts the caller's wait if need be, and returns how much longer it may last.
func findRemainingWait(caller *Caller, cause *failure.Error, now time.Time) time.Duration {
	caller.Outage.Since = cmp.Or(caller.Outage.Since, now)
	timeout := cmp.Or(caller.Policy.OutageTimeout, protocol.DefaultOutageTimeout)
	if cause.Classify() == failure.Transient {
		timeout = cmp.Or(caller.Policy.TransientTimeout, timeout)
	}
	return timeout - now.Sub(caller.Outage.Since)
}

// computeBackoff returns up to a tenth of the caller's wait so far, with jitter.
func computeBackoff(caller *Caller, initial time.Duration, now time.Time) time.Duration {
	delay := min(max(now.Sub(caller.Outage.Since)/10, initial), maxBackoff)
	return delay - rand.N(delay/4+1)
}

func newTimeoutError(caller *Caller, cause failure.Error, now time.Time) *failure.Error {
	cause.Class, cause.Reason, cause.RetryAfter = cause.Classify(), cmp.Or(cause.Reason, results.ReasonExhausted), 0
	cause.Detail = fmt.Sprintf("gave up after waiting %s for the downstream: %s", now.Sub(caller.Outage.Since).Round(time.Second), cause.Detail)
	return &cause
}
