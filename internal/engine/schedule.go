package engine

import (
	"slices"

	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

// maxInlineValueBytes bounds the earlier outputs that one call carries. The rest are read from the store.
const maxInlineValueBytes = 2 * jobstate.InlineBytes

// runSteps runs the plan's steps, and returns when none is running.
func (j *job) runSteps(ctx workflow.Context) *protocol.StepError {
	if j.isPivoted() || slices.ContainsFunc(j.Plan.Steps, func(s protocol.Step) bool { return s.Run.Pivot }) {
		ctx = j.deferCancel(ctx)
	}
	return runGraph(ctx, j.Plan.Steps, j.replies, j.mayRollBack, j.runPlanStep)
}

// mayRollBack reports whether a failure would undo the job's steps.
func (j *job) mayRollBack() bool { return j.isSaga && !j.isPivoted() }

// runGraph runs each step once its needs are in replies, and returns when none is running. After
// a failure nothing new starts. A saga cancels running steps, to roll back promptly; any
// other job lets them finish, since a retry reuses their outputs, and cancels only those that wait.
func runGraph(
	ctx workflow.Context, steps []protocol.Step, replies map[string]protocol.Reply, mayRollBack func() bool,
	runStep func(workflow.Context, protocol.Step) (protocol.Reply, *protocol.StepError),
) (firstErr *protocol.StepError) {
	stepCtx, cancel := workflow.WithCancel(ctx)
	defer cancel()
	waitCtx, cancelWaits := workflow.WithCancel(stepCtx)
	defer cancelWaits()
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)

	runningCount, finishedCount := 0, 0
	run := func(ctx workflow.Context, step protocol.Step) {
		reply, stepErr := runStep(ctx, step)
		runningCount, finishedCount = runningCount-1, finishedCount+1
		if stepErr == nil {
			replies[step.Name] = reply
		} else if firstErr == nil {
			cancelWaits()
			if firstErr = stepErr; mayRollBack() {
				cancel()
			}
		}
	}

	waiting := slices.Clone(steps)
	for {
		var ready []protocol.Step
		if firstErr == nil && ctx.Err() == nil {
			waiting = slices.DeleteFunc(waiting, func(step protocol.Step) bool {
				if isReady(step, replies) {
					ready = append(ready, step)
					return true
				}
				return false
			})
		}
		runningCount += len(ready)
		if runningCount == 0 {
			break
		}
		if runningCount == 1 && len(ready) == 1 {
			run(stepCtx, ready[0])
			continue
		}
		for _, step := range ready {
			branchCtx := stepCtx
			if step.HasWait() {
				branchCtx = waitCtx
			}
			workflow.Go(branchCtx, func(ctx workflow.Context) { run(ctx, step) })
		}
		previousCount := finishedCount
		_ = workflow.Await(detachedCtx, func() bool { return finishedCount > previousCount })
	}

	switch {
	case firstErr == nil && ctx.Err() != nil:
		return newCanceledError()
	case firstErr == nil && len(waiting) > 0:
		return &protocol.StepError{Reason: results.ReasonInterrupted, Step: waiting[0].Name, Detail: "the plan has a step whose needs can never finish"}
	}
	return firstErr
}

func isReady(step protocol.Step, replies map[string]protocol.Reply) bool {
	for _, name := range step.Needs {
		if _, done := replies[name]; !done {
			return false
		}
	}
	return true
}

func (j *job) newCall(path jobstate.StepPath) protocol.Call {
	return protocol.Call{Pipeline: protocol.VersionName(j.Job.Pipeline, j.format), Location: j.Job.Location, Class: j.Job.Class, Run: j.status.Run, Path: path, ReplacesResult: j.Revision > 0, BypassesCache: j.RerunFrom != ""}
}

func (j *job) collectEarlier(step protocol.Step) protocol.Values {
	upstream := j.Plan.FindUpstream(step)
	return j.collectValues(func(name string) bool { return upstream[name] })
}

// newStepCall returns what a pipeline's step and a Go workflow's have in common.
func (j *job) newStepCall(step protocol.Step) protocol.Call {
	generation, pinned := j.Pinned[step.Name]
	if !pinned {
		generation = j.status.MinGenerations[step.Name]
	}
	call := j.newCall(j.newStepPath(step.Name, generation))
	call.Policy, call.Shape, call.HasNoRecords, call.IsRerun = step.Run.Policy, step.Shape(), j.status.HasNoRecords, step.Name == j.RerunFrom
	// A terminated run may have left no record of a call, unless the step has an undo.
	call.Progress.EffectUnknown = !j.NotBefore.IsZero() && (step.Undo == nil || step.Fallback != nil)
	if step.Run.Pivot {
		call.Progress.EffectUnknown = j.isPivoted() // a pivot's decision is the record of its call
	}
	if step.Run.Pivot || j.mayRollBack() {
		call.Decision = new(j.status.DecisionCount)
	}
	call.MayBeInvalidated = j.status.HasInvalidations && !pinned && (step.Parallel > 0 || step.IsComposite())
	return call
}

func (j *job) runPlanStep(ctx workflow.Context, step protocol.Step) (protocol.Reply, *protocol.StepError) {
	call := j.newStepCall(step)
	call.Input, call.Needs, call.Earlier = j.Job.Input, step.Needs, j.collectEarlier(step)
	// ListedAt reaches only local activities, whose arguments are not recorded, so it may depend on replay.
	if getTaskID(ctx) == j.listingTaskID && !workflow.IsReplaying(ctx) {
		call.ListedAt = j.status.ListedAt
	}
	return j.runWithPivot(ctx, step.Run, func(ctx workflow.Context) (protocol.Reply, *protocol.StepError) { return j.runPath(ctx, step, call) })
}

// collectValues refers to the selected steps' outputs, with copies of the latest ones that fit.
func (j *job) collectValues(isSelected func(name string) bool) protocol.Values {
	values := protocol.Values{}
	freeBytes := maxInlineValueBytes
	for _, step := range slices.Backward(j.Plan.Steps) {
		if !isSelected(step.Name) {
			continue
		}
		reply := j.replies[step.Name]
		value := protocol.Value{Generation: reply.Summary.Generation}
		if len(reply.Output) <= freeBytes {
			value.Output, freeBytes = reply.Output, freeBytes-len(reply.Output)
		}
		values[step.Name] = value
	}
	return values
}
