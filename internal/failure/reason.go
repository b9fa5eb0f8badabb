package failure

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var reasonPattern = regexp.MustCompile(`^[a-z][a-z0-9_]{0,63}$`)

// builtinReasons are the reasons of sqsflow's own failures, on which the engine, the bridge and the commands act.
var builtinReasons = strings.Fields(`
	bad_envelope bad_input bad_json bad_signal blocked budget_exceeded canceled config_changed conflict deadline_exceeded
	deployment_mismatch expression failed interrupted job_not_found locked max_iterations max_receives missing_key no_quota
	panic payload_missing payload_refused poll_failed poll_timeout refused rejected results_event retention_expiring
	retries_exhausted retrying signal_late signal_timeout sns_subscription start_refused superseded terminated timed_out
	too_large truncated unauthorized undo_failed undo_owed unknown_outcome unknown_pipeline unknown_step waiting worker_crashed`)

// CheckCustomReason returns an error unless a Go step may give its failure this reason.
func CheckCustomReason(reason string) error {
	switch {
	case !reasonPattern.MatchString(reason):
		return fmt.Errorf("the reason %.80q must have up to 64 lower-case letters, digits and _, starting with a letter", reason)
	case slices.Contains(builtinReasons, reason):
		return fmt.Errorf("the reason %q is reserved for sqsflow's own failures", reason)
	}
	return nil
}
