package soak

import "slices"

// checkSingletons expects the jobs of a document to call one at a time, and never after a higher revision has called.
func (c *checker) checkSingletons() {
	for _, calls := range c.callsByDocument {
		for i, later := range calls {
			for _, earlier := range calls[:i] {
				isFrozen := c.wasCallerFrozen(later, later.Start)
				switch {
				case c.Jobs[later.Job].Revision < c.Jobs[earlier.Job].Revision:
					c.addUnlessFrozen(isFrozen, ruleSingletonOrder, "job %d made %s after job %d, a higher revision, made %s", later.Job, later, earlier.Job, earlier)
				case later.Job != earlier.Job && earlier.OpenAt(later.Start):
					c.addUnlessFrozen(isFrozen || c.wasCallerFrozen(earlier, later.Start), ruleSingletonOrder, "%s of job %d overlaps %s of job %d", later, later.Job, earlier, earlier.Job)
				}
			}
		}
	}
}

// mayBeSuperseded reports whether a higher revision of j's document has called.
func (c *checker) mayBeSuperseded(j job) bool {
	return slices.ContainsFunc(c.callsByDocument[j.Document], func(call call) bool { return c.Jobs[call.Job].Revision > j.Revision })
}
