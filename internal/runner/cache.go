package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// maxFollowedCalls is how many calls an attempt waits for before it makes its own, so that a request that always fails is not sent by one job at a time.
	maxFollowedCalls = 2
	// maxCachedBlobBytes bounds a binary response in an entry, which is read into memory.
	maxCachedBlobBytes = 32 << 20
)

var errMustFollow = errors.New("another job is making the same request")

// cacheAccess is an attempt's use of the cache.
type cacheAccess struct {
	cacheKey cacheKey
	// entryETag is that of the entry which the attempt last read.
	entryETag                 string
	ledFlight, followedFlight *flight
	followedCallCount         int
}

type runFunc = func(context.Context) (protocol.Reply, error)

// withFlights returns run for a step that may share a call. An attempt that must follow another gives up what it has loaded, waits, and runs again.
func (a *attempt) withFlights(run runFunc) runFunc {
	return func(ctx context.Context) (reply protocol.Reply, err error) {
		defer func() {
			if f := a.ledFlight; f != nil && (!f.isQueued || !reply.Pending) {
				a.flights.finish(f)
			}
		}()
		ctx = action.WithRequestHook(ctx, func(context.Context, *action.Request) error {
			if a.ledFlight != nil {
				a.ledFlight.hasCalled.Store(true)
			}
			return nil
		})
		for {
			if reply, err = run(ctx); !errors.Is(err, errMustFollow) {
				return reply, err
			}
			if a.fence.info.IsLocalActivity {
				return reply, failure.New(failure.ReasonWaiting, "%v", errMustFollow)
			}
			if err := a.followFlight(ctx); err != nil {
				return reply, err
			}
		}
	}
}

func (a *attempt) followFlight(ctx context.Context) error {
	waitCtx, cancel := a.cancelOnDrain(ctx)
	defer cancel()
	f := a.followedFlight
	err := a.fence.waitWithoutMemory(ctx, func() error { return a.flights.wait(waitCtx, f, a.hasEntryChanged) })
	if f.hasTimedOut.Load() {
		a.followedCallCount = maxFollowedCalls
	} else if f.hasCalled.Load() {
		a.followedCallCount++
	}
	a.followedFlight, a.permit, a.timeoutErr = nil, nil, nil // any permit has been released
	return err
}

func (a *attempt) hasEntryChanged(ctx context.Context) bool {
	etag, err := a.store.ReadCacheETag(ctx, a.cacheKey.digest)
	return err == nil && etag != a.entryETag
}

// useCache stores a cached output as the step's. isDone is false if the attempt goes on to call.
func (a *attempt) useCache(ctx context.Context, scope *action.Scope) (_ protocol.Reply, isDone bool, _ error) {
	if a.action.Cache != nil && a.cacheKey.digest == "" {
		a.cacheKey = a.computeCacheKey(ctx, scope)
	}
	for shouldRead := a.cacheKey.digest != "" && !a.BypassesCache; shouldRead; {
		outcome, err := a.readCachedOutcome(ctx, scope)
		if err != nil {
			return protocol.Reply{}, true, err
		}
		if outcome != nil {
			a.recordCacheHit(ctx)
			reply, err := a.storeOutcome(ctx, *outcome)
			return reply, true, err
		}
		if a.ledFlight != nil || a.Policy.External || a.followedCallCount >= maxFollowedCalls {
			break
		}
		own := &flight{digest: a.cacheKey.digest, leaderID: a.Path.GenerationsPrefix(), priority: a.Normalize().Priority, isQueued: a.ConditionOnly}
		if f := a.flights.join(own); f != own {
			a.followedFlight = f
			return protocol.Reply{}, true, errMustFollow
		}
		a.ledFlight = own
		shouldRead = a.hasEntryChanged(ctx) // a flight may have ended since the read
	}
	return protocol.Reply{Pending: true}, a.ConditionOnly, nil
}

// readCachedOutcome returns nil if the entry is absent, is older than the step's TTL, or does not pass the step's `expect`.
func (a *attempt) readCachedOutcome(ctx context.Context, scope *action.Scope) (*jobstate.Outcome, error) {
	entry, etag, err := a.store.ReadCacheEntry(ctx, a.cacheKey.digest)
	if a.entryETag = etag; entry == nil || time.Since(entry.StoredAt) >= a.action.Cache.TTL {
		return nil, err
	}
	output := action.Output{JSON: entry.Output, Model: entry.Model}
	if blob := entry.Blob; blob != nil {
		output.Blob = &action.Blob{
			Body: bytes.NewReader(blob.Data), Size: int64(len(blob.Data)), ContentType: blob.ContentType,
			WrapReference: func(reference json.RawMessage) json.RawMessage {
				return bytes.Replace(entry.Output, []byte(jobstate.CachedBlobPlaceholder), reference, 1)
			},
		}
	}
	a.output = output
	defer func() { a.output = action.Output{} }()
	outcome, _, err := a.checkOutput(ctx, new(*scope))
	if f, ok := failure.As(err); ok && (f.Reason == results.ReasonRejected || f.Reason == results.ReasonExpression) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	outcome.Redacted = outcome.Redacted || entry.Redacted
	outcome.Cache = jobstate.CacheUse{Digest: a.cacheKey.digest, StoredAt: entry.StoredAt}
	return &outcome, nil
}

// storeAndCacheOutcome stores the outcome of a call before its entry, so that each entry can be found from the job that wrote it.
func (a *attempt) storeAndCacheOutcome(ctx context.Context, scope *action.Scope, outcome jobstate.Outcome) (protocol.Reply, error) {
	if a.ExternalResult != nil {
		a.cacheKey = cacheKey{digest: a.ExternalResult.CacheDigest, mayChange: true} // an earlier attempt evaluated the request
	}
	if a.cacheKey.mayChange && a.computeCacheKey(ctx, scope).digest != a.cacheKey.digest {
		a.cacheKey = cacheKey{} // an object or the config was replaced during the call, so either version may have been used
	}
	if blob := a.output.Blob; blob == nil || blob.Size <= maxCachedBlobBytes {
		outcome.Cache.Digest = a.cacheKey.digest
	}
	reply, err := a.storeOutcome(ctx, outcome)
	if stored := a.state.Outcome; err == nil && outcome.Cache.Digest != "" && (stored == nil || stored.Attempt.ID == a.record.ID) {
		a.logCacheError("cannot write a cache entry", a.writeCacheEntry(ctx, outcome))
	}
	return reply, err
}

func (a *attempt) writeCacheEntry(ctx context.Context, outcome jobstate.Outcome) error {
	entry := &jobstate.CacheEntry{WorkID: a.Path.WorkID, StoredAt: time.Now().UTC(), Model: outcome.Model, Redacted: outcome.Redacted, Output: outcome.Output}
	if blob := a.output.Blob; blob != nil {
		const copyCount = 4 // the bytes, and their encoding in a buffer that grows
		if err := memory.Reserve(ctx, copyCount*blob.Size); err != nil {
			return err
		}
		entry.Blob, entry.Output = &jobstate.CachedBlob{ContentType: blob.ContentType, Data: make([]byte, blob.Size)}, []byte(jobstate.CachedBlobPlaceholder)
		if _, err := io.ReadFull(io.NewSectionReader(blob.Body, 0, blob.Size), entry.Blob.Data); err != nil {
			return err
		}
		if blob.WrapReference != nil {
			entry.Output = a.definitions.Redactor.JSON(blob.WrapReference(entry.Output))
		}
	}
	return a.store.PutCacheEntry(ctx, outcome.Cache.Digest, entry)
}
