package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

const (
	// seriesEndRowCount is the number of rows kept at each end of a long series, such as a step's retries.
	seriesEndRowCount = 3
	// exampleItemCount is the number of items shown from a group whose attempts did not all succeed.
	exampleItemCount = 3
	// resolveWorker is the Worker of the attempts that `resolve` records.
	resolveWorker = "sqsflow resolve"
)

// timelineRow is one line of the timeline.
type timelineRow struct {
	// end is zero for an instant, and for an attempt with no end time.
	start, end time.Time
	label      string
	// symbol is drawn at an instant, or along an interval.
	symbol rune
	// isOpenEnded draws a dashed line after an attempt that has no end time.
	isOpenEnded bool
	status      string
	color       ansiStyle
	// annotation follows the status. Each of details starts a new line.
	annotation string
	details    []string
	// series groups the rows that may be collapsed together. A row without one is always shown.
	series string
}

var attemptStyles = map[AttemptStatus]ansiStyle{Accepted: styleSuccess, Undone: styleInfo, Running: styleInfo, Failed: styleError, Declined: styleError, Rejected: styleError}

func newAttemptRow(a Attempt, overlapped bool) timelineRow {
	r := timelineRow{
		start: a.sortTime(), end: a.End, label: a.String(), symbol: '█', isOpenEnded: !a.hasInterval(),
		status: string(a.Status), color: cmp.Or(attemptStyles[a.Status], styleWarning), annotation: a.Model, series: a.actionName(),
	}
	if a.Status != Accepted && a.Status != Undone {
		r.symbol = '▒'
	}
	if a.Worker == resolveWorker {
		r.annotation = "recorded by `" + resolveWorker + "`"
	}
	if a.Start.IsZero() {
		r.symbol, r.isOpenEnded, r.annotation = '?', false, "detected as lost at this time"
	}
	if (overlapped || r.color == styleWarning || a.Status == Running) && a.Worker != "" {
		r.annotation = "on " + a.Worker
	}
	if overlapped {
		r.series = "overlapped " + r.series
	}
	if a.Detail != "" {
		r.details = append(r.details, a.Detail)
	}
	if a.OutputURL != "" {
		r.details = append(r.details, "output: "+a.Output, a.OutputURL)
	}
	return r
}

// buildTimelineRows returns the rows in chronological order. Unless options.All is set, similar rows are collapsed.
func (r *Report) buildTimelineRows(options TextOptions) []timelineRow {
	overlapped := map[string]bool{}
	for _, o := range r.Overlaps {
		overlapped[o.Attempts[0]], overlapped[o.Attempts[1]] = true, true
	}
	rows, attempts := r.buildInstantRows(), r.Attempts
	if !options.All {
		var collapsed []timelineRow
		attempts, collapsed = collapseItems(attempts, overlapped)
		rows = append(rows, collapsed...)
	}
	for _, a := range attempts {
		rows = append(rows, newAttemptRow(a, overlapped[a.ID]))
	}
	slices.SortStableFunc(rows, func(a, b timelineRow) int { return a.start.Compare(b.start) })
	if !options.All {
		rows = collapseSeries(rows)
	}
	return rows
}

var eventLabels = map[jobstate.EventKind]string{
	jobstate.EventLeaseLapsed: "lease", jobstate.EventDeleteRefused: "delete", jobstate.EventDeadLetter: "dead letter",
	jobstate.EventTaskLost: "workflow task", jobstate.EventRunFailed: "run",
}

var eventStatusTexts = map[jobstate.EventKind]string{
	jobstate.EventLeaseLapsed: "lapsed", jobstate.EventDeleteRefused: "refused", jobstate.EventTaskLost: "lost", eventEffectKept: "effect kept",
}

// buildInstantRows returns the rows of receives, events and closed runs.
func (r *Report) buildInstantRows() (rows []timelineRow) {
	for _, receive := range r.Receives {
		row := timelineRow{start: receive.At, label: "receive " + shortenID(receive.MessageID), symbol: '◆', status: "received", color: styleInfo, series: "receive"}
		if receive.Count > 0 {
			row.label, row.annotation = fmt.Sprintf("%s #%d", row.label, receive.Count), "receipt "+receive.Receipt
		}
		if receive.StartedRun != "" {
			row.status, row.color, row.series = "started run "+shortenID(receive.StartedRun), stylePlain, "start"
		} else if receive.Count > 1 {
			row.status = "redelivered"
		}
		rows = append(rows, row)
	}
	for _, e := range r.Events {
		row := timelineRow{
			start: e.At, label: cmp.Or(eventLabels[e.Kind], string(e.Kind)), symbol: '!',
			status: cmp.Or(eventStatusTexts[e.Kind], e.Reason, string(e.Kind)), color: styleWarning, series: string(e.Kind),
		}
		if e.MessageID != "" {
			row.label += " " + shortenID(e.MessageID)
		}
		if e.Kind == eventSignal || e.Kind == eventWait {
			row.label, row.symbol, row.color = string(e.Kind)+" "+e.Step, '◆', styleInfo
		}
		if e.Generation != nil {
			row.label, row.symbol, row.color = fmt.Sprintf("%s g%d", e.Step, *e.Generation), '·', stylePlain
		}
		switch {
		case e.Kind == eventRetired, e.Kind == eventInvalidated:
			row.status, row.annotation = string(e.Kind), "for its "+e.Reason
		case e.Detail != "" && !r.hasRunFailureDetail(e.Detail):
			row.details = []string{e.Detail}
		}
		rows = append(rows, row)
	}
	for _, run := range r.Runs {
		if run.ClosedAt.IsZero() {
			continue
		}
		row := timelineRow{start: run.ClosedAt, label: "run " + shortenID(run.ID), symbol: '●', status: string(run.State), color: selectStateStyle(run.State), series: "run"}
		if run.Failure != nil {
			row.details = []string{run.Failure.Reason + ": " + run.Failure.Detail}
		}
		rows = append(rows, row)
	}
	return rows
}

// hasRunFailureDetail reports whether a run's row already shows detail.
func (r *Report) hasRunFailureDetail(detail string) bool {
	return slices.ContainsFunc(r.Runs, func(run Run) bool { return run.Failure != nil && run.Failure.Detail == detail })
}

func selectStateStyle(state jobs.State) ansiStyle {
	switch state {
	case jobs.Completed:
		return styleSuccess
	case jobs.Running, Continued:
		return styleInfo
	case Unknown:
		return styleWarning
	}
	return styleError
}

// collapseItems groups the items of each step and run by their attempts' statuses,
// so that one failed item is visible among thousands that were retried.
func collapseItems(attempts []Attempt, overlapped map[string]bool) (shown []Attempt, collapsed []timelineRow) {
	type item struct{ run, actionName string }
	type itemGroup struct {
		run, step, statuses string
		undo                bool
	}
	items, byItem := groupBy(attempts, func(a Attempt) item { return item{a.Run, a.actionName()} })
	groups, byGroup := groupBy(items, func(i item) itemGroup {
		statuses := map[string]bool{}
		for _, a := range byItem[i] {
			if statuses[string(a.Status)] = true; overlapped[a.ID] {
				statuses["overlapped"] = true
			}
		}
		first := byItem[i][0]
		return itemGroup{i.run, first.Step, strings.Join(slices.Sorted(maps.Keys(statuses)), " "), first.Undo}
	})
	for _, group := range groups {
		members, exampleCount := byGroup[group], exampleItemCount
		if len(members) <= exampleItemCount+1 {
			exampleCount = len(members)
		} else if group.statuses == string(Accepted) || group.statuses == string(Undone) {
			exampleCount = 0
		}
		var rest []Attempt
		for i, item := range members {
			if i < exampleCount {
				shown = append(shown, byItem[item]...)
			} else {
				rest = append(rest, byItem[item]...)
			}
		}
		if len(rest) > 0 {
			collapsed = append(collapsed, newItemsRow(rest, len(members)-exampleCount))
		}
	}
	return shown, collapsed
}

func newItemsRow(attempts []Attempt, itemCount int) timelineRow {
	rows := make([]timelineRow, len(attempts))
	for i, a := range attempts {
		rows[i] = newAttemptRow(a, false)
	}
	step := attempts[0]
	step.Name, step.Index = "", nil
	r := summarizeRows(rows, fmt.Sprintf("%s × %d", step.actionName(), itemCount))
	if timed := slices.DeleteFunc(attempts, func(a Attempt) bool { return !a.hasInterval() }); len(timed) > 0 {
		durationOf := func(a Attempt) time.Duration { return a.End.Sub(a.Start) }
		slices.SortFunc(timed, func(a, b Attempt) int { return cmp.Compare(durationOf(a), durationOf(b)) })
		slowest := timed[len(timed)-1]
		r.details = []string{fmt.Sprintf("median %s; slowest %s, %s", formatDuration(durationOf(timed[len(timed)/2])), slowest, formatDuration(durationOf(slowest)))}
	}
	return r
}

// collapseSeries replaces the middle of each long series with one row.
func collapseSeries(rows []timelineRow) (kept []timelineRow) {
	_, bySeries := groupBy(rows, func(r timelineRow) string { return r.series })
	seen := map[string]int{}
	for _, r := range rows {
		series, i := bySeries[r.series], seen[r.series]
		seen[r.series]++
		switch {
		case r.series == "" || len(series) <= 2*seriesEndRowCount+1 || i < seriesEndRowCount || i >= len(series)-seriesEndRowCount:
			kept = append(kept, r)
		case i == seriesEndRowCount:
			middle := series[seriesEndRowCount : len(series)-seriesEndRowCount]
			kept = append(kept, summarizeRows(middle, fmt.Sprintf("%s × %d", r.series, len(middle))))
		}
	}
	return kept
}

// summarizeRows returns one row that spans rows and counts their statuses.
func summarizeRows(rows []timelineRow, label string) timelineRow {
	summary := timelineRow{start: rows[0].start, label: label, symbol: '░', color: rows[0].color}
	counts := map[string]int{}
	for _, r := range rows {
		if r.start.Before(summary.start) {
			summary.start = r.start
		}
		if end := cmp.Or(r.end, r.start); end.After(summary.end) {
			summary.end = end
		}
		status, _, _ := strings.Cut(r.status, " ")
		counts[status]++
	}
	summary.status = formatCounts(counts)
	return summary
}

// formatCounts returns text such as "3 accepted, 1 failed".
func formatCounts[K ~string](counts map[K]int) string {
	var parts []string
	for _, status := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[status], status))
	}
	return strings.Join(parts, ", ")
}

// groupBy returns the groups, and their keys in order of first appearance.
func groupBy[T any, K comparable](items []T, key func(T) K) (keys []K, groups map[K][]T) {
	groups = map[K][]T{}
	for _, item := range items {
		k := key(item)
		if groups[k] == nil {
			keys = append(keys, k)
		}
		groups[k] = append(groups[k], item)
	}
	return keys, groups
}
