package soak

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/results"
)

// Rule names a way in which a guarantee can be violated.
type Rule string

const (
	ruleLost             Rule = "P1: lost"
	ruleWrongOutcome     Rule = "P1: wrong outcome"
	ruleDuplicateJob     Rule = "P2: job run twice"
	ruleTwoResults       Rule = "P3: two accepted results"
	ruleRanAgain         Rule = "P3: stored step run again"
	ruleOverlap          Rule = "P4: overlap"
	ruleKeyChanged       Rule = "P5: idempotency key changed"
	ruleIncompleteSaga   Rule = "P6: half-undone saga"
	ruleFIFOInversion    Rule = "P7: FIFO inversion"
	ruleFailedByOutage   Rule = "P8: failed by an outage"
	ruleNotIsolated      Rule = "P9: deployments not isolated"
	ruleSignalMishandled Rule = "signal mishandled"
	ruleSingletonOrder   Rule = "singleton out of order"
	ruleWrongCacheEntry  Rule = "wrong cache entry"
)

var allRules = []Rule{
	ruleLost, ruleWrongOutcome, ruleDuplicateJob, ruleTwoResults, ruleRanAgain, ruleOverlap, ruleKeyChanged, ruleIncompleteSaga,
	ruleFIFOInversion, ruleFailedByOutage, ruleNotIsolated, ruleSignalMishandled, ruleSingletonOrder, ruleWrongCacheEntry,
}

// The names in Findings.Tallies.
const (
	tallyResults         = "results"
	tallyDeadLettered    = "jobs dead-lettered"
	tallySuperseded      = "jobs superseded"
	tallyCalls           = "calls"
	tallyRepeatedKeys    = "calls with a repeated key"
	tallyOutageCalls     = "calls that got 401, 429 or 503"
	tallyUndos           = "effects undone"
	tallyFallbacks       = "fallback calls"
	tallyCacheHits       = "cache hits"
	tallyForeignMessages = "messages to the foreign deployment"
)

// Violation is one match of a Rule.
type Violation struct {
	Rule   Rule   `json:"rule"`
	Detail string `json:"detail"`
}

// Findings is the checker's output.
type Findings struct {
	// Tallies show what the soak exercised.
	Tallies Counts `json:"tallies"`

	Violations []Violation `json:"violations"`
	// Frozen has the matches that involve a frozen process, which the guarantees exclude.
	Frozen []Violation `json:"frozen"`
	// Raced has the calls that started just after a delayed put of their step's output had arrived.
	Raced []Violation `json:"raced"`
	// Crashed has the jobs that were dead-lettered because a third worker died during one of their steps.
	Crashed []Violation `json:"crashed"`
}

// resumeWindow is how long after SIGCONT a process may still make a call that it decided on before SIGSTOP.
const resumeWindow = 2 * time.Second

// call is an entry of the call log with its body decoded.
type call struct {
	harness.Call
	requestBody
}

func (c call) String() string {
	const layout = "15:04:05.000"
	return fmt.Sprintf("call %d to %s by %s (%s to %s)", c.Sequence, c.Path, c.Caller, c.Start.Format(layout), c.End.Format(layout))
}

type checker struct {
	evidence
	findings      Findings
	callsBySerial map[int]call
	// callsByJob omits the calls to lookupPath, which belong to no one job.
	callsByJob, callsByDocument map[int][]call
	// usedLookups has the serial numbers of the cached responses that jobs have used.
	usedLookups map[int]bool
}

// checkEvidence applies every rule.
func checkEvidence(e evidence) Findings {
	c := &checker{evidence: e, callsBySerial: map[int]call{}, callsByJob: map[int][]call{}, callsByDocument: map[int][]call{}, usedLookups: map[int]bool{}}
	c.findings.Tallies = Counts{
		tallyResults: len(e.Results), tallyDeadLettered: len(e.DeadLetters), tallyCalls: len(e.Calls), tallyRepeatedKeys: len(e.Calls) - len(e.Calls.Keys()),
		tallyOutageCalls: len(e.Calls.Where(isOutageCall)), tallyFallbacks: len(e.Calls.To(backupPath)), tallyForeignMessages: len(e.Foreign.SentJobIDs),
	}
	for _, entry := range e.Calls {
		call := call{Call: entry}
		if err := json.Unmarshal([]byte(entry.Body), &call.requestBody); err != nil || call.Job >= len(e.Jobs) {
			c.addViolation(ruleWrongOutcome, "%s has the body %q", call, entry.Body)
			continue
		}
		if c.callsBySerial[call.Sequence] = call; call.Path == lookupPath {
			continue
		}
		c.callsByJob[call.Job] = append(c.callsByJob[call.Job], call)
		if document := e.Jobs[call.Job].Document; document > 0 {
			c.callsByDocument[document] = append(c.callsByDocument[document], call)
		}
	}

	if e.QueuedCount > 0 {
		c.addViolation(ruleLost, "%d messages remain in the queues", e.QueuedCount)
	}
	for _, key := range e.DuplicateResults {
		c.addViolation(ruleDuplicateJob, "%s is a second result of its job", key)
	}
	for _, j := range e.Jobs {
		c.checkOutcome(j)
		c.checkCallsAfterResult(j)
		c.checkAcceptedOutputs(j)
		c.checkRepeatedCalls(j)
		c.checkIdempotencyKeys(j)
		c.checkOverlaps(j)
		c.checkSaga(j)
		if !c.hasCrashed(j) {
			c.checkOutage(j)
		}
	}
	c.checkFIFOOrder()
	c.checkIsolation()
	c.checkSignals()
	c.checkSingletons()
	return c.findings
}

func (c *checker) addViolation(rule Rule, format string, args ...any) {
	c.addUnlessFrozen(false, rule, format, args...)
}

// addUnlessFrozen adds to Findings.Frozen if isFrozen is set, and otherwise to Findings.Violations.
func (c *checker) addUnlessFrozen(isFrozen bool, rule Rule, format string, args ...any) {
	list := &c.findings.Violations
	if isFrozen {
		list = &c.findings.Frozen
	}
	*list = append(*list, Violation{rule, fmt.Sprintf(format, args...)})
}

// wasCallerFrozen reports whether the process that made call was frozen,
// or within resumeWindow of that, at any time from the call's start to end.
func (c *checker) wasCallerFrozen(call call, end time.Time) bool {
	return slices.ContainsFunc(c.Freezes, func(f freeze) bool {
		return f.Process == call.Caller && !f.Start.After(end) && call.Start.Before(f.End.Add(resumeWindow))
	})
}

// checkOutcome expects a result for each valid job, and a dead-letter message for each refused one.
func (c *checker) checkOutcome(j job) {
	_, completed := c.Results[j.ID]
	deadLetters := c.DeadLetters[j.ID]
	switch {
	case !completed && len(deadLetters) == 0 && c.mayBeSuperseded(j):
		c.findings.Tallies[tallySuperseded]++
	case !completed && len(deadLetters) == 0:
		c.addViolation(ruleLost, "job %d (%s) has neither a result nor a dead-letter message", j.ID, j.Kind)
	case c.hasCrashed(j):
		c.findings.Crashed = append(c.findings.Crashed, Violation{ruleWrongOutcome, fmt.Sprintf("job %d (%s) was dead-lettered as %s", j.ID, j.Kind, deadLetters[0].Detail)})
	case !j.mustFail() && len(deadLetters) > 0:
		c.addViolation(ruleWrongOutcome, "job %d (%s) is valid, but was dead-lettered as %s", j.ID, j.Kind, deadLetters[0].Detail)
	case j.mustFail() && completed:
		c.addViolation(ruleWrongOutcome, "job %d (%s) has a result, though %s always refuses it", j.ID, j.Kind, j.RefusedPath)
	}
}

// hasCrashed reports whether j was dead-lettered as worker_crashed. Faults that happen to hit one step three times cause that.
func (c *checker) hasCrashed(j job) bool {
	return slices.ContainsFunc(c.DeadLetters[j.ID], func(m deadLetter) bool { return strings.HasPrefix(m.Detail, results.ReasonWorkerCrashed) })
}

// checkCallsAfterResult expects a job that has its result to make no call under a new key. checkRepeatedCalls covers the other keys.
func (c *checker) checkCallsAfterResult(j job) {
	result, completed := c.Results[j.ID]
	earlierKeys := map[string]bool{}
	for _, call := range c.callsByJob[j.ID] {
		// Some stores report times in whole seconds.
		if completed && !earlierKeys[call.Key] && call.Start.After(result.At.Add(time.Second)) {
			c.addUnlessFrozen(c.wasCallerFrozen(call, call.Start), ruleDuplicateJob, "job %d made %s after its result was stored", j.ID, call)
		}
		earlierKeys[call.Key] = true
	}
}
