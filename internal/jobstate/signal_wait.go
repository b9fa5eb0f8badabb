package jobstate

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// WaitState is the record of a step that sleeps or waits for a signal, with the signals that were sent to it. The
// step's iterations and generations share it. It is replaced with If-Match, which orders each signal against the timeout.
type WaitState struct {
	// Wait is the latest wait, or nil if only early signals have arrived.
	Wait *Wait `json:"wait,omitempty"`
	// Signals are in order of arrival.
	Signals []Signal `json:"signals,omitempty"`
}

func (*WaitState) isRecord() {}

// WaitsPrefix holds the WaitState of each step of a job's input.
func WaitsPrefix(workID, digest string) string {
	return JobPrefix(workID) + "waits/" + shortenDigest(digest) + "/"
}

// WaitKey is the key of a WaitState. name has the step's items, and none of its iterations.
func WaitKey(workID, digest, name string) string {
	return WaitsPrefix(workID, digest) + keyEscaper.Replace(name) + ".json"
}

// SplitIterations returns the name under which p's WaitState is stored, and the iterations that this omits, outermost first.
func (p StepPath) SplitIterations() (name string, iterations []int) {
	for _, ancestor := range slices.Backward(p.Ancestors()) {
		if iteration := ancestor.Iteration(); iteration != nil {
			iterations = append(iterations, *iteration)
		} else {
			name += ancestor.formatSegment()
		}
	}
	return name, iterations
}

// keyEscaper removes the brackets that S3 advises against in keys.
var keyEscaper = strings.NewReplacer("[", ".", "]", "")

// WaitStatus is how far a wait for a signal has come. A sleep stays WaitOpen: its outcome says that it has ended.
type WaitStatus string

// The statuses of a wait.
const (
	WaitOpen     WaitStatus = "waiting"
	WaitAccepted WaitStatus = "accepted"
	WaitTimedOut WaitStatus = "timed_out"
)

// Wait is one iteration and generation of a step that waits.
type Wait struct {
	Path StepPath `json:"path"`
	// Iterations has the iteration of each enclosing `repeat`, outermost first.
	Iterations []int `json:"iterations,omitempty"`
	// Needs has the generation of each step that this one needs, directly or not.
	Needs   Generations `json:"needs,omitempty"`
	IsSleep bool        `json:"sleep,omitzero"`
	// Run is the job's run, and WorkflowID the workflow that waits, which may be a child of that run.
	Run        string `json:"run"`
	WorkflowID string `json:"workflow_id"`
	// Until is the wake time of a sleep, or the end of the timeout.
	Since  time.Time  `json:"since"`
	Until  time.Time  `json:"until"`
	Status WaitStatus `json:"status"`
	// SignalCount counts the signals that were stored during the wait, and RejectedCount those that did not pass `expect`.
	SignalCount   int `json:"signal_count,omitzero"`
	RejectedCount int `json:"rejected_count,omitzero"`
}

// Describe says what the step waits for, and how to signal it. Its commands are Markdown code spans.
func (w Wait) Describe() string {
	name, until := w.Path.Name(), w.Until.UTC().Format(time.RFC3339)
	if w.IsSleep {
		return fmt.Sprintf("`%s` sleeps until %s", name, until)
	}
	return fmt.Sprintf("`%s` waits for a signal until %s: send it with `%s`", name, until, FormatSignalCommand(w.Path.WorkID, name))
}

// FormatSignalCommand returns the command line that signals a step. Neither argument can contain a quote.
func FormatSignalCommand(workID, step string) string {
	if strings.Contains(step, "[") {
		step = "'" + step + "'"
	}
	return "sqsflow signal " + workID + " " + step + " JSON"
}

// Begin makes next the current wait. If that is the wait that is stored, an accepted signal is kept, and so is a
// sleep's wake time unless isRerun is set. The timeout of a wait for a signal starts again in each run.
func (s *WaitState) Begin(next Wait, isRerun bool) {
	next.Status = WaitOpen
	stored := s.Wait
	isSame := stored != nil && stored.IsSleep == next.IsSleep && stored.Path.Prefix() == next.Path.Prefix() && stored.Needs.IsComputedFrom(next.Needs)
	if isSame && (stored.Run == next.Run || !isRerun && (stored.IsSleep || stored.Status == WaitAccepted)) {
		stored.Run, stored.WorkflowID = next.Run, next.WorkflowID
		return
	}
	if accepted := s.FindAccepted(); accepted != nil {
		accepted.Value = nil // the earlier wait's outcome has it
	}
	s.Wait = &next
}

// MayWaitAgain reports whether a later run may repeat w, which has ended: it has no outcome, or it or a step that it needs was undone or rerun.
func (j *JobState) MayWaitAgain(w Wait) bool {
	steps := map[string]bool{w.Path.Step: true}
	for name := range w.Needs {
		steps[name] = true
	}
	for path := range j.Records {
		if steps[path.Step] && (j.Has(path, RecordRetired) || j.Has(path, RecordInvalidated)) {
			return true
		}
	}
	return !j.Has(w.Path, RecordOutcome)
}

// SignalTest returns SignalAccepted, or another status with the reason for it.
type SignalTest func(Signal) (status SignalStatus, detail string, err error)

// SelectSignal accepts the first of the current wait's buffered signals that passes test. If none does and isDue is set, the wait times out.
func (s *WaitState) SelectSignal(test SignalTest, isDue bool) (err error) {
	w := s.Wait
	if w.Status != WaitOpen {
		return nil
	}
	for i := range s.Signals {
		signal := &s.Signals[i]
		if signal.Status != SignalBuffered || !w.Matches(*signal) {
			continue
		}
		if w.Status == WaitAccepted {
			signal.Status, signal.Detail = SignalLate, "an earlier signal was accepted"
		} else if signal.Status, signal.Detail, err = test(*signal); err != nil {
			return err
		}
		switch signal.Status {
		case SignalAccepted:
			w.Status, signal.AcceptedBy = WaitAccepted, new(w.Path)
			continue
		case SignalRejected:
			w.RejectedCount++
		}
		signal.Value = nil
	}
	if w.Status == WaitOpen && isDue {
		w.Status = WaitTimedOut
	}
	return nil
}

// Matches reports whether a signal for the wait's step is for this iteration. One that names none is for any.
func (w Wait) Matches(signal Signal) bool {
	return signal.Iterations == nil || slices.Equal(signal.Iterations, w.Iterations)
}

// FindAccepted returns the signal that the current wait has accepted, or nil.
func (s *WaitState) FindAccepted() *Signal {
	return s.findSignal(func(signal Signal) bool { return signal.Status == SignalAccepted && signal.Value != nil })
}
