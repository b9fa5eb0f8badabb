package explain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/results"
)

// maxListEntries is the number of entries shown per list, unless TextOptions.All is set.
const maxListEntries = 5

const redactedNotice = "a secret was redacted from its output"

// TextOptions configure FormatText.
type TextOptions struct {
	// Width is the terminal width in columns.
	Width int
	Color bool
	// All disables the collapsing of similar rows and the truncation of lists.
	All bool
	// Sanitize escapes control characters. It is applied to all text.
	Sanitize func(string) string
}

// ansiStyle is the parameter of an ANSI SGR escape sequence.
type ansiStyle string

const (
	stylePlain   ansiStyle = ""
	styleBold    ansiStyle = "1"
	styleFaint   ansiStyle = "2"
	styleError   ansiStyle = "31"
	styleSuccess ansiStyle = "32"
	styleWarning ansiStyle = "33"
	styleInfo    ansiStyle = "36"
)

type textWriter struct {
	strings.Builder
	TextOptions
}

func (w *textWriter) applyStyle(style ansiStyle, text string) string {
	if text = w.Sanitize(text); !w.Color || style == stylePlain {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

func (w *textWriter) writeHeading(title, subtitle string) {
	w.WriteString("\n" + w.applyStyle(styleBold, title))
	if subtitle != "" {
		w.WriteString("  " + w.applyStyle(styleFaint, subtitle))
	}
	w.WriteString("\n")
}

// writeParagraph writes indented, wrapped text. It never splits a word, so that URLs can be copied.
func (w *textWriter) writeParagraph(indent int, style ansiStyle, text string) {
	line := ""
	flush := func() { w.WriteString(strings.Repeat(" ", indent) + w.applyStyle(style, line) + "\n") }
	for word := range strings.FieldsSeq(w.Sanitize(text)) {
		if line != "" && indent+utf8.RuneCountInString(line+" "+word) > w.Width {
			flush()
			line = ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	flush()
}

// writeEntries writes up to maxListEntries of n paragraphs, and the number omitted.
func (w *textWriter) writeEntries(n int, style ansiStyle, formatEntry func(int) string) {
	for i := range n {
		if i == maxListEntries && n > maxListEntries+1 && !w.All {
			w.writeParagraph(2, styleFaint, fmt.Sprintf("and %d more (--all shows them)", n-i))
			return
		}
		w.writeParagraph(2, style, formatEntry(i))
	}
}

func formatCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func formatTimestamp(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

// FormatText renders the report for a terminal.
func (r *Report) FormatText(options TextOptions) string {
	w := &textWriter{TextOptions: options}
	w.WriteString(w.applyStyle(styleBold, r.WorkID) + "  " + w.applyStyle(selectStateStyle(r.State), string(r.State)) + "\n")
	c := r.Counts
	w.writeParagraph(0, stylePlain, strings.Join([]string{
		formatCount(c.Messages, "message"), formatCount(c.Receives, "receive"), formatCount(c.Runs, "run"), formatCount(c.Attempts, "attempt"), formatCount(c.AcceptedResults, "accepted result"),
	}, ", "))
	if failure := r.lastRun().Failure; failure != nil {
		w.writeParagraph(0, styleError, fmt.Sprintf("The last run ended as %s: %s", failure.Reason, failure.Detail))
	}
	if r.StaysCanceled {
		w.writeParagraph(0, styleWarning, "The job stays canceled until `sqsflow rerun` or `sqsflow dlq redrive --reason canceled`.")
	}
	w.writeStuckTasks(r.StuckTasks)
	w.writeOverlap(r)
	w.writePendingUndos(r)
	w.writeMessages(r.Messages)
	w.writeTimeline(r.buildTimelineRows(options))
	w.writePendingActivities(r.PendingActivities)
	w.writePolls(r.Polls)
	w.writeSteps(r)
	w.writeUsage(r.Usage)
	w.writeResult(r)
	w.WriteString("\n")
	if r.UI != "" {
		w.WriteString(w.applyStyle(styleBold, "Temporal UI") + "  " + w.Sanitize(r.UI) + "\n")
	}
	for _, note := range r.Notes {
		w.writeParagraph(0, styleFaint, note)
	}
	w.writeNextCommands(r.NextCommands)
	return w.String()
}

func (w *textWriter) writeOverlap(r *Report) {
	status := w.applyStyle(styleSuccess, string(None))
	switch r.Overlap {
	case Overlapped:
		status = w.applyStyle(styleError, formatDuration(r.Overlaps[0].End.Sub(r.Overlaps[0].Start)))
	case Unproved:
		status = w.applyStyle(styleWarning, string(Unproved))
	}
	w.WriteString("\n" + w.applyStyle(styleBold, "Overlap") + "  " + status + "\n")
	byID := make(map[string]Attempt, len(r.Attempts))
	for _, a := range r.Attempts {
		byID[a.ID] = a
	}
	w.writeEntries(len(r.Overlaps), stylePlain, func(i int) string {
		o := r.Overlaps[i]
		return fmt.Sprintf("%s and %s both ran from %s to %s (%s)",
			byID[o.Attempts[0]], byID[o.Attempts[1]], o.Start.UTC().Format(timeOfDayLayout), o.End.UTC().Format(timeOfDayLayout), formatDuration(o.End.Sub(o.Start)))
	})
	w.writeEntries(len(r.EvidenceGaps), stylePlain, func(i int) string { return r.EvidenceGaps[i].Detail })
}

func (w *textWriter) writePendingUndos(r *Report) {
	if len(r.PendingUndos) == 0 {
		return
	}
	advice := "a redrive or a re-send runs them first"
	switch r.State {
	case jobs.Running:
		advice = "the current run is executing them"
	case Unknown:
		advice = "unless the job is still running"
	}
	w.writeHeading("Pending undos", advice)
	for _, undo := range r.PendingUndos {
		w.writeParagraph(2, styleError, fmt.Sprintf("%s g%d took effect, or may have, and is not undone", undo.Step, undo.Generation))
	}
}

func (w *textWriter) writeMessages(messages []Message) {
	if len(messages) > 0 {
		w.writeHeading("Messages", "")
	}
	w.writeEntries(len(messages), stylePlain, func(i int) string {
		m := messages[i]
		if m.Queue == "" {
			return m.ID
		}
		text := fmt.Sprintf("%s sent to %s at %s, %s", m.ID, m.Queue, formatTimestamp(m.SentAt), formatCount(m.Receives, "receive"))
		if m.Unrecorded > 0 {
			text += fmt.Sprintf(", and %d more that left no record", m.Unrecorded)
		}
		return text
	})
}

var stepStyles = map[results.Status]ansiStyle{
	results.StatusOK: styleSuccess, results.StatusSkipped: styleFaint, results.StatusFailed: styleError, results.StatusRejected: styleError, StatusUndone: styleInfo,
}

func (w *textWriter) writeSteps(r *Report) {
	if len(r.Steps) > 0 {
		w.writeHeading("Steps", "")
	}
	nameWidth := 0
	for _, s := range r.Steps {
		nameWidth = max(nameWidth, utf8.RuneCountInString(w.Sanitize(s.Name)))
	}
	for _, s := range r.Steps {
		style, known := stepStyles[s.Status]
		if !known {
			style = styleWarning
		}
		columns := []string{fmt.Sprintf("g%d", s.Generation), s.Model}
		if s.Alternative > 0 {
			columns = append(columns, fmt.Sprintf("by fallback %d", s.Alternative))
		}
		if s.Items != nil {
			columns = append(columns, "items: "+formatCounts(s.Items))
		}
		if s.CacheHitCount > 0 {
			columns = append(columns, formatCount(s.CacheHitCount, "cache hit"))
		}
		if types := r.listRecordTypes(s.Name); len(types) > 0 {
			columns = append(columns, "records: "+strings.Join(types, ", "))
		}
		columns = slices.DeleteFunc(columns, func(text string) bool { return text == "" })
		fmt.Fprintf(w, "  %-*s  %s  %s\n", nameWidth, w.Sanitize(s.Name), w.applyStyle(style, fmt.Sprintf("%-11s", s.Status)), w.Sanitize(strings.Join(columns, "  ")))
		if s.Status == results.StatusWaived {
			w.writeParagraph(4, styleFaint, s.Detail)
		}
		if s.Redacted {
			w.writeParagraph(4, styleWarning, redactedNotice)
		}
		if s.Edited {
			w.writeParagraph(4, styleWarning, fmt.Sprintf("edited since it ran, and kept; `sqsflow rerun %s --from %s` runs it again", r.WorkID, s.Name))
		}
	}
}

// listRecordTypes returns the types of the records under all of a step's paths, except the outcome, which its status shows.
func (r *Report) listRecordTypes(step string) []string {
	names := map[string]bool{}
	for _, records := range r.Records {
		for _, recordType := range records.Types {
			switch {
			case records.Step != step || recordType == jobstate.RecordOutcome:
			case records.Undo:
				names["undo "+string(recordType)] = true
			default:
				names[string(recordType)] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

func (w *textWriter) writeResult(r *Report) {
	result := r.Result
	if result == nil {
		return
	}
	w.writeHeading("Result", result.URL)
	writeField := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "  %-12s  %s\n", name, w.Sanitize(value))
		}
	}
	writeField("accepted", fmt.Sprintf("%s, from run %s, %s of output", formatTimestamp(result.CompletedAt), shortenID(result.Run), formatCount(result.OutputBytes, "byte")))
	if result.Redacted {
		writeField("output", redactedNotice)
	}
	writeField("key", truncateMiddle(string(result.Key), 200))
	writeField("input digest", result.InputDigest)
	writeField("model", strings.Join(result.Models, ", "))
	if result.Revision > 0 {
		writeField("revision", fmt.Sprint(result.Revision))
	}
	for _, old := range r.Replaced {
		writeField("replaced", strings.Join(append([]string{fmt.Sprintf("revision %d of %s", old.Revision, formatTimestamp(old.CompletedAt))}, old.Models...), ", "))
	}
}
