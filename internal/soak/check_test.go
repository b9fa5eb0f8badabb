package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

func atSecond(seconds float64) time.Time {
	return time.Unix(1000, 0).Add(time.Duration(seconds * float64(time.Second)))
}

// evidenceBuilder builds evidence in which each call takes one second.
type evidenceBuilder struct{ evidence }

func (e *evidenceBuilder) addCall(start float64, path, key string, r requestBody) *harness.Call {
	body, _ := json.Marshal(r)
	e.Calls = append(e.Calls, harness.Call{
		Sequence: len(e.Calls) + 1, Caller: "worker", Path: path, Key: key, Body: string(body),
		Start: atSecond(start), End: atSecond(start + 1), Response: harness.Response{Status: http.StatusOK},
	})
	return &e.Calls[len(e.Calls)-1]
}

// addStoredCall adds a call whose response is stored, and returns its serial number.
func (e *evidenceBuilder) addStoredCall(start float64, path, key string, r requestBody) int {
	serial := e.addCall(start, path, key, r).Sequence
	e.StoredAt[serial] = atSecond(start + 1.1)
	return serial
}

func (e *evidenceBuilder) moveCall(serial int, start float64) {
	e.Calls[serial-1].Start, e.Calls[serial-1].End = atSecond(start), atSecond(start+1)
}

func (e *evidenceBuilder) addFreeze(start, end float64) {
	e.Freezes = append(e.Freezes, freeze{Process: "worker", Start: atSecond(start), End: atSecond(end)})
}

// The serial numbers of calls in newValidEvidence.
const (
	firstOf0, secondOf0, firstOf1                           = 1, 2, 3
	reserveOf2, chargeOf2, shipOf2, undoCharge, undoReserve = 5, 6, 7, 8, 9
)

// newValidEvidence has jobs 0 and 1 in a group, a saga 2 that is rolled back, and a saga 3 that commits.
func newValidEvidence() *evidenceBuilder {
	e := &evidenceBuilder{newEvidence()}
	e.Jobs = []job{{ID: 0, Group: "g"}, {ID: 1, Group: "g"}, {ID: 2, RefusedPath: shipPath}, {ID: 3}}
	for id, name := range []string{"0", "1"} {
		start := 10 + 10*float64(id)
		first := e.addStoredCall(start, firstPath, "first"+name, requestBody{Job: id})
		second := e.addStoredCall(start+2, secondPath, "second"+name, requestBody{Job: id, After: []int{first}})
		e.Results[id] = jobResult{Serials: []int{first, second}, At: atSecond(start + 4)}
	}
	reserve := e.addStoredCall(30, reservePath, "reserve2", requestBody{Job: 2})
	charge := e.addStoredCall(32, chargePath, "charge2", requestBody{Job: 2, After: []int{reserve}})
	e.addCall(34, shipPath, "ship2", requestBody{Job: 2, After: []int{charge}}).Response.Status = http.StatusUnprocessableEntity
	e.addCall(40, undoPath, "undo-charge2", requestBody{Job: 2, Undoing: "charge2"})
	e.addCall(42, undoPath, "undo-reserve2", requestBody{Job: 2, Undoing: "reserve2"})
	e.DeadLetters[2] = []deadLetter{{At: atSecond(44)}}
	e.Results[3] = jobResult{Serials: []int{e.addStoredCall(50, reservePath, "reserve3", requestBody{Job: 3})}, At: atSecond(52)}
	return e
}

func listRules(violations []Violation) (rules []Rule) {
	for _, v := range violations {
		rules = append(rules, v.Rule)
	}
	return slices.Compact(rules)
}

func TestCheckEvidence(t *testing.T) {
	t.Parallel()
	addRetry := func(e *evidenceBuilder, start float64) *harness.Call {
		return e.addCall(start, reservePath, "reserve3", requestBody{Job: 3})
	}
	addRefusedShip := func(e *evidenceBuilder, start float64, key string, after int) *harness.Call {
		c := e.addCall(start, shipPath, key, requestBody{Job: 2, After: []int{after}})
		c.Response.Status = http.StatusUnprocessableEntity
		return c
	}
	addLongFirstAttempt := func(e *evidenceBuilder) {
		c := addRetry(e, 45)
		c.End, c.Response = atSecond(55), harness.Response{}
	}
	addUnauthorizedShip := func(e *evidenceBuilder) {
		addRefusedShip(e, 33, "ship2", chargeOf2).Response.Status = http.StatusUnauthorized
	}
	sendToForeignDeployment := func(e *evidenceBuilder, deadLetters ...deadLetter) {
		e.Foreign.SentJobIDs, e.Foreign.DeadLetters = []int{3}, map[int][]deadLetter{3: deadLetters}
	}
	// addJob adds a job that calls path at start, and then completes.
	addJob := func(e *evidenceBuilder, j job, start float64, path string, r requestBody) int {
		j.ID, r.Job = len(e.Jobs), len(e.Jobs)
		serial := e.addStoredCall(start, path, fmt.Sprint(path, j.ID), r)
		e.Jobs, e.Results[j.ID] = append(e.Jobs, j), jobResult{Serials: []int{serial}, At: atSecond(start + 2)}
		return serial
	}
	addRevision := func(e *evidenceBuilder, revision int, start float64) {
		addJob(e, job{Document: 1, Revision: revision}, start, firstPath, requestBody{})
	}
	addCachedJob := func(e *evidenceBuilder, topic int, lookupTopics ...int) {
		var serials []int
		for _, lookupTopic := range lookupTopics {
			serials = append(serials, e.addStoredCall(58, lookupPath, "lookup", requestBody{Topic: lookupTopic}))
		}
		addJob(e, job{Topic: topic}, 60, secondPath, requestBody{After: serials})
	}
	addFallback := func(e *evidenceBuilder, undoStart float64) *harness.Call {
		addJob(e, job{Kind: kindFallback}, 70, backupPath, requestBody{})
		e.addCall(60, primaryPath, "primary4", requestBody{Job: 4}).Response.Lost = true
		e.addCall(62, primaryPath, "primary4", requestBody{Job: 4}).Response.Status = http.StatusServiceUnavailable
		return e.addCall(undoStart, undoPath, "undo4", requestBody{Job: 4, Undoing: "primary4"})
	}
	passPivot := func(e *evidenceBuilder) {
		e.Jobs[2].Kind, e.Calls[shipOf2-1].Response.Status = kindPivot, http.StatusOK
	}
	for name, c := range map[string]struct {
		edit                    func(*evidenceBuilder)
		violated, frozen, raced Rule
	}{
		"valid":                    {edit: func(*evidenceBuilder) {}},
		"a retry with its old key": {edit: func(e *evidenceBuilder) { addRetry(e, 45) }},
		"a new key after an undo": {edit: func(e *evidenceBuilder) {
			e.addStoredCall(60, reservePath, "reserve2-again", requestBody{Job: 2})
			e.addCall(62, undoPath, "undo-again", requestBody{Job: 2, Undoing: "reserve2-again"})
			e.DeadLetters[2] = append(e.DeadLetters[2], deadLetter{At: atSecond(64)})
		}},

		"no result":                   {violated: ruleLost, edit: func(e *evidenceBuilder) { delete(e.Results, 0) }},
		"a message left in the queue": {violated: ruleLost, edit: func(e *evidenceBuilder) { e.QueuedCount = 1 }},
		"a valid job dead-lettered":   {violated: ruleWrongOutcome, edit: func(e *evidenceBuilder) { e.DeadLetters[3] = []deadLetter{{}} }},
		"a refused job completed":     {violated: ruleWrongOutcome, edit: func(e *evidenceBuilder) { e.Results[2] = jobResult{At: atSecond(44)} }},
		"another job's response":      {violated: ruleWrongOutcome, edit: func(e *evidenceBuilder) { e.Results[1] = jobResult{Serials: []int{secondOf0}, At: atSecond(24)} }},

		"a second result": {violated: ruleDuplicateJob, edit: func(e *evidenceBuilder) {
			e.addRecord("jobs/local.0-copy/result.json", []byte(`{"key": 0, "output": []}`), atSecond(60))
		}},
		"a new call after the result": {violated: ruleDuplicateJob, edit: func(e *evidenceBuilder) { e.addCall(60, secondPath, "other", requestBody{Job: 3}) }},

		"an approved job": {edit: func(e *evidenceBuilder) {
			addJob(e, job{Kind: kindSignal}, 60, secondPath, requestBody{IsApproved: true})
		}},
		"a job that had no approval":    {violated: ruleSignalMishandled, edit: func(e *evidenceBuilder) { addJob(e, job{Kind: kindSignal}, 60, secondPath, requestBody{}) }},
		"an approval dead-lettered":     {violated: ruleSignalMishandled, edit: func(e *evidenceBuilder) { e.RefusedApprovals = []string{"signal_late"} }},
		"revisions in order":            {edit: func(e *evidenceBuilder) { addRevision(e, 1, 60); addRevision(e, 2, 70) }},
		"a superseded revision":         {edit: func(e *evidenceBuilder) { addRevision(e, 1, 60); addRevision(e, 2, 70); delete(e.Results, 4) }},
		"the highest revision deleted":  {violated: ruleLost, edit: func(e *evidenceBuilder) { addRevision(e, 1, 60); addRevision(e, 2, 70); delete(e.Results, 5) }},
		"a lower revision called later": {violated: ruleSingletonOrder, edit: func(e *evidenceBuilder) { addRevision(e, 2, 60); addRevision(e, 1, 70) }},
		"two revisions at once":         {violated: ruleSingletonOrder, edit: func(e *evidenceBuilder) { addRevision(e, 1, 60); addRevision(e, 2, 60.5) }},
		"a cached response":             {edit: func(e *evidenceBuilder) { addCachedJob(e, 1, 1) }},
		"another topic's response":      {violated: ruleWrongCacheEntry, edit: func(e *evidenceBuilder) { addCachedJob(e, 1, 2) }},
		"two cached responses":          {violated: ruleTwoResults, edit: func(e *evidenceBuilder) { addCachedJob(e, 1, 1, 1) }},
		"a fallback after an undo":      {edit: func(e *evidenceBuilder) { addFallback(e, 65) }},
		"a fallback before the undo":    {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { addFallback(e, 71) }},
		"a fallback with no undo":       {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { addFallback(e, 65).Response = harness.Response{} }},
		"effects kept after a pivot":    {edit: func(e *evidenceBuilder) { passPivot(e); e.Calls = slices.Delete(e.Calls, undoCharge-1, undoReserve) }},
		"an undo after a pivot":         {violated: ruleIncompleteSaga, edit: passPivot},

		"an output overwritten": {violated: ruleTwoResults, edit: func(e *evidenceBuilder) {
			delete(e.StoredAt, firstOf0)
			e.StoredAt[e.addCall(5, firstPath, "first0", requestBody{}).Sequence] = atSecond(30)
		}},
		"two outputs for a key": {violated: ruleTwoResults, edit: func(e *evidenceBuilder) { e.StoredAt[addRetry(e, 45).Sequence] = atSecond(60) }},

		"a call after the output is stored": {violated: ruleRanAgain, edit: func(e *evidenceBuilder) { addRetry(e, 51.5) }},
		"that call just after SIGCONT":      {frozen: ruleRanAgain, edit: func(e *evidenceBuilder) { addRetry(e, 60); e.addFreeze(45, 59.5) }},
		"that call long after SIGCONT":      {violated: ruleRanAgain, edit: func(e *evidenceBuilder) { addRetry(e, 60); e.addFreeze(45, 55) }},
		"a call beside a delayed write": {raced: ruleRanAgain, edit: func(e *evidenceBuilder) {
			e.StoredAt[e.Results[3].Serials[0]] = atSecond(59.9)
			addRetry(e, 60)
		}},
		"a call long after a delayed write": {violated: ruleRanAgain, edit: func(e *evidenceBuilder) {
			e.StoredAt[e.Results[3].Serials[0]] = atSecond(55)
			addRetry(e, 60)
		}},

		"a retry with a new key":    {violated: ruleKeyChanged, edit: func(e *evidenceBuilder) { e.addCall(5, firstPath, "other", requestBody{}) }},
		"a new key after a refusal": {edit: func(e *evidenceBuilder) { addRefusedShip(e, 60, "ship2-again", chargeOf2) }},
		"a new key after a lost response and a refusal": {violated: ruleKeyChanged, edit: func(e *evidenceBuilder) {
			addRefusedShip(e, 33, "ship2", chargeOf2).Response.Lost = true
			addRefusedShip(e, 60, "ship2-again", chargeOf2)
		}},
		"a new key after a disconnect and a refusal": {violated: ruleKeyChanged, edit: func(e *evidenceBuilder) {
			addRefusedShip(e, 33, "ship2", chargeOf2).Disconnected = true
			addRefusedShip(e, 60, "ship2-again", chargeOf2)
		}},
		"a new key for a different request after a lost response": {edit: func(e *evidenceBuilder) {
			addRefusedShip(e, 33, "ship2", chargeOf2).Response.Lost = true
			addRefusedShip(e, 60, "ship2-again", reserveOf2)
		}},
		"no key": {violated: ruleKeyChanged, edit: func(e *evidenceBuilder) { e.Calls[undoCharge-1].Key = "" }},

		"two attempts at once":        {violated: ruleOverlap, edit: addLongFirstAttempt},
		"the first of them frozen":    {frozen: ruleOverlap, edit: func(e *evidenceBuilder) { addLongFirstAttempt(e); e.addFreeze(46, 47) }},
		"a freeze after both started": {violated: ruleOverlap, edit: func(e *evidenceBuilder) { addLongFirstAttempt(e); e.addFreeze(51, 54) }},
		"an undo during its step": {violated: ruleOverlap, edit: func(e *evidenceBuilder) {
			c := e.addCall(31, chargePath, "charge2", requestBody{Job: 2})
			c.End, c.Response = atSecond(40.5), harness.Response{}
		}},

		"a frozen undo that outlives its successor": {frozen: ruleOverlap, edit: func(e *evidenceBuilder) {
			c := e.addCall(36, undoPath, "undo-charge2", requestBody{Job: 2, Undoing: "charge2"})
			c.End = atSecond(48)
			e.addFreeze(37, 38)
		}},

		"a missing undo":                     {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { e.Calls[undoCharge-1].Response.Status = http.StatusServiceUnavailable }},
		"undos out of order":                 {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { e.moveCall(undoReserve, 38) }},
		"dead-lettered before the last undo": {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { e.DeadLetters[2][0].At = atSecond(41.5) }},
		"an effect after its undo":           {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { e.moveCall(chargeOf2, 46) }},
		"a commit that was undone":           {violated: ruleIncompleteSaga, edit: func(e *evidenceBuilder) { e.addCall(51.5, undoPath, "undo3", requestBody{Job: 3, Undoing: "reserve3"}) }},

		"a call before the previous job starts":   {violated: ruleFIFOInversion, edit: func(e *evidenceBuilder) { e.moveCall(firstOf1, 5) }},
		"a call before the previous job's result": {violated: ruleFIFOInversion, edit: func(e *evidenceBuilder) { e.moveCall(firstOf1, 13.5) }},

		"an outage and then a refusal": {edit: addUnauthorizedShip},
		"an outage and then a result":  {edit: func(e *evidenceBuilder) { addRetry(e, 45).Response.Status = http.StatusTooManyRequests }},
		"undone after a 401":           {violated: ruleFailedByOutage, edit: func(e *evidenceBuilder) { e.Calls[shipOf2-1].Response.Status = http.StatusUnauthorized }},
		"dead-lettered between a 401 and a refusal": {violated: ruleFailedByOutage, edit: func(e *evidenceBuilder) {
			addUnauthorizedShip(e)
			e.DeadLetters[2] = append(e.DeadLetters[2], deadLetter{At: atSecond(33.5)})
		}},
		"dead-lettered after only a 503": {violated: ruleFailedByOutage, edit: func(e *evidenceBuilder) {
			e.Jobs = append(e.Jobs, job{ID: 4, RefusedPath: secondPath})
			e.addCall(60, firstPath, "first4", requestBody{Job: 4}).Response.Status = http.StatusServiceUnavailable
			e.DeadLetters[4] = []deadLetter{{At: atSecond(62)}}
		}},

		"a foreign message dead-lettered as a mismatch": {edit: func(e *evidenceBuilder) { sendToForeignDeployment(e, deadLetter{Detail: "deployment_mismatch: x"}) }},
		"a foreign message deleted":                     {violated: ruleNotIsolated, edit: func(e *evidenceBuilder) { sendToForeignDeployment(e) }},
		"a foreign message that joined a failed run":    {violated: ruleNotIsolated, edit: func(e *evidenceBuilder) { sendToForeignDeployment(e, deadLetter{Detail: "refused: x"}) }},
		"a call by a foreign worker":                    {violated: ruleNotIsolated, edit: func(e *evidenceBuilder) { e.Foreign.Calls = harness.CallLog{e.Calls[0]} }},
		"a record in the foreign bucket":                {violated: ruleNotIsolated, edit: func(e *evidenceBuilder) { e.Foreign.ObjectKeys = []string{"jobs/saga.3/result.json"} }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newValidEvidence()
			c.edit(e)
			slices.SortStableFunc(e.Calls, func(a, b harness.Call) int { return a.Start.Compare(b.Start) })
			findings := checkEvidence(e.evidence)
			toList := func(rule Rule) []Rule {
				if rule == "" {
					return nil
				}
				return []Rule{rule}
			}
			require.Equal(t, toList(c.violated), listRules(findings.Violations), findings.Violations)
			require.Equal(t, toList(c.frozen), listRules(findings.Frozen))
			require.Equal(t, toList(c.raced), listRules(findings.Raced))
		})
	}
}

func TestCrashedJobIsCountedSeparately(t *testing.T) {
	t.Parallel()
	e := newValidEvidence()
	delete(e.Results, 1)
	e.DeadLetters[1] = []deadLetter{{Detail: "worker_crashed: its worker died", At: atSecond(25)}}
	findings := checkEvidence(e.evidence)
	require.Empty(t, findings.Violations)
	require.Len(t, findings.Crashed, 1)
}
