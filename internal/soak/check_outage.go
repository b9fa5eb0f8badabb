package soak

import (
	"net/http"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

// isOutageCall reports whether call got the status of a downstream fault. A flaky job's 503 is one too.
func isOutageCall(call harness.Call) bool {
	return slices.Contains([]int{http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusServiceUnavailable}, call.Response.Status)
}

// checkOutage expects a job that met an outage to be neither undone nor dead-lettered until the downstream refuses the job itself.
func (c *checker) checkOutage(j job) {
	var outageCall *call
	var refusedAt time.Time
	for _, current := range c.callsByJob[j.ID] {
		switch {
		case !refusedAt.IsZero():
		case current.Response.Status == http.StatusUnprocessableEntity:
			refusedAt = current.Start
		case current.Path == undoPath && outageCall != nil && c.findStep(current).path != primaryPath: // an outage may make a step fall back
			c.addViolation(ruleFailedByOutage, "job %d was undone by %s, after %s got %d", j.ID, current, outageCall, outageCall.Response.Status)
			return
		case isOutageCall(current.Call):
			outageCall = &current
		}
	}
	for _, m := range c.DeadLetters[j.ID] {
		if outageCall != nil && (refusedAt.IsZero() || m.At.Before(refusedAt)) {
			c.addViolation(ruleFailedByOutage, "job %d was dead-lettered as %s, after %s got %d", j.ID, m.Detail, outageCall, outageCall.Response.Status)
		}
	}
}
