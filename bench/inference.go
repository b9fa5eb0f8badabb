package main

import (
	"context"
	"math"
)

// inferenceBenchmark runs pipelines of model calls against a fake model server.
type inferenceBenchmark struct{ downstreamBenchmark }

func (b *inferenceBenchmark) run(ctx context.Context, r runner) error {
	return b.printTables(ctx, r, []downstreamTable{
		b.newBatchTable(),
		b.newTokenRateTable(),
		b.newSingleJobTable(),
		b.newCacheTable(),
		b.newEditTable(),
		b.newStorageTable(),
		b.newPriorityTable(),
	})
}

// scaleCount returns at least 1.
func (b *inferenceBenchmark) scaleCount(count int) int {
	return max(int(math.Round(float64(count)*b.scale)), 1)
}
