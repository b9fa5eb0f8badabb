package soak

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// An attempt reads the stored output and then calls, so it misses a put that
// arrives in between. That requires a put that is delayed past the retry delay.
const (
	minPutDelay        = time.Second
	maxReadToCallDelay = 2 * time.Second
)

// stepID identifies a step of a job, or one item of it.
type stepID struct {
	path string
	item int
}

// findStep returns the step that call executes or undoes.
func (c *checker) findStep(call call) stepID {
	if call.Path == undoPath {
		for _, forward := range c.callsByJob[call.Job] {
			if forward.Key == call.Undoing {
				return c.findStep(forward)
			}
		}
	}
	return stepID{call.Path, call.Item}
}

// checkAcceptedOutputs expects every response that a later step or the result used to be the stored one.
func (c *checker) checkAcceptedOutputs(j job) {
	usedSerials := slices.Clone(c.Results[j.ID].Serials)
	storedSerials := map[string]int{} // by idempotency key
	for _, call := range c.callsByJob[j.ID] {
		usedSerials = append(usedSerials, call.After...)
		if _, stored := c.StoredAt[call.Sequence]; !stored {
			continue
		}
		if other, ok := storedSerials[call.Key]; ok {
			c.addViolation(ruleTwoResults, "job %d: the responses to calls %d and %d are both stored, for one key", j.ID, other, call.Sequence)
		}
		storedSerials[call.Key] = call.Sequence
	}
	slices.Sort(usedSerials)
	var lookups []call
	for _, serial := range slices.Compact(usedSerials) {
		call, ok := c.callsBySerial[serial]
		if call.Path == lookupPath {
			lookups = append(lookups, call)
		} else if !ok || call.Job != j.ID || !call.HasEffect() {
			c.addViolation(ruleWrongOutcome, "job %d used response %d, which the downstream never sent to it", j.ID, serial)
		} else if storedSerials[call.Key] != serial {
			c.addViolation(ruleTwoResults, "job %d used the response to %s, but the bucket has response %d", j.ID, call, storedSerials[call.Key])
		}
	}
	c.checkLookups(j, lookups)
}

// checkLookups expects a job to use one cached response, which the downstream sent for that job's request.
func (c *checker) checkLookups(j job, used []call) {
	for i, lookup := range used {
		switch {
		case lookup.Topic != j.Topic || !lookup.HasEffect():
			c.addViolation(ruleWrongCacheEntry, "job %d has topic %d, and used the response to %s for topic %d", j.ID, j.Topic, lookup, lookup.Topic)
		case i > 0:
			c.addViolation(ruleTwoResults, "job %d used the responses to both %s and %s", j.ID, used[0], lookup)
		case c.usedLookups[lookup.Sequence]:
			c.findings.Tallies[tallyCacheHits]++
		}
		c.usedLookups[lookup.Sequence] = true
	}
}

// checkRepeatedCalls expects no call to start once its key has a stored output.
func (c *checker) checkRepeatedCalls(j job) {
	for _, accepted := range c.callsByJob[j.ID] {
		storedAt, ok := c.StoredAt[accepted.Sequence]
		if !ok {
			continue
		}
		// Some stores report times in whole seconds.
		if storedAt.Before(accepted.End) {
			storedAt = accepted.End
		}
		for _, repeat := range c.callsByJob[j.ID] {
			delay := repeat.Start.Sub(storedAt)
			if repeat.Key != accepted.Key || delay <= 0 {
				continue
			}
			detail := fmt.Sprintf("job %d: %s started %s after the response to %s was stored", j.ID, repeat, delay.Round(time.Millisecond), accepted)
			isFrozen := c.wasCallerFrozen(repeat, repeat.Start)
			if !isFrozen && storedAt.Sub(accepted.End) > minPutDelay && delay < maxReadToCallDelay {
				c.findings.Raced = append(c.findings.Raced, Violation{ruleRanAgain, detail})
			} else {
				c.addUnlessFrozen(isFrozen, ruleRanAgain, "%s", detail)
			}
		}
	}
}

// checkIdempotencyKeys expects each step and each undo to keep its key until it is undone or refused.
// If a call before the refusal got no response, it may have taken effect, so the same request must still keep the key.
func (c *checker) checkIdempotencyKeys(j job) {
	type operation struct {
		stepID
		undoing string
	}
	undos, refused, hasUnknownOutcome := c.findUndos(j), map[string]bool{}, map[string]bool{}
	firstCalls := map[operation][]call{} // the first call under each key that was not undone
	for _, current := range c.callsByJob[j.ID] {
		if current.Key == "" {
			c.addViolation(ruleKeyChanged, "job %d: %s has no idempotency key", j.ID, current)
		}
		if !refused[current.Key] && (current.Disconnected || current.Response.Lost) {
			hasUnknownOutcome[current.Key] = true
		} else if current.Response.Status == http.StatusUnprocessableEntity {
			refused[current.Key] = true
		}
		op := operation{stepID{current.Path, current.Item}, current.Undoing}
		if len(undos[current.Key]) == 0 && !slices.ContainsFunc(firstCalls[op], func(first call) bool { return first.Key == current.Key }) {
			firstCalls[op] = append(firstCalls[op], current)
		}
	}
	for _, calls := range firstCalls {
		for i, next := range calls[1:] {
			switch previous := calls[i]; {
			case !refused[previous.Key]:
				c.addViolation(ruleKeyChanged, "job %d: %s has a new key, but %s was neither refused nor undone", j.ID, next, previous)
			case hasUnknownOutcome[previous.Key] && previous.Body == next.Body:
				c.addViolation(ruleKeyChanged, "job %d: %s has a new key, but a call under the key of %s has an unknown outcome", j.ID, next, previous)
			}
		}
	}
}

// checkOverlaps expects the attempts of a step, and of its undo, to run one at a time.
func (c *checker) checkOverlaps(j job) {
	earlierCalls := map[stepID][]call{}
	for _, later := range c.callsByJob[j.ID] {
		step := c.findStep(later)
		for _, earlier := range earlierCalls[step] {
			if earlier.OpenAt(later.Start) {
				isFrozen := c.wasCallerFrozen(earlier, later.Start) || c.wasCallerFrozen(later, later.Start)
				c.addUnlessFrozen(isFrozen, ruleOverlap, "job %d: %s overlaps %s", j.ID, later, earlier)
			}
		}
		earlierCalls[step] = append(earlierCalls[step], later)
	}
}
