package explain

import (
	"maps"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// buildSteps returns the status of each step that has a record, in the order of p, which may be nil, and then of attempts.
func (s *storedRecords) buildSteps(p *pipeline.Pipeline, attempts []Attempt) []Step {
	current := s.findLatestPaths()
	steps := map[string]*Step{}
	for _, a := range attempts {
		if !a.isPlainActivity {
			steps[a.Step] = &Step{Name: a.Step, Status: StatusUnfinished, Generation: a.Generation}
		}
	}
	for name, path := range current {
		steps[name] = &Step{Name: name, Status: s.byPath[path].status(), Generation: path.Generation}
		if outcome := s.findOutcome(path); outcome != nil {
			steps[name].applySummary(outcome.Summary, p)
		}
	}
	if result := s.result(); result != nil {
		for name, summary := range result.Steps {
			current[name], steps[name] = jobstate.ResultPath(result, name), &Step{Name: name, Status: summary.Status, Generation: summary.Generation}
			steps[name].applySummary(summary, p)
		}
	}
	for _, r := range s.findLatestNested(current) {
		name := r.Path.DefinitionName()
		if steps[name] == nil {
			steps[name] = &Step{Name: name, Status: StatusUnfinished}
		}
		if steps[name].countCacheHit(r.preview); name != r.Path.Name() {
			steps[name].countItem(r, p)
		} else if steps[name].Status, steps[name].Generation = r.status(), r.Path.Generation; r.preview != nil {
			steps[name].applySummary(r.preview.Summary, p)
		}
	}
	for name, path := range current {
		steps[name].countCacheHit(s.findOutcome(path))
	}
	for name, step := range steps {
		if _, isTopLevel := current[name]; !isTopLevel && len(step.Items) == 1 && step.Status == StatusUnfinished {
			step.Status = slices.Collect(maps.Keys(step.Items))[0] // a step of an each block has only its items' statuses
		}
	}

	var names []string
	if p != nil {
		names = listStepNames("", p.Steps)
	}
	for _, a := range attempts {
		names = append(names, a.Step)
	}
	ordered := make([]Step, 0, len(steps))
	for _, name := range append(names, slices.Sorted(maps.Keys(steps))...) {
		if step := steps[name]; step != nil {
			ordered = append(ordered, *step)
			delete(steps, name)
		}
	}
	return ordered
}

// listStepNames returns each step's name, followed by those of its block.
func listStepNames(prefix string, steps []*pipeline.Step) (names []string) {
	for _, step := range steps {
		names = append(append(names, prefix+step.Name), listStepNames(prefix+step.Name+".", step.Steps)...)
	}
	return names
}

// findLatestNested returns the latest generation of each item, iteration and inner step. A block
// keeps its inner records through a rollback, so those may be under an earlier generation than current's.
func (s *storedRecords) findLatestNested(current map[string]jobstate.StepPath) map[string]*pathRecords {
	latest := map[string]*pathRecords{}
	for _, r := range s.paths {
		top := current[r.Path.Step]
		if r.Path.IsNested() && !r.isUndo() && (r.Path.TopLevel() == top || r.Path.IsInComposite() && r.Path.HasDigest(top.Digest)) {
			latest[r.Path.Name()] = r
		}
	}
	return latest
}

// findLatestPaths returns each step's last listed path under the input digest that was used most recently.
func (s *storedRecords) findLatestPaths() map[string]jobstate.StepPath {
	lastUsed := map[string]time.Time{}
	for _, r := range s.paths {
		if t := r.lastActivityTime(); t.After(lastUsed[r.Path.Digest]) {
			lastUsed[r.Path.Digest] = t
		}
	}
	latest := map[string]jobstate.StepPath{}
	for _, r := range s.paths {
		if other, ok := latest[r.Path.Step]; !ok || !lastUsed[r.Path.Digest].Before(lastUsed[other.Digest]) {
			latest[r.Path.Step] = r.Path.TopLevel()
		}
	}
	return latest
}

func (r *pathRecords) lastActivityTime() (t time.Time) {
	if intent := r.intent(); intent != nil {
		t = intent.Start
	}
	// An inherited outcome is older than its generation's intent.
	if r.preview != nil && r.preview.Attempt.End.After(t) {
		t = r.preview.Attempt.End
	}
	return t
}

// status accepts a nil r, for a path with no records.
func (r *pathRecords) status() results.Status {
	switch {
	case r == nil:
		return StatusUnfinished
	case r.Settled != nil && r.Settled.Undone:
		return StatusUndone
	case r.preview != nil && !r.preview.Status.Accepted():
		return r.preview.Status
	case r.Settled != nil && r.Settled.EffectKept:
		return StatusEffectKept
	case r.Retired != nil:
		return StatusRetired
	case r.preview == nil:
		return StatusUnfinished
	}
	return r.preview.Status
}

func (s *Step) applySummary(summary results.Summary, p *pipeline.Pipeline) {
	if s.Model, s.Redacted, s.Alternative = summary.Model, summary.Redacted, summary.Alternative; summary.Failure != nil {
		s.Detail = summary.Failure.Detail
	}
	s.Edited = s.Status.Accepted() && s.hasOtherDefinition(summary, p)
}

// countCacheHit takes nil for a path with no outcome.
func (s *Step) countCacheHit(outcome *recordstore.OutcomePreview) {
	if outcome != nil && outcome.Cache.IsHit() {
		s.CacheHitCount++
	}
}

func (s *Step) countItem(item *pathRecords, p *pipeline.Pipeline) {
	if s.Items == nil {
		s.Items = map[results.Status]int{}
	}
	s.Items[item.status()]++
	if item.status().Accepted() {
		s.Redacted = s.Redacted || item.preview.Redacted
		s.Edited = s.Edited || s.Status != StatusRetired && s.hasOtherDefinition(item.preview.Summary, p)
	}
}

func (s *Step) hasOtherDefinition(summary results.Summary, p *pipeline.Pipeline) bool {
	return p != nil && p.Step(s.Name) != nil && summary.Definition != "" && summary.Definition != p.Step(s.Name).Digest
}

// hasUnfinishedRerun reports whether a rerun has begun since result was accepted. A retired record
// alone does not show that: a failed rerun leaves one on a step that a later result may still contain.
func (s *storedRecords) hasUnfinishedRerun(result *results.Result) bool {
	return slices.ContainsFunc(s.paths, func(r *pathRecords) bool {
		return r.Retired != nil && r.Retired.At.After(result.CompletedAt) ||
			!s.state.IsCommitted(r.Path) && r.lastActivityTime().After(result.CompletedAt)
	})
}

// listModels returns the models that produced result. The summary of an each step names one only if all its items agree.
func (s *storedRecords) listModels(result *results.Result) []string {
	models := map[string]bool{}
	for _, summary := range result.Steps {
		models[summary.Model] = true
	}
	for _, r := range s.paths {
		if r.Path.IsNested() && r.status().Accepted() && r.Path.TopLevel() == jobstate.ResultPath(result, r.Path.Step) {
			models[r.preview.Model] = true
		}
	}
	delete(models, "")
	return slices.Sorted(maps.Keys(models))
}
