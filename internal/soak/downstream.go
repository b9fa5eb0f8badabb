package soak

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

const (
	// slowLatency exceeds the visibility timeout, and a heartbeat timeout plus the retry delay.
	slowLatency = 15 * time.Second
	// mediumLatency fits in a local activity, and is long enough for a handoff and for an overlap to be detected.
	mediumLatency = 1500 * time.Millisecond

	downstreamFaultDuration = 4 * time.Second
	// outageDuration keeps a circuit open for long enough that a step falls back.
	outageDuration = 8 * time.Second
)

// downstreamFault wraps the downstream's handler.
type downstreamFault func(next harness.Handler) harness.Handler

func refuseEveryCall(status int, body string) downstreamFault {
	return func(harness.Handler) harness.Handler {
		return func(context.Context, harness.Call) harness.Response {
			return harness.Response{Status: status, Body: body}
		}
	}
}

func throttleHalfOfCalls(next harness.Handler) harness.Handler {
	return func(ctx context.Context, call harness.Call) harness.Response {
		if call.Sequence%2 == 0 {
			return next(ctx, call)
		}
		return harness.Response{Status: http.StatusTooManyRequests, Body: "{}", Header: http.Header{"Retry-After": {"1"}}}
	}
}

// delayEveryCall exceeds the timeout of localFields, and makes each call on the fast path hand off.
func delayEveryCall(next harness.Handler) harness.Handler {
	return harness.After(2500*time.Millisecond, next)
}

// lastFor returns a function that applies f for d, once the previous downstream fault has ended.
func (f downstreamFault) lastFor(d time.Duration) func(*runner, context.Context) error {
	return func(r *runner, ctx context.Context) error {
		r.downstreamFaultLock.Lock()
		defer r.downstreamFaultLock.Unlock()
		r.downstreamFault.Store(&f)
		defer r.downstreamFault.Store(nil)
		return harness.Sleep(ctx, d)
	}
}

// registerHandlers makes the downstream respond as each job specifies. It ignores
// idempotency keys and every response is unique, so a repeated call is always detected.
func (r *runner) registerHandlers(soakCtx context.Context) {
	hadSlowCall := make([]atomic.Bool, len(r.jobs))
	handleCall := func(ctx context.Context, call harness.Call) harness.Response {
		var body requestBody
		if err := json.Unmarshal([]byte(call.Body), &body); err != nil || body.Job >= len(r.jobs) {
			return harness.Response{Status: http.StatusBadRequest, Body: fmt.Sprintf("%q", call.Body)}
		}
		if call.Path == lookupPath {
			return job{HasMediumLatency: body.Topic%2 == 0}.handleCall(ctx, call, nil)
		}
		j := r.jobs[body.Job]
		if j.Kind == kindSignal && call.Path == firstPath {
			r.signalSenders.Go(func() { r.sendSignals(soakCtx, j, call.Sequence) })
		}
		return j.handleCall(ctx, call, &hadSlowCall[body.Job])
	}
	for _, path := range allPaths {
		r.harness.Downstream.Handle(path, func(ctx context.Context, call harness.Call) harness.Response {
			if fault := r.downstreamFault.Load(); fault != nil {
				return (*fault)(handleCall)(ctx, call)
			}
			return handleCall(ctx, call)
		})
	}
}

func (j job) handleCall(ctx context.Context, call harness.Call, hadSlowCall *atomic.Bool) harness.Response {
	latency := time.Duration(call.Sequence%40) * time.Millisecond
	if j.HasMediumLatency {
		latency = mediumLatency
	}
	if j.SlowPath == call.Path && !hadSlowCall.Swap(true) {
		latency = slowLatency
	}
	if harness.Sleep(ctx, latency) != nil {
		return harness.Response{}
	}
	response := harness.JSON(map[string]int{"serial": call.Sequence})
	shouldFail := j.IsFlaky && call.Attempt == 1
	switch {
	case shouldFail && j.ID%2 == 0:
		return harness.Response{Status: http.StatusServiceUnavailable}
	case j.RefusedPath == call.Path:
		response = harness.Response{Status: http.StatusUnprocessableEntity}
	}
	response.Lost = shouldFail
	return response
}
