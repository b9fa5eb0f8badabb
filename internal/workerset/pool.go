package workerset

import (
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/pipeline"
)

// configurePoolSlots returns the activity slots of a pool that has a concurrency. If its calls can share a request, there
// are enough for a full batch in each of the pool's slots and for one that is filling, and the runner limits the requests.
func (s *Set) configurePoolSlots(cfg *pipeline.Config, pool string) int {
	concurrency, batchSize := cfg.Pools[pool].Concurrency, 1
	for _, p := range cfg.Pipelines {
		for step := range p.AllSteps() {
			for _, action := range []*pipeline.Action{&step.Action, step.Undo} {
				if step.Pool == pool && action != nil {
					batchSize = max(batchSize, action.MaxBatchSize())
				}
			}
		}
	}
	if batchSize == 1 {
		return concurrency
	}
	s.options.Runner.SetPoolConcurrency(protocol.PoolQueue(cfg.TaskQueue, pool), concurrency)
	return max(min((concurrency+1)*batchSize, computeActivitySlots(memory.ProcessBudget().Limit())), concurrency)
}
