package explain

import (
	"cmp"
	"slices"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/results"
)

// The kinds of event that step records give, in addition to those under trace/.
const (
	eventRetired     = jobstate.EventKind(jobstate.RecordRetired)
	eventUnconfirmed = jobstate.EventKind(jobstate.RecordUnconfirmed)
	eventDoubted     = jobstate.EventKind(jobstate.RecordDoubted)
	eventEffectKept  = jobstate.EventKind(StatusEffectKept)
	eventInvalidated = jobstate.EventKind(jobstate.RecordInvalidated)
	eventInherited   = jobstate.EventKind("inherited")
)

func (in reportInput) buildEvents() []Event {
	events, hasLostTask := emptyIfNil(append(in.control.listSignalEvents(), in.control.listWaitEvents()...)), map[string]bool{}
	for _, e := range in.stored.events {
		if e.Attempt != nil || e.Kind == jobstate.EventReceive || (e.Kind == jobstate.EventRunFailed && e.Run != "") {
			continue // The report has it as an attempt, a receive or a run.
		}
		event := Event{Kind: e.Kind, At: e.At, Run: e.Run, Detail: e.Detail}
		if e.Receive != nil {
			event.MessageID, event.Receipt = e.Receive.MessageID, e.Receive.Receipt
		}
		if e.Failure != nil {
			event.Reason, event.Detail = e.Failure.Reason, cmp.Or(e.Failure.Detail, e.Detail)
		}
		if events = append(events, event); e.Kind == jobstate.EventTaskLost {
			hasLostTask[e.Run] = true
		}
	}
	for _, h := range in.histories.runs {
		for _, at := range h.lostTasks {
			if !hasLostTask[h.RunID] {
				events = append(events, Event{Kind: jobstate.EventTaskLost, At: at, Run: h.RunID})
			}
		}
	}
	for _, r := range in.stored.paths {
		events = append(events, r.listEvents()...)
	}
	slices.SortStableFunc(events, func(a, b Event) int { return a.At.Compare(b.At) })
	return events
}

func (r *pathRecords) listEvents() (events []Event) {
	addEvent := func(kind jobstate.EventKind, attempt results.Attempt, detail string) {
		events = append(events, Event{Kind: kind, At: cmp.Or(attempt.End, attempt.Start), Step: r.owner.Name(), Generation: &r.owner.Generation, Detail: detail})
	}
	if r.Started != nil && r.Started.InheritedKey != "" {
		addEvent(eventInherited, r.Started.Attempt, "it took over an earlier generation's effect and idempotency key")
	}
	if r.Unconfirmed != nil {
		addEvent(eventUnconfirmed, r.Unconfirmed.Attempt, "a failed call may have taken effect, so the idempotency key is kept")
	}
	if r.Doubted != nil {
		addEvent(eventDoubted, r.Doubted.Attempt, "a call of its undo may have taken effect, and `unknown: fail` forbids another")
	}
	if r.Settled != nil && r.Settled.EffectKept {
		addEvent(eventEffectKept, r.Settled.Attempt, "it was not undone: the undo's `when` was false, or a later generation took the effect over")
	}
	if r.Retired != nil {
		events = append(events, Event{Kind: eventRetired, At: r.Retired.At, Step: r.owner.Name(), Generation: &r.owner.Generation, Reason: r.Retired.Why})
	}
	if r.Invalidated != nil {
		events = append(events, Event{Kind: eventInvalidated, At: r.Invalidated.At, Step: r.owner.Name(), Generation: &r.owner.Generation, Reason: r.Invalidated.Why})
	}
	return events
}
