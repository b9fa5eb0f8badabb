package harness

import (
	"net/http"
	"slices"
	"time"
)

// Call is one request, as the downstream received it.
type Call struct {
	// Sequence numbers all calls from 1. Attempt numbers those with this method, URL and body.
	Sequence, Attempt int
	// Caller is the name of the process that made the call.
	Caller                    string
	Method, Path, Query, Body string
	Header                    http.Header
	// Key is the Idempotency-Key header.
	Key string
	// End is when the downstream responded or the caller disconnected. It is zero until then.
	Start, End   time.Time
	Disconnected bool
	Response     Response
}

// requestID is the same for every attempt of one request.
func (c Call) requestID() string { return c.Method + " " + c.Path + "?" + c.Query + " " + c.Body }

// HasEffect reports whether the call took effect, whether or not its caller received the response.
func (c Call) HasEffect() bool { return c.Response.Status/100 == 2 && !c.Response.Replayed }

// OpenAt reports whether a call that had started by t was still in progress.
func (c Call) OpenAt(t time.Time) bool { return c.End.IsZero() || c.End.After(t) }

// CallLog is calls in order of their start times.
type CallLog []Call

// Where returns the calls for which predicate reports true.
func (l CallLog) Where(predicate func(Call) bool) CallLog {
	return slices.DeleteFunc(slices.Clone(l), func(c Call) bool { return !predicate(c) })
}

// To returns the calls to a path.
func (l CallLog) To(path string) CallLog { return l.Where(func(c Call) bool { return c.Path == path }) }

// Effects returns the calls that took effect.
func (l CallLog) Effects() CallLog { return l.Where(Call.HasEffect) }

// Keys returns the distinct idempotency keys.
func (l CallLog) Keys() []string {
	keys := make([]string, len(l))
	for i, c := range l {
		keys[i] = c.Key
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Overlap is two calls with the same method, URL and body that were in progress at the same time.
type Overlap struct{ Earlier, Later Call }

// Overlaps returns every overlapping pair of calls.
func (l CallLog) Overlaps() (overlaps []Overlap) {
	earlier := map[string]CallLog{}
	for _, later := range l {
		id := later.requestID()
		for _, c := range earlier[id] {
			if c.OpenAt(later.Start) {
				overlaps = append(overlaps, Overlap{Earlier: c, Later: later})
			}
		}
		earlier[id] = append(earlier[id], later)
	}
	return overlaps
}

// PeakConcurrency returns the largest number of calls that were in progress at the same time.
func (l CallLog) PeakConcurrency() (peak int) {
	var open CallLog
	for _, next := range slices.SortedFunc(slices.Values(l), func(a, b Call) int { return a.Start.Compare(b.Start) }) {
		open = append(slices.DeleteFunc(open, func(c Call) bool { return !c.OpenAt(next.Start) }), next)
		peak = max(peak, len(open))
	}
	return peak
}
