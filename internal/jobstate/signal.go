package jobstate

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// The limits of one step's signals.
const (
	MaxSignalBytes = 1 << 20
	// maxBufferedSignals and maxBufferedBytes bound the signals that no wait has tested yet.
	maxBufferedSignals = 100
	maxBufferedBytes   = 4 * MaxSignalBytes
	// maxSignalsPerWait bounds the history of a wait, since each signal wakes its workflow.
	maxSignalsPerWait = 1000
	// maxTestedSignals is how many tested signals are kept, to recognize their redeliveries.
	maxTestedSignals = 100
)

// EventSignalRefused is a Temporal signal that was not stored. Its sender gets no response.
const EventSignalRefused EventKind = "signal_refused"

// SignalStatus is what became of a stored signal.
type SignalStatus string

// The statuses of a signal.
const (
	SignalBuffered    SignalStatus = "buffered"
	SignalAccepted    SignalStatus = "accepted"
	SignalRejected    SignalStatus = "rejected"    // it did not pass `expect`
	SignalInvalidated SignalStatus = "invalidated" // a step that the wait needs ran again after it was sent
	SignalLate        SignalStatus = "late"        // an earlier buffered signal was accepted
)

// SignalSource is how a signal was sent.
type SignalSource string

// The sources of a signal.
const (
	SourceClient   SignalSource = "client"
	SourceQueue    SignalSource = "queue"
	SourceTemporal SignalSource = "temporal"
)

// Signal is a value that was sent to a step.
type Signal struct {
	// ID is the same for each delivery of one send.
	ID     string       `json:"id"`
	Source SignalSource `json:"source"`
	// Step is the name as it was sent, and Iterations has the iterations in it.
	Step       string `json:"step"`
	Iterations []int  `json:"iterations,omitempty"`
	// Run was the job's latest run at the time At.
	Run    string       `json:"run"`
	At     time.Time    `json:"at"`
	Status SignalStatus `json:"status"`
	Detail string       `json:"detail,omitempty"`
	// AcceptedBy is the wait that accepted the signal.
	AcceptedBy *StepPath `json:"accepted_by,omitempty"`
	// Digest is equal for equal values. Value is kept while the signal is buffered, or accepted by the current wait.
	Digest   string          `json:"digest"`
	Redacted bool            `json:"redacted,omitzero"`
	Value    json.RawMessage `json:"value,omitempty"`
}

func (s *WaitState) findSignal(matches func(Signal) bool) *Signal {
	if i := slices.IndexFunc(s.Signals, matches); i >= 0 {
		return &s.Signals[i]
	}
	return nil
}

// FindSignal returns the stored signal with that ID, or nil.
func (s *WaitState) FindSignal(id string) *Signal {
	return s.findSignal(func(signal Signal) bool { return signal.ID == id })
}

// DescribeEnd says how the wait that a signal is for has ended. It returns "" if that has not, or has not begun.
// In a `repeat`, a signal that names no iteration is for the next one once the current one has ended.
func (s *WaitState) DescribeEnd(signal Signal) string {
	w := s.Wait
	if w == nil || len(signal.Iterations) != len(w.Iterations) {
		return ""
	}
	switch order := slices.Compare(signal.Iterations, w.Iterations); {
	case order < 0:
		return "that iteration has ended"
	case order == 0 && w.Status == WaitAccepted:
		return "it has accepted another signal"
	case order == 0 && w.Status == WaitTimedOut:
		return fmt.Sprintf("it timed out at %s; if that failed the job, redrive the job and then send the signal again", w.Until.UTC().Format(time.RFC3339))
	}
	return ""
}

// AddSignal buffers a signal and returns it, or returns the stored signal that it duplicates.
// end says why the step waits no longer, or is "". The error is a *failure.Error.
func (s *WaitState) AddSignal(signal Signal, end string) (Signal, error) {
	original := s.findSignal(func(other Signal) bool {
		switch {
		case other.ID == signal.ID:
			return true
		case other.Digest != signal.Digest || !slices.Equal(other.Iterations, signal.Iterations):
			return false
		case other.Status == SignalAccepted:
			return end != "" && (other.Value != nil || other.Iterations != nil) // otherwise an earlier generation accepted it
		}
		return other.Status == SignalBuffered && other.Run == signal.Run
	})
	if original != nil {
		return *original, nil
	}
	if end != "" {
		return signal, failure.New(results.ReasonSignalLate, "step %s no longer waits for a signal: %s", signal.Step, end)
	}
	if err := s.checkSignalLimits(signal); err != nil {
		return signal, err
	}
	if s.Wait != nil && s.Wait.Status == WaitOpen && s.Wait.Run == signal.Run {
		s.Wait.SignalCount++
	}
	signal.Status = SignalBuffered
	s.Signals = append(s.Signals, signal)
	s.dropOldestTested()
	return signal, nil
}

func (s *WaitState) checkSignalLimits(signal Signal) error {
	bufferedCount, byteCount := 1, len(signal.Value)
	for _, other := range s.Signals {
		if other.Status == SignalBuffered {
			bufferedCount, byteCount = bufferedCount+1, byteCount+len(other.Value)
		}
	}
	switch w := s.Wait; {
	case bufferedCount > maxBufferedSignals || byteCount > maxBufferedBytes:
		return failure.New(results.ReasonTooLarge, "step %s can buffer at most %d signals and %d MiB until it waits", signal.Step, maxBufferedSignals, maxBufferedBytes>>20)
	case w != nil && w.Status == WaitOpen && w.Run == signal.Run && w.SignalCount >= maxSignalsPerWait:
		return failure.New(results.ReasonTooLarge, "step %s has reached its limit of %d signals without accepting one; cancel the job and rerun it", signal.Step, maxSignalsPerWait)
	}
	return nil
}

// dropOldestTested keeps the latest maxTestedSignals of the signals that have no value.
func (s *WaitState) dropOldestTested() {
	excessCount := -maxTestedSignals
	for _, signal := range s.Signals {
		if signal.Value == nil {
			excessCount++
		}
	}
	s.Signals = slices.DeleteFunc(s.Signals, func(signal Signal) bool {
		if signal.Value != nil {
			return false
		}
		excessCount--
		return excessCount >= 0
	})
}
