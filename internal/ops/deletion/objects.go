package deletion

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/objectstore"
	"github.com/sqsflow/sqsflow/results"
)

// deleteObjects erases all that the store has of workID, which is job or one of its children.
func (d Deleter) deleteObjects(ctx context.Context, job *Job, workID string) error {
	if d.Store == nil {
		return nil
	}
	store := versionStore{(*objectstore.Handle)(d.Store.Store).Store(), d.S3}
	own, err := store.listVersions(ctx, jobstate.JobPrefix(workID))
	if err != nil {
		return err
	}
	cacheKeys, err := d.Store.ListCacheKeys(ctx, workID)
	if err != nil {
		return err
	}
	var cached []version
	for _, key := range cacheKeys {
		versions, err := store.listKeyVersions(ctx, key)
		if err != nil {
			return err
		}
		cached = append(cached, versions...)
	}
	if job.ObjectCount += len(cached) + len(own); d.DryRun {
		return nil
	}
	if err := store.deleteVersions(ctx, cached); err != nil {
		return err
	}
	var started, others []version
	for _, v := range own {
		if v.isLatest && jobstate.IsSingletonKey(workID, v.key) {
			if err := d.removeFromLock(ctx, store, workID, v.key); err != nil {
				return err
			}
		}
		if jobstate.IsStartedKey(v.key) {
			started = append(started, v)
		} else {
			others = append(others, v)
		}
	}
	if err := store.deleteVersions(ctx, started); err != nil {
		return err
	}
	return store.deleteVersions(ctx, others)
}

// removeFromLock erases a job from its singleton's lock, which other jobs may be using, and deletes a lock that is then empty.
func (d Deleter) removeFromLock(ctx context.Context, store versionStore, workID, singletonKey string) error {
	singleton, err := d.Store.ReadRecord[jobstate.Singleton](ctx, singletonKey)
	if errors.Is(err, results.ErrNotFound) {
		return nil
	}
	if err != nil {
		return err
	}
	key, wasLatest := jobstate.LockKey(singleton.Key), false
	lock, err := d.Store.UpdateRecord[jobstate.Lock](ctx, key, func(lock *jobstate.Lock) error {
		wasLatest = lock.Latest != nil && lock.Latest.WorkID == workID
		lock.RemoveJob(workID)
		return nil
	})
	if err != nil {
		return err
	}
	if wasLatest {
		d.PrintNote(fmt.Sprintf("%s had the highest version of its singleton key, so a lower version can now run", workID))
	}
	if lock.IsEmpty() {
		// The ETag is read first, so that it cannot be that of a later lock which has a holder.
		_, etag, err := store.Get(ctx, key, 1)
		if err == nil {
			lock, err = d.Store.ReadLock(ctx, singleton.Key)
		}
		if err == nil && lock.IsEmpty() {
			err = store.deleteIfMatch(ctx, key, etag)
		}
		if err != nil && !errors.Is(err, results.ErrNotFound) {
			return err
		}
	}
	versions, err := store.listKeyVersions(ctx, key)
	if err != nil {
		return err
	}
	return store.deleteVersions(ctx, slices.DeleteFunc(versions, func(v version) bool { return v.isLatest && !v.isDeleteMarker }))
}
