package testrun

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/pipeline"
)

// The kinds whose stubs differ from the others'. A `workflow` pipeline has one call, which has workflowStubName.
const (
	kindHTTP         = "http"
	kindLLM          = "llm"
	kindEmbed        = "embed"
	kindExec         = "exec"
	kindS3           = "s3"
	kindGo           = "go"
	kindWorkflow     = "workflow"
	workflowStubName = "workflow"
)

// Target names calls, as in "charge", "pages[3].facts", "undo charge" or "facts fallback 1".
type Target struct {
	// Step may omit indexes, and then matches any.
	Step        string
	Alternative int
	IsUndo      bool
}

func newTarget(call protocol.Call) Target {
	return Target{call.Path.Name(), call.Alternative, call.Phase == protocol.PhaseUndo}
}

func (t Target) String() string {
	name := t.Step
	if t.IsUndo {
		name = protocol.UndoActivity(name)
	}
	if t.Alternative > 0 {
		name += fmt.Sprint(" fallback ", t.Alternative)
	}
	return name
}

// NameError is a name that selects no call.
type NameError struct{ Cause, Fix string }

func (e *NameError) Error() string { return e.Cause + "; " + e.Fix }

const segmentSyntax = `[\w-]+(?:\[(?:0|[1-9]\d*)])*`

var targetPattern = regexp.MustCompile(`^(undo )?(` + segmentSyntax + `(?:\.` + segmentSyntax + `)*)(?: fallback ([1-9]\d{0,2}))?$`)

// ParseTarget is the inverse of Target.String.
func ParseTarget(name string) (Target, *NameError) {
	m := targetPattern.FindStringSubmatch(name)
	if m == nil {
		return Target{}, &NameError{fmt.Sprintf("%q is not the name of a call", name), "write it as in `charge`, `pages[3].facts`, `undo charge` or `facts fallback 1`"}
	}
	alternative, _ := strconv.Atoi(m[3]) // 0 if it is absent
	return Target{m[2], alternative, m[1] != ""}, nil
}

// matches takes the target of a call, which has every index.
func (t Target) matches(call Target) bool {
	segments, callSegments := strings.Split(t.Step, "."), strings.Split(call.Step, ".")
	if t.Alternative != call.Alternative || t.IsUndo != call.IsUndo || len(segments) != len(callSegments) {
		return false
	}
	for i, segment := range segments {
		if callSegments[i] != segment && !strings.HasPrefix(callSegments[i], segment+"[") {
			return false
		}
	}
	return true
}

// FindKind returns the kind of the calls that t names in p, provided that they can have a stub.
func (t Target) FindKind(p *pipeline.Pipeline) (string, *NameError) {
	if p.Workflow != nil {
		if t != (Target{Step: workflowStubName}) {
			return "", &NameError{fmt.Sprintf("pipeline %s starts a workflow, and has no step %q", p.Name, t), "name its one stub `workflow`"}
		}
		return kindWorkflow, nil
	}
	step, err := t.findStep(p)
	if err != nil {
		return "", err
	}
	if t.Alternative > len(step.Fallback) {
		return "", &NameError{fmt.Sprintf("step %s has no fallback %d", t.Step, t.Alternative), fmt.Sprintf("it has %d, counted from 1", len(step.Fallback))}
	} else if t.Alternative > 0 {
		step = step.Fallback[t.Alternative-1]
	}
	kind := step.Kind
	if t.IsUndo && step.Undo == nil {
		return "", &NameError{fmt.Sprintf("step %s has no undo", Target{Step: t.Step, Alternative: t.Alternative}), "remove its stub"}
	} else if t.IsUndo {
		kind = step.Undo.Kind
	}
	switch kind {
	case pipeline.KindBlock:
		return "", &NameError{fmt.Sprintf("step %s is a block, which makes no call of its own", t.Step), fmt.Sprintf("name one of its steps, as in `%s.%s`", t.Step, step.Steps[0].Name)}
	case pipeline.KindJQ, pipeline.KindSleep:
		return "", &NameError{fmt.Sprintf("%s is a %s step, which a test runs as it is", t, kind), "remove its stub"}
	}
	return kind, nil
}

func (t Target) findStep(p *pipeline.Pipeline) (*pipeline.Step, *NameError) {
	var step *pipeline.Step
	var path []string
	for segment := range strings.SplitSeq(t.Step, ".") {
		path = append(path, jobstate.TrimIndexes(segment))
		if step = p.Step(strings.Join(path, ".")); step == nil {
			name := jobstate.TrimIndexes(t.Step)
			return nil, &NameError{fmt.Sprintf("pipeline %s has no step %q", p.Name, name), yamlfield.SuggestName(name, listStepNames("", p.Steps))}
		}
		indexCount := 0
		for _, isIndexed := range []bool{step.Each != nil, step.Repeat != nil} {
			if isIndexed {
				indexCount++
			}
		}
		if strings.Count(segment, "[") > indexCount {
			return nil, &NameError{fmt.Sprintf("%s has too many indexes", segment), "give at most one for `each`, and then one for `repeat`"}
		}
	}
	return step, nil
}

func listStepNames(prefix string, steps []*pipeline.Step) (names []string) {
	for _, step := range steps {
		names = append(append(names, prefix+step.Name), listStepNames(prefix+step.Name+".", step.Steps)...)
	}
	return names
}
