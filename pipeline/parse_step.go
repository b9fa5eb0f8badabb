package pipeline

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

const (
	maxSteps    = 200
	maxParallel = 1000
)

var (
	kindFields   = stepkind.ListNames()
	actionFields = slices.Concat(kindFields, []string{"when", "timeout", "heartbeat", "retry"})
	stepFields   = slices.Concat([]string{"name", KindBlock}, actionFields,
		[]string{"needs", "each", "batch", "parallel", "poll", "optional", "expect", "pool", "undo", "repeat", "fallback", "side_effects", "pivot", "cache_ttl"})
)

func (c *Config) parseSteps(f yamlfield.Field) (steps []*Step, names []string) {
	top := stepList{access: yamlfield.Access{Fields: []string{expr.FieldInput, expr.FieldSteps, expr.FieldWorkID}}, stepCount: new(0)}
	return c.parseStepList(f, top)
}

// stepList is the context of a pipeline's steps, or of a block's.
type stepList struct {
	// access is what the steps may read besides each other.
	access yamlfield.Access
	// depth counts the enclosing blocks. stepCount counts the pipeline's steps, inner steps and alternatives.
	depth     int
	stepCount *int
}

// addSteps counts steps, and reports whether the pipeline is within its limit.
func (l stepList) addSteps(f yamlfield.Field, count int) bool {
	before := *l.stepCount
	if *l.stepCount += count; before == 0 && count > maxSteps {
		f.Report(fmt.Sprintf("has %d steps, and the limit is %d", count, maxSteps), "repeat a step with each, or split the pipeline")
	} else if before <= maxSteps && *l.stepCount > maxSteps {
		f.Report(fmt.Sprintf("takes the pipeline past its limit of %d steps, which includes inner steps and fallbacks", maxSteps), "repeat a step with each, or split the pipeline")
	}
	return *l.stepCount <= maxSteps
}

func (c *Config) parseStepList(f yamlfield.Field, list stepList) (steps []*Step, names []string) {
	items := f.Items()
	if !list.addSteps(f, len(items)) {
		return nil, nil
	}
	if f.IsEmptyList() {
		f.Report("is empty", "add a step")
	}
	sections := make([]yamlfield.Section, len(items))
	for i, item := range items {
		sections[i] = item.WithName("a step").Section(stepFields...)
		nameField := sections[i].Get("name").Require("my_step")
		name := nameField.TextMatching(namePattern, nameFix)
		if name != "" && slices.Contains(names, name) {
			nameField.Report(fmt.Sprintf("%q is taken by an earlier step", name), "give each step its own name")
		} else if name != "" && slices.Contains(list.access.Steps, name) {
			nameField.Report(fmt.Sprintf("%q is taken by a step outside this block, which .steps.%s would also name", name, name), "give this step another name")
		}
		names = append(names, name)
	}
	upstream := map[string][]string{} // every step that finishes before this one starts
	for i, s := range sections {
		step := &Step{Name: names[i], Needs: parseNeeds(s.Get("needs"), names, i)}
		needed := slices.Clone(step.Needs)
		for _, need := range step.Needs {
			needed = append(needed, upstream[need]...)
		}
		slices.Sort(needed)
		upstream[step.Name] = slices.Compact(needed)
		s.Name = "step " + step.Name
		own := list
		own.access.Steps, own.access.AllSteps = slices.Concat(list.access.Steps, upstream[step.Name]), slices.Concat(list.access.AllSteps, names)
		c.parseStep(s, step, own)
		steps = append(steps, step)
	}
	checkUndosPrecedePivots(sections, steps, upstream)
	return steps, names
}

func parseNeeds(f yamlfield.Field, names []string, index int) []string {
	if !f.IsSet() {
		return slices.Clone(names[max(index-1, 0):index])
	}
	needs := []string{}
	for _, item := range f.Items() {
		switch name := item.Text(); {
		case name == "" || slices.Contains(needs, name):
		case slices.Contains(names[:index], name):
			needs = append(needs, name)
		case slices.Contains(names, name):
			item.Report(fmt.Sprintf("names %q, which is not above this step", name), "list each step after those that it needs")
		default:
			item.Report(fmt.Sprintf("names %q, but no step has that name", name), yamlfield.SuggestName(name, names[:index]))
		}
	}
	return needs
}

func (c *Config) parseStep(s yamlfield.Section, step *Step, list stepList) {
	if step.Each = s.Get("each").ListTemplate(list.access.AsStored()); step.Each != nil {
		list.access = list.access.WithFields(expr.FieldItem, expr.FieldIndex)
		step.Batch = s.Get("batch").Int(0, 1, action.MaxItems)
		step.Parallel = s.Get("parallel").Int(16, 1, maxParallel)
	}
	for _, f := range []yamlfield.Field{s.Get("batch"), s.Get("parallel")} {
		if f.IsSet() && step.Each == nil {
			f.Report("has no effect without each", "add each, or remove it")
		}
	}
	step.Optional, step.Pivot = s.Get("optional").Bool(), s.Get("pivot").Bool()
	// The `when` of a block or a repeat is evaluated once, and precedes any call.
	whenAccess := list.access
	if whenAccess.Usage = (&expr.Usage{}); !s.Get(KindBlock).IsSet() && !s.Get("repeat").IsSet() {
		whenAccess = whenAccess.WithFields(expr.FieldIdempotencyKey)
	}
	when := s.Get("when").Condition(whenAccess)
	if f := s.Get("repeat"); f.IsSet() {
		list.access = list.access.WithFields(expr.FieldPrevious, expr.FieldIteration)
		step.Repeat = parseRepeat(f, list.access.WithFields(expr.FieldOutput))
	}
	if s.Get(KindBlock).IsSet() {
		step.usage = whenAccess.Usage
		c.parseBlock(s, step, list)
	} else {
		access := list.access.WithFields(expr.FieldIdempotencyKey)
		access.Usage = whenAccess.Usage
		c.parseCall(s, step, access)
		step.Expect = s.Get("expect").Condition(access.WithFields(expr.FieldOutput))
		if f := s.Get("poll"); f.IsSet() {
			step.Poll = parsePoll(f, access.WithFields(expr.FieldOutput))
		}
		checkPoll(s.Get("poll"), step)
		c.parseFallback(s.Get("fallback"), step, access, list)
	}
	step.When, step.Digest = when, computeStepDigest(s, step.Needs)
	for _, alternative := range step.Fallback {
		alternative.Digest = step.Digest
	}
	checkControlFlow(s, step, list.depth)
	parseCache(s, step)
}

// parseCall reads the fields that each of a step's alternatives has of its own.
func (c *Config) parseCall(s yamlfield.Section, step *Step, access yamlfield.Access) {
	step.Action, step.Undo = parseAction(s, access, 20), nil
	step.Pool = c.parsePoolName(s.Get("pool"), step.Kind)
	if f := s.Get("side_effects"); f.IsSet() {
		step.spec.NoSideEffects = !f.Bool()
	}
	if f := s.Get("undo"); f.IsSet() {
		access.Steps, access.Usage = append(slices.Clone(access.Steps), step.Name), &expr.Usage{}
		access = access.WithFields(expr.FieldOutput, expr.FieldError, expr.FieldUndoingKey)
		section := f.Section(actionFields...)
		step.Undo = new(parseAction(section, access, 0))
		step.Undo.When = section.Get("when").Condition(access)
	}
}

func checkPoll(f yamlfield.Field, step *Step) {
	if step.Poll != nil && step.Retry.FailUnknown {
		f.Report("repeats the call, which `unknown: fail` forbids", "submit in one step with `unknown: fail`, and poll in the next")
	}
}

func computeStepDigest(s yamlfield.Section, needs []string) string {
	definition := s.Definition()
	definition["needs"] = strings.Join(slices.Sorted(slices.Values(needs)), ",")
	data, err := jsonvalue.EncodeCanonical(definition)
	if err != nil {
		s.Report("cannot be used: "+err.Error(), "correct that value")
	}
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func (c *Config) parsePoolName(f yamlfield.Field, kind string) string {
	name := f.Text()
	switch _, defined := c.Pools[name]; {
	case name == "":
	case kind == KindActivity:
		f.Report("cannot limit an activity, which runs on its own task queue", "set the limits on the activity's worker")
	case !defined && len(c.Pools) == 0:
		f.Report(fmt.Sprintf("%q is not defined", name), fmt.Sprintf("add it at the top level, as in `pools: {%s: {concurrency: 4}}`", name))
	case !defined:
		f.Report(fmt.Sprintf("%q is not defined", name), yamlfield.SuggestName(name, slices.Sorted(maps.Keys(c.Pools))))
	}
	return name
}

func parsePoll(f yamlfield.Field, access yamlfield.Access) *Poll {
	s := f.Section("until", "fail_when", "every", "for")
	poll := &Poll{
		Until:    s.Get("until").Require(`${ .output.status == "done" }`).Condition(access),
		FailWhen: s.Get("fail_when").Condition(access),
		For:      s.Get("for").Duration(24*time.Hour, time.Millisecond),
	}
	if poll.Every = s.Get("every").Duration(min(10*time.Second, poll.For), time.Millisecond); poll.Every > poll.For {
		s.Get("every").Report(fmt.Sprintf("is longer than for (%s)", poll.For), "shorten every, or lengthen for")
	}
	return poll
}

// parseAction leaves When to its caller.
func parseAction(s yamlfield.Section, access yamlfield.Access, defaultAttempts int) Action {
	a := Action{
		usage:   access.Usage,
		Timeout: s.Get("timeout").Duration(10*time.Minute, time.Millisecond),
		Retry:   parseRetry(s.Get("retry"), defaultAttempts),
	}
	if f, ok := s.GetOneOf(kindFields...); ok {
		a.Kind, a.spec = f.Name, stepkind.Parse(f, access)
	} else {
		s.Report("does not say what to do", "add one of: "+strings.Join(kindFields, ", "))
	}
	checkWait(s, &a)
	heartbeat := time.Minute
	if a.Kind == KindActivity {
		heartbeat = 0
	}
	a.Heartbeat = s.Get("heartbeat").Duration(heartbeat, time.Second)
	return a
}

func parseRetry(f yamlfield.Field, defaultAttempts int) Retry {
	if f.IsScalar() {
		f.Report("must be a map", "write it as in `retry: {attempts: 3}`")
		return Retry{}
	}
	s := f.Section("attempts", "initial", "max", "unknown", "outage_timeout")
	r := Retry{
		Attempts:      s.Get("attempts").Int(defaultAttempts, 1, math.MaxInt32),
		Initial:       s.Get("initial").Duration(time.Second, time.Millisecond),
		OutageTimeout: s.Get("outage_timeout").Duration(0, time.Millisecond),
		FailUnknown:   s.Get("unknown").Enum("retry", "fail") == "fail",
	}
	r.Max = s.Get("max").Duration(max(time.Minute, r.Initial), time.Millisecond)
	if r.Max < r.Initial && s.Get("initial").IsSet() {
		s.Get("max").Report(fmt.Sprintf("is shorter than initial (%s)", r.Initial), "lengthen max, or shorten initial")
	}
	r.Initial = min(r.Initial, r.Max)
	return r
}
