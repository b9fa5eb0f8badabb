package downstream

import (
	"fmt"
	"net/http"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
)

// Permit allows one call.
type Permit struct {
	circuit            *Circuit
	caller             *Caller
	startedAt          time.Time
	holdsSlot, isProbe bool
	// priorSuccessAt is the circuit's lastSuccessAt when the call started.
	priorSuccessAt time.Time
}

func (c *Circuit) newPermit(caller *Caller) *Permit {
	c.mu.Lock()
	defer c.mu.Unlock()
	return &Permit{circuit: c, caller: caller, startedAt: time.Now(), priorSuccessAt: c.lastSuccessAt}
}

// Decision is what follows a call.
type Decision struct {
	// Failure replaces the call's. It has no Reason if the step's retry policy decides what follows.
	Failure *failure.Error
	// IsUncounted is set if the call does not count against retry.attempts.
	IsUncounted bool
	// OpenedCircuit and ClosedCircuit are set for the call that did so.
	OpenedCircuit, ClosedCircuit bool
}

// Release ends a permit whose call was not made, or was interrupted. It does nothing for nil, or after Finish.
func (p *Permit) Release() {
	if p != nil && p.holdsSlot {
		p.holdsSlot = false
		p.circuit.limiter.releaseSlot()
	}
}

// Finish reports how the call ended. f is nil for a success.
func (p *Permit) Finish(f *failure.Error) Decision {
	c := p.circuit
	// The slot is released last, so that the next waiter sees the circuit's new state.
	defer p.Release()
	c.mu.Lock()
	defer c.mu.Unlock()
	wasOpen, decision := !c.openedAt.IsZero(), Decision{Failure: f}
	switch {
	case f == nil:
		if !p.caller.SharesRequest {
			c.limiter.recordSuccess(time.Since(p.startedAt))
		}
		c.lastSuccessAt = findLatest(c.lastSuccessAt, p.startedAt)
		c.recordResponse(p.startedAt)
	case f.Reason == failure.ReasonWaiting && p.caller.SharesRequest: // its gate refused the request
		retried := *f
		retried.Reason, retried.RetryAfter = failure.ReasonRetrying, p.caller.Policy.Initial
		decision = Decision{Failure: &retried, IsUncounted: true}
	case f.Classify().IsSystemic():
		decision = p.handleFailure(*f, time.Now())
	case f.Status != 0 || f.Effect != failure.EffectNone:
		c.recordResponse(p.startedAt)
	}
	isOpen := !c.openedAt.IsZero()
	decision.OpenedCircuit, decision.ClosedCircuit = isOpen && !wasOpen, wasOpen && !isOpen
	return decision
}

func findLatest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// recordResponse closes the circuit, unless the call started before that opened.
func (c *Circuit) recordResponse(startedAt time.Time) {
	if startedAt.Before(c.openedAt) {
		return
	}
	if c.isTripped() {
		c.tripped = make(chan struct{})
	}
	clear(c.failedCallers)
	c.lastResponseAt, c.failureCount, c.openedAt, c.nextProber = findLatest(c.lastResponseAt, startedAt), 0, time.Time{}, ""
}

// handleFailure handles a failure that other jobs may get too. It is called with the circuit's mu held.
func (p *Permit) handleFailure(f failure.Error, now time.Time) Decision {
	c, caller, class := p.circuit, p.caller, f.Classify()
	if p.isOwnRefusal(&f, now) {
		f.Class = failure.NonRetryable
		return Decision{Failure: &f}
	}
	caller.Outage.FailedAt = now
	if class != failure.Throttled || p.recordRefusal() {
		c.recordFailure(caller, f, now)
	}

	switch {
	case !c.openedAt.IsZero():
		return Decision{Failure: c.blockCaller(caller, f, now), IsUncounted: true}
	case class == failure.Throttled:
		remaining := findRemainingWait(caller, &f, now)
		if remaining < minRemainingWait {
			return Decision{Failure: newTimeoutError(caller, f, now)}
		}
		f.Reason, f.RetryAfter = failure.ReasonRetrying, max(min(computeBackoff(caller, caller.Policy.Initial, now), remaining), f.RetryAfter)
		return Decision{Failure: &f, IsUncounted: true}
	case f.Reason != "" && caller.IsLastAttempt:
		f.Class = failure.NonRetryable // a plain 403 keeps its reason
	default:
		f.Reason = ""
	}
	return Decision{Failure: &f}
}

// recordRefusal is the limiter's. A shared request's gate has called that once for all its callers.
func (p *Permit) recordRefusal() bool {
	if p.caller.SharesRequest {
		return p.circuit.isRefusingShared
	}
	return p.circuit.limiter.recordRefusal(p.holdsSlot)
}

// isOwnRefusal reports whether f is a refusal that the caller got before, although another job has succeeded in between.
func (p *Permit) isOwnRefusal(f *failure.Error, now time.Time) bool {
	if f.Reason == "" {
		return false
	}
	outage := &p.caller.Outage
	if f.Status == http.StatusPaymentRequired {
		outage.PaymentRefusals++
	}
	if refusal := fmt.Sprint(f.Reason, " ", f.Status); outage.Refusal != refusal {
		outage.Refusal, outage.RefusedAt = refusal, now
	}
	// A success during this call is no evidence: the downstream may have recovered just after refusing it.
	return p.priorSuccessAt.After(outage.RefusedAt)
}

// recordFailure counts a failure, and opens the circuit if it must.
func (c *Circuit) recordFailure(caller *Caller, f failure.Error, now time.Time) {
	// The caller brings its failures on other workers, so that many workers do not use up its attempts between them.
	outage := &caller.Outage
	if c.lastResponseAt.After(outage.UpdatedAt) {
		outage.FailureCount = 0
	}
	outage.FailureCount, outage.UpdatedAt = outage.FailureCount+1, now
	c.failureCount, c.cause = max(c.failureCount+1, outage.FailureCount), f
	if len(c.failedCallers) < failureThreshold {
		c.failedCallers[caller.ID] = true
	}

	namesDelay := f.Classify() == failure.Throttled && f.RetryAfter > 0
	if namesDelay {
		c.pausedUntil = now.Add(min(f.RetryAfter, maxProbeInterval))
	}
	if c.openedAt.IsZero() && (c.failureCount >= failureThreshold || f.Classify() == failure.AuthOrQuota || namesDelay) {
		c.openedAt, c.lastProbeAt, c.lastProber = now, now, caller.ID
	}
	if !c.isTripped() && (len(c.failedCallers) == failureThreshold || namesDelay) {
		close(c.tripped)
	}
}
