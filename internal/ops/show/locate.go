package show

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/pipeline"
)

var (
	namePattern    = regexp.MustCompile(`^[\w-]+(?:\.[\w-]+|\[\d{1,9}])*$`)
	segmentPattern = regexp.MustCompile(`\.?[\w-]+|\[\d+]`)
)

// locator finds the paths that a job has used most recently. Its maps are keyed by the path of generation 0.
type locator struct {
	state  *jobstate.JobState
	digest string
	// latest has the highest generation with a record, and bodies the highest with a list or a nested record.
	latest, bodies map[jobstate.StepPath]int
}

// newLocator ignores the records of a rerun that has not replaced the job's result.
func newLocator(state *jobstate.JobState, digest string) locator {
	l := locator{state: state, digest: digest, latest: map[jobstate.StepPath]int{}, bodies: map[jobstate.StepPath]int{}}
	raiseGeneration := func(generations map[jobstate.StepPath]int, path jobstate.StepPath) {
		generations[path.WithGeneration(0)] = max(generations[path.WithGeneration(0)], path.Generation)
	}
	for path := range state.Records {
		if !path.HasDigest(digest) || isAfterResult(state, path) {
			continue
		}
		l.digest = path.Digest // as the listing shortens it
		for i, ancestor := range path.Ancestors() {
			if raiseGeneration(l.latest, ancestor); i > 0 || state.Has(path, jobstate.RecordItems) {
				raiseGeneration(l.bodies, ancestor)
			}
		}
	}
	return l
}

func isAfterResult(state *jobstate.JobState, path jobstate.StepPath) bool {
	if state.Result == nil {
		return false
	}
	summary, isCommitted := state.Result.Steps[path.Step]
	return isCommitted && path.TopLevel().Generation > summary.Generation
}

func (l locator) findLatest(path jobstate.StepPath) jobstate.StepPath {
	return path.WithGeneration(l.latest[path.WithGeneration(0)])
}

// findPath returns the latest generation of the step, item or iteration with a name such as pages[3].facts. It may have no records.
// p is nil if the config lacks the job's pipeline.
func (l locator) findPath(p *pipeline.Pipeline, name string) (jobstate.StepPath, error) {
	if !namePattern.MatchString(name) {
		return jobstate.StepPath{}, fmt.Errorf("%q is not the name of a step: write it as in charge, notes[3] or pages[3].facts", name)
	}
	segments := segmentPattern.FindAllString(name, -1)
	path := l.findLatest(jobstate.StepPath{WorkID: l.state.WorkID, Digest: l.digest, Step: segments[0]})
	for _, segment := range segments[1:] {
		body := path
		if generation, hasBody := l.bodies[path.WithGeneration(0)]; hasBody {
			body.Generation = generation
		}
		index, _ := strconv.Atoi(strings.Trim(segment, "[]"))
		_, isRepeat := l.latest[body.WithIteration(0)]
		if p != nil && path.Iteration() == nil { // the first iteration has no record until it ends
			step := p.Step(path.DefinitionName())
			isRepeat = isRepeat || step != nil && step.Repeat != nil && (step.Each == nil || path.Index() != nil)
		}
		switch stepName, isStep := strings.CutPrefix(segment, "."); {
		case isStep && (isRepeat || l.state.Has(body, jobstate.RecordItems)):
			return path, fmt.Errorf("step %s runs once for each item or iteration: name one, as in %[1]s[0]%s", path.Name(), segment)
		case isStep:
			path = body.WithStep(stepName)
		case l.state.Has(body, jobstate.RecordItems):
			path = body.WithItem(index)
		case isRepeat:
			path = body.WithIteration(index)
		default:
			return path, fmt.Errorf("step %s of %s has no stored items or iterations", path.Name(), path.WorkID)
		}
		path = l.findLatest(path)
	}
	return path, nil
}

// findEarlier returns the latest generation of each output that the step at path can read.
func (l locator) findEarlier(p *pipeline.Pipeline, path jobstate.StepPath) jobstate.Generations {
	earlier := jobstate.Generations{}
	addValue := func(key string) { earlier[key] = l.findLatest(path.FindValue(key, 0)).Generation }
	for _, ancestor := range path.Ancestors() {
		if iteration := ancestor.Iteration(); iteration != nil && *iteration > 0 {
			addValue(ancestor.DefinitionName() + jobstate.PreviousSuffix)
		}
		siblings, prefix := p.Steps, ""
		if blockName, _, isInner := strings.CutLast(ancestor.DefinitionName(), "."); isInner {
			siblings, prefix = p.Step(blockName).Steps, blockName+"."
		}
		var plan protocol.Plan
		for _, sibling := range siblings {
			plan.Steps = append(plan.Steps, protocol.Step{Name: sibling.Name, Needs: sibling.Needs})
		}
		for name := range plan.FindUpstream(protocol.Step{Name: ancestor.StepName()}) {
			addValue(prefix + name)
		}
	}
	return earlier
}
