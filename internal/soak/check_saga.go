package soak

import "slices"

// checkSaga expects each effect to be either committed or undone, never both.
// The undos must run in reverse order, and before the message is dead-lettered.
func (c *checker) checkSaga(j job) {
	committedKeys, undosByKey := c.findCommittedKeys(j), c.findUndos(j)
	c.findings.Tallies[tallyUndos] += len(undosByKey)

	for _, effect := range c.callsByJob[j.ID] {
		if !effect.HasEffect() || !slices.Contains(reversiblePaths, effect.Path) {
			continue
		}
		undos := undosByKey[effect.Key]
		switch {
		case committedKeys[effect.Key] && len(undos) > 0:
			c.addViolation(ruleIncompleteSaga, "job %d committed %s, which %s undid", j.ID, effect, undos[0])
		case committedKeys[effect.Key]:
		case len(undos) == 0:
			c.addViolation(ruleIncompleteSaga, "job %d neither committed nor undid %s", j.ID, effect)
		case undos[len(undos)-1].Start.Before(effect.End):
			c.addUnlessFrozen(c.wasCallerFrozen(effect, effect.End), ruleIncompleteSaga, "job %d: %s took effect after its last undo", j.ID, effect)
		default:
			// An effect is undone once any of its undos has finished.
			undo := slices.MinFunc(undos, func(a, b call) int { return a.End.Compare(b.End) })
			if effect.Path == primaryPath {
				c.checkFallbackFollows(undo)
			} else if !slices.ContainsFunc(c.DeadLetters[j.ID], func(m deadLetter) bool { return m.At.After(undo.End) }) {
				c.addViolation(ruleIncompleteSaga, "job %d has no dead-letter message from after %s", j.ID, undo)
			}
			for _, serial := range effect.After {
				if earlier := undosByKey[c.callsBySerial[serial].Key]; len(earlier) > 0 && earlier[0].Start.Before(undo.End) {
					c.addViolation(ruleIncompleteSaga, "job %d: %s undid an earlier step before %s undid a later one", j.ID, earlier[0], undo)
				}
			}
		}
	}
}

// checkFallbackFollows expects the undo of a step's own call to end before its fallback is called.
func (c *checker) checkFallbackFollows(undo call) {
	for _, fallback := range c.callsByJob[undo.Job] {
		if fallback.Path == backupPath && fallback.Start.Before(undo.End) {
			c.addViolation(ruleIncompleteSaga, "job %d fell back with %s before %s had ended", undo.Job, fallback, undo)
		}
	}
}

// findCommittedKeys returns the keys of the calls that j's result, or a pivot that took effect, was computed from.
func (c *checker) findCommittedKeys(j job) map[string]bool {
	serials := slices.Clone(c.Results[j.ID].Serials)
	for _, call := range c.callsByJob[j.ID] {
		if j.Kind == kindPivot && call.Path == shipPath && call.HasEffect() {
			serials = append(serials, call.Sequence)
		}
	}
	keys := map[string]bool{}
	for i := 0; i < len(serials); i++ {
		if call := c.callsBySerial[serials[i]]; !keys[call.Key] {
			keys[call.Key], serials = true, append(serials, call.After...)
		}
	}
	return keys
}

// findUndos returns the undos of j that took effect, by the idempotency key that they undo.
func (c *checker) findUndos(j job) map[string][]call {
	undos := map[string][]call{}
	for _, call := range c.callsByJob[j.ID] {
		if call.Path == undoPath && call.HasEffect() {
			undos[call.Undoing] = append(undos[call.Undoing], call)
		}
	}
	return undos
}
