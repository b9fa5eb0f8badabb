package pipeline

import (
	"time"

	"github.com/sqsflow/sqsflow/internal/protocol"
)

// fallbackCircuitTimeout is how long an alternative's circuit stays open before the next alternative is tried.
const fallbackCircuitTimeout = 5 * time.Second

// Plan returns what a workflow knows of a pipeline with steps.
func (c *Config) Plan(p *Pipeline) protocol.Plan {
	return protocol.Plan{Steps: c.planSteps(p.Steps, planContext{parallel: 1, disablesFastPath: p.disablesFastPath})}
}

// planContext is what a step inherits from its pipeline and from the blocks around it.
type planContext struct {
	// parallel is how many items of those blocks run at once.
	parallel int
	// isNested is set for the calls of an item, an iteration, a block or a step with `fallback`.
	isNested                     bool
	isOptional, disablesFastPath bool
}

func (c *Config) planSteps(steps []*Step, outer planContext) (planned []protocol.Step) {
	for _, s := range steps {
		own := outer
		own.parallel, own.isOptional = outer.parallel*max(s.Parallel, 1), outer.isOptional || s.Optional
		own.isNested = outer.isNested || s.Each != nil || s.Repeat != nil || s.Steps != nil || s.Fallback != nil
		step := protocol.Step{Name: s.Name, Needs: s.Needs, Parallel: s.Parallel, Optional: s.Optional, Steps: c.planSteps(s.Steps, own)}
		for i, a := range append([]*Step{s}, s.Fallback...) {
			alternative := c.planAlternative(a, own)
			alternative.Run.NoSideEffects = s.Fallback != nil && a.spec.NoSideEffects && !s.Pivot
			if i < len(s.Fallback) {
				alternative.Run.OpenCircuitTimeout = fallbackCircuitTimeout
			}
			if i == 0 {
				step.Run, step.Undo = alternative.Run, alternative.Undo
			} else {
				step.Fallback = append(step.Fallback, alternative)
			}
		}
		if s.Kind == KindJQ && step.Run.Local {
			step.Parallel = min(step.Parallel, protocol.ItemsPerTask) // more would only wait for the same cores
		}
		if s.Poll != nil {
			step.Poll = &protocol.Poll{Every: s.Poll.Every, For: s.Poll.For}
		}
		if s.Repeat != nil {
			step.MaxIterations = s.Repeat.MaxIterations
		}
		planned = append(planned, step)
	}
	return planned
}

func (c *Config) planAlternative(s *Step, context planContext) protocol.Alternative {
	alternative := protocol.Alternative{Run: c.planAction(s, &s.Action)}
	if alternative.Run.Pivot = s.Pivot; !context.disablesFastPath {
		alternative.Run.Local = isLocal(s, context.parallel)
		alternative.Run.MayHandOff = alternative.Run.AllowsHandoff() && s.Undo == nil && !context.isNested && !s.spec.IsBilled
	}
	if context.isOptional && s.Retry.OutageTimeout == 0 {
		alternative.Run.TransientTimeout = protocol.OptionalOutageTimeout
	}
	if s.Undo != nil {
		alternative.Undo = new(c.planAction(s, s.Undo))
	}
	return alternative
}

func (c *Config) planAction(s *Step, a *Action) protocol.Action {
	planned := protocol.Action{
		Timeout: a.Timeout, Heartbeat: a.Heartbeat, External: a.Kind == KindActivity, Wait: a.spec.Wait,
		Attempts: a.Retry.Attempts, Initial: a.Retry.Initial, Max: a.Retry.Max, FailUnknown: a.Retry.FailUnknown, OutageTimeout: a.Retry.OutageTimeout,
	}
	if s.Pool != "" {
		planned.TaskQueue = protocol.PoolQueue(c.TaskQueue, s.Pool)
		// Only the pool's workers need have the variables that its steps read.
		planned.ChecksConditionFirst = (c.Pools[s.Pool].Rate > 0 && a.When != nil || s.cache.ttl > 0) && s.Repeat == nil && !a.When.Usage().ReadsEnv()
	}
	return planned
}

// isLocal reports whether a step's first attempt may be lost with its workflow task and repeated.
func isLocal(s *Step, parallel int) bool {
	switch {
	case s.Undo != nil, s.Pool != "", s.MaxBatchSize() > 1, s.Pivot:
		return false
	case s.spec.Wait != "":
		return true
	case s.Kind == KindActivity:
		return !s.Retry.FailUnknown // only its argument is evaluated locally
	}
	// Local items hold their workflow task open, so no more can run at once than one task starts.
	return s.Kind == KindJQ || s.Timeout <= protocol.MaxLocalTimeout && parallel <= protocol.ItemsPerTask
}
