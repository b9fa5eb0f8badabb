package jobs

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
)

const (
	// maxJobsPerSecond leaves room for workers within a namespace's default limits: 2,400 requests
	// a second on a server of one's own, and 500 actions a second on Temporal Cloud.
	maxJobsPerSecond  = 200
	maxConcurrentJobs = 16
)

// ForEach calls do for each item, concurrently and at a rate that Temporal allows. It stops at the first error.
func ForEach[T any](ctx context.Context, items []T, do func(context.Context, T) error) error {
	limiter := rate.NewLimiter(maxJobsPerSecond, maxConcurrentJobs)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentJobs)
	var waitErr error
	for _, item := range items {
		if waitErr = limiter.Wait(groupCtx); waitErr != nil {
			break
		}
		group.Go(func() error { return do(groupCtx, item) })
	}
	return cmp.Or(group.Wait(), waitErr)
}
