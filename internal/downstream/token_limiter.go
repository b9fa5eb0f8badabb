package downstream

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

const (
	// tokenRateShare leaves room in each minute of a provider's limit for tokenBurst and for errors of estimation.
	tokenRateShare = 0.95
	// tokenBurst is how long before their scheduled time tokens may be used.
	tokenBurst = time.Second
	// claimDuration has the tokens that a busy worker claims at once, and that an idle one may keep or owe.
	claimDuration = 500 * time.Millisecond
	// maxReservation bounds the time for which one wrong estimate can stop a pool.
	maxReservation = time.Minute
	// estimateSampleCount is about how many recent calls an estimate averages.
	estimateSampleCount = 16
)

// ClaimFunc takes the next duration of a schedule that all workers share, and returns when that starts.
// A negative duration is given back. It fails only once ctx has ended.
type ClaimFunc func(ctx context.Context, duration time.Duration) (startAt time.Time, err error)

// TokenLimiter paces one worker's calls within a token rate that it shares with
// other workers. It claims only what its waiters need, so an idle worker has no share.
type TokenLimiter struct {
	tokensPerSecond float64
	// changed is signaled when a claim may have become necessary.
	changed chan struct{}

	mu      sync.Mutex
	waiters fairqueue.Queue[*TokenReservation]
	// balance is the claimed tokens that no call has reserved. It is negative after calls exceeded their estimates.
	balance    float64
	estimators map[Step]*tokenEstimator
}

// NewTokenLimiter returns a limiter, which grants nothing until Run is called.
func NewTokenLimiter(tokensPerSecond float64) *TokenLimiter {
	return &TokenLimiter{tokensPerSecond: tokensPerSecond * tokenRateShare, changed: make(chan struct{}, 1), estimators: map[Step]*tokenEstimator{}}
}

// Run claims tokens for the waiters until ctx ends.
func (l *TokenLimiter) Run(ctx context.Context, claim ClaimFunc) {
	for {
		var claimStarts <-chan time.Time
		changed, tokenCount := l.changed, l.planClaim()
		if tokenCount != 0 {
			startAt, err := claim(ctx, time.Duration(min(tokenCount/l.tokensPerSecond, time.Hour.Seconds())*float64(time.Second)))
			if err != nil {
				return
			} else if tokenCount < 0 {
				continue
			}
			changed, claimStarts = nil, time.After(time.Until(startAt)-tokenBurst)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-claimStarts:
			l.mu.Lock()
			l.addTokens(tokenCount)
			l.mu.Unlock()
		}
	}
}

// planClaim returns the tokens to claim. A negative count has been taken from the balance, and is to be given back.
func (l *TokenLimiter) planClaim() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	claimSize, balance := l.tokensPerSecond*claimDuration.Seconds(), l.balance
	if next := l.waiters.Peek(); next != nil {
		estimate := next.Value.estimateTokens()
		return max(estimate, min(estimate*float64(l.waiters.Len()), math.Floor(claimSize))) - balance
	}
	if math.Abs(balance) <= claimSize {
		return 0
	}
	l.balance = min(balance, 0)
	return -balance
}

// addTokens serves the waiters that the new balance covers. It is called with mu held, after any change.
func (l *TokenLimiter) addTokens(tokenCount float64) {
	l.balance += tokenCount
	for next := l.waiters.Peek(); next != nil && next.Value.estimateTokens() <= l.balance; next = l.waiters.Peek() {
		reservation := next.Value
		reservation.reservedTokens = reservation.estimateTokens()
		l.balance -= reservation.reservedTokens
		l.waiters.Serve(next)
		close(reservation.granted)
	}
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// TokenReservation is one call's request for tokens. It must be released.
type TokenReservation struct {
	limiter   *TokenLimiter
	entry     *fairqueue.Entry[*TokenReservation]
	estimator *tokenEstimator
	predicted action.TokenCounts
	granted   chan struct{}
	// reservedTokens is what Release gives back.
	reservedTokens float64
}

// Reserve queues a call of step, whose request alone suggests the predicted tokens.
func (l *TokenLimiter) Reserve(key fairqueue.Key, step Step, predicted action.TokenCounts) *TokenReservation {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.estimators[step] == nil {
		l.estimators[step] = &tokenEstimator{}
	}
	r := &TokenReservation{limiter: l, estimator: l.estimators[step], predicted: predicted, granted: make(chan struct{})}
	r.entry = l.waiters.Push(key, r)
	l.addTokens(0)
	return r
}

// Granted is closed once the call may start.
func (r *TokenReservation) Granted() <-chan struct{} { return r.granted }

// estimateTokens returns a whole number, so that the balance has no rounding error.
func (r *TokenReservation) estimateTokens() float64 {
	return math.Ceil(min(max(r.estimator.estimateTokens(r.predicted), 1), r.limiter.tokensPerSecond*maxReservation.Seconds()))
}

// Correct replaces the granted estimate by the tokens that the call used.
func (r *TokenReservation) Correct(used action.TokenCounts) {
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	r.estimator.addSample(r.predicted, used)
	r.limiter.addTokens(r.reservedTokens - float64(used.Input+used.Output))
	r.reservedTokens = 0
}

// Consume counts the granted estimate as used.
func (r *TokenReservation) Consume() {
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	r.reservedTokens = 0
}

// Release leaves the queue, or gives the tokens back unless Correct or Consume was called. It does nothing for nil.
func (r *TokenReservation) Release() {
	if r == nil {
		return
	}
	r.limiter.mu.Lock()
	defer r.limiter.mu.Unlock()
	r.limiter.waiters.Remove(r.entry)
	r.limiter.addTokens(r.reservedTokens)
	r.reservedTokens = 0
}

// tokenEstimator has moving averages over the calls of one step.
type tokenEstimator struct {
	sampleCount                           float64
	predictedInput, usedInput, usedOutput float64
}

func (e *tokenEstimator) estimateTokens(predicted action.TokenCounts) float64 {
	if e.sampleCount == 0 {
		return float64(predicted.Input + predicted.Output)
	}
	return float64(predicted.Input)*e.usedInput/max(e.predictedInput, 1) + e.usedOutput
}

func (e *tokenEstimator) addSample(predicted, used action.TokenCounts) {
	e.sampleCount = min(e.sampleCount+1, estimateSampleCount)
	e.predictedInput += (float64(predicted.Input) - e.predictedInput) / e.sampleCount
	e.usedInput += (float64(used.Input) - e.usedInput) / e.sampleCount
	e.usedOutput += (float64(used.Output) - e.usedOutput) / e.sampleCount
}
