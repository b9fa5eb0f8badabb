package recordstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/results"
)

// ReadCacheEntry returns nil for an entry that is absent or cannot be decoded. etag is empty only if it is absent.
func (s *Store) ReadCacheEntry(ctx context.Context, digest string) (entry *jobstate.CacheEntry, etag string, err error) {
	data, etag, err := s.objects.Get(ctx, jobstate.CacheKey(digest), objectstore.NoLimit)
	if errors.Is(err, results.ErrNotFound) {
		return nil, "", nil
	}
	if err != nil {
		return nil, "", err
	}
	entry = new(jobstate.CacheEntry)
	if _, err := s.decodeInto(data, entry); err != nil || entry.Output == nil {
		entry = nil
	}
	return entry, etag, nil
}

// ReadCacheETag returns an entry's ETag, or "" if it is absent.
func (s *Store) ReadCacheETag(ctx context.Context, digest string) (string, error) {
	_, etag, err := s.objects.Get(ctx, jobstate.CacheKey(digest), 1)
	if errors.Is(err, results.ErrNotFound) {
		return "", nil
	}
	return etag, err
}

// PutCacheEntry creates or replaces an entry. Of concurrent replacements, one is stored.
func (s *Store) PutCacheEntry(ctx context.Context, digest string, entry *jobstate.CacheEntry) error {
	data, err := s.encodeRecord(entry)
	if err != nil {
		return fmt.Errorf("encode %s: %w", s.objects.URL(jobstate.CacheKey(digest)), err)
	}
	object := objectstore.NewJSONObject(jobstate.CacheKey(digest), data)
	if created, err := s.objects.Put(ctx, object); created || err != nil {
		return err
	}
	if object.ETag, err = s.ReadCacheETag(ctx, digest); err == nil {
		_, err = s.objects.Put(ctx, object)
	}
	return err
}

// ListCacheKeys returns the key of each cache entry that a job has written. It reads the job's outcomes, so it must precede their deletion.
func (s *Store) ListCacheKeys(ctx context.Context, workID string) ([]string, error) {
	state, err := s.listRecords(ctx, workID, jobstate.JobPrefix(workID))
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	keys := map[string]bool{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(MaxConcurrentReads)
	for path := range state.Records {
		if !state.Has(path, jobstate.RecordOutcome) {
			continue
		}
		group.Go(func() error {
			outcome, err := s.ReadOutcomePreview(ctx, path)
			if errors.Is(err, results.ErrNotFound) {
				return nil // it has expired since the listing
			}
			if err == nil && outcome.Cache.Digest != "" && !outcome.Cache.IsHit() {
				mu.Lock()
				defer mu.Unlock()
				keys[jobstate.CacheKey(outcome.Cache.Digest)] = true
			}
			return err
		})
	}
	err = group.Wait()
	return slices.Sorted(maps.Keys(keys)), err
}
