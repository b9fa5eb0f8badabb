package protocol

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// SignalName is the Temporal signal by which users send a SignalMessage to a job's workflow.
	SignalName = "sqsflow.signal"
	// SignalActivity stores such a signal. It takes a SignalInput, and returns the *jobstate.Wait to wake, or nil.
	SignalActivity = "sqsflow.store_signal"
	// UnstoredSignalQuery asks a job's workflow whether it has received a SignalName that it has not stored yet.
	UnstoredSignalQuery = "sqsflow.has_unstored_signal"
)

// WakeSignal returns the Temporal signal that tells the wait at path to read its stored signals. It has no payload.
func WakeSignal(path jobstate.StepPath) string { return "sqsflow.wake " + path.Name() }

// SignalMessage is a signal as users send it. A Temporal signal needs no WorkID.
type SignalMessage struct {
	WorkID string          `json:"work_id"`
	Step   string          `json:"step"`
	Value  json.RawMessage `json:"value"`
}

// ParseSignal decodes a SignalMessage. Its error is a *failure.Error.
func ParseSignal(data []byte) (message SignalMessage, _ error) {
	if json.Unmarshal(data, &message) != nil || message.Step == "" || message.Value == nil {
		return message, failure.New(results.ReasonBadSignal, `a signal must be a JSON object with the text "step" and any "value", and in a message also the text "work_id"`)
	}
	return message, nil
}

// SignalInput is the input of SignalActivity.
type SignalInput struct {
	Job  jobstate.Job `json:"job"`
	Plan Plan         `json:"plan"`
	Run  string       `json:"run"`
	// ID is the same for each attempt. Payload may be malformed.
	ID      string `json:"id"`
	Payload []byte `json:"payload"`
}

// HasWait reports whether the step, or one of its inner steps, sleeps or waits for a signal.
func (s Step) HasWait() bool { return s.Contains(func(s Step) bool { return s.Run.Wait != "" }) }

// ListSignalSteps returns the name of each step that waits for a signal, with [ITEM] for each index that a signal must give.
func (p Plan) ListSignalSteps() (names []string) {
	for _, step := range p.Steps {
		if step.Parallel > 0 {
			step.Name += "[ITEM]"
		}
		if step.Run.Wait == WaitSignal {
			names = append(names, step.Name)
		}
		for _, inner := range (Plan{Steps: step.Steps}).ListSignalSteps() {
			names = append(names, step.Name+"."+inner)
		}
	}
	return names
}

// segmentPattern matches the part of a name between dots: a step, and up to two of an item's index and an iteration.
var segmentPattern = regexp.MustCompile(`^([^\[]+)(?:\[(0|[1-9]\d{0,4})])?(?:\[(0|[1-9]\d{0,4})])?$`)

// FindSignalStep returns what StepPath.SplitIterations gives for the step that a signal names.
// name must have every item's index, and either every iteration or none. The error is a *failure.Error.
func (p Plan) FindSignalStep(name string) (withoutIterations string, iterations []int, _ error) {
	var segments []string
	step, repeatCount := Step{Steps: p.Steps}, 0
	for segment := range strings.SplitSeq(name, ".") {
		match := segmentPattern.FindStringSubmatch(segment)
		if match == nil {
			return "", nil, p.newUnknownStepError(name)
		}
		step, _ = Plan{Steps: step.Steps}.FindStep(match[1])
		segment, indexes := match[1], slices.DeleteFunc(match[2:], func(index string) bool { return index == "" })
		if step.Parallel > 0 && len(indexes) > 0 {
			segment, indexes = segment+"["+indexes[0]+"]", indexes[1:]
		} else if step.Parallel > 0 {
			return "", nil, p.newUnknownStepError(name)
		}
		for i, index := range indexes {
			iteration, _ := strconv.Atoi(index) // five digits at most
			if i > 0 || iteration >= step.MaxIterations {
				return "", nil, p.newUnknownStepError(name)
			}
			iterations = append(iterations, iteration)
		}
		segments, repeatCount = append(segments, segment), repeatCount+min(step.MaxIterations, 1)
	}
	switch {
	case step.Run.Wait != WaitSignal:
		return "", nil, p.newUnknownStepError(name)
	case iterations != nil && len(iterations) != repeatCount:
		return "", nil, failure.New(results.ReasonBadSignal, "step %s is in %d repeats: give the iteration of each, or of none", name, repeatCount)
	}
	return strings.Join(segments, "."), iterations, nil
}

func (p Plan) newUnknownStepError(name string) error {
	return failure.New(results.ReasonBadSignal, "the job has no wait_for_signal step %.200q; it has %.500s", name, cmp.Or(strings.Join(p.ListSignalSteps(), ", "), "none"))
}
