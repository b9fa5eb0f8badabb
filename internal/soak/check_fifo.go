package soak

import (
	"slices"
	"time"
)

// checkFIFOOrder expects no job to make a call before the earlier jobs of its group have ended.
func (c *checker) checkFIFOOrder() {
	type jobEnd struct {
		jobID int
		at    time.Time
	}
	latestEnds := map[string]jobEnd{}
	for _, j := range c.Jobs {
		if j.Group == "" {
			continue
		}
		previous, calls := latestEnds[j.Group], c.callsByJob[j.ID]
		if len(calls) > 0 && calls[0].Start.Before(previous.at) {
			c.addViolation(ruleFIFOInversion, "group %s: job %d started with %s, %s before job %d ended",
				j.Group, j.ID, calls[0], previous.at.Sub(calls[0].Start).Round(time.Millisecond), previous.jobID)
		}
		if at := c.findEndTime(j); at.After(previous.at) && !c.hasCrashed(j) { // a copy of a failed job runs it again, later
			latestEnds[j.Group] = jobEnd{j.ID, at}
		}
	}
}

// findEndTime returns when j had its result or its first dead-letter message, and its last call had ended.
func (c *checker) findEndTime(j job) time.Time {
	times := []time.Time{c.Results[j.ID].At}
	if messages := c.DeadLetters[j.ID]; len(messages) > 0 {
		times = append(times, slices.MinFunc(messages, func(a, b deadLetter) int { return a.At.Compare(b.At) }).At)
	}
	for _, call := range c.callsByJob[j.ID] {
		if !c.wasCallerFrozen(call, call.End) {
			times = append(times, call.End)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
