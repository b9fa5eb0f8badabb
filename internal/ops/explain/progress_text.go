package explain

import (
	"fmt"
	"strconv"

	"github.com/sqsflow/sqsflow/results"
)

func (w *textWriter) writeStuckTasks(tasks []StuckTask) {
	if len(tasks) > 0 {
		w.writeHeading("Stuck", "Temporal retries the task until a worker can run it")
	}
	w.writeEntries(len(tasks), styleError, func(i int) string {
		task := tasks[i]
		return fmt.Sprintf("The workflow task of %s has failed %s since %s: %s", task.WorkflowID, formatCount(task.FailureCount, "time"), formatTimestamp(task.Since), task.Detail)
	})
}

func (w *textWriter) writePendingActivities(pending []PendingActivity) {
	if len(pending) > 0 {
		w.writeHeading("Waiting", "")
	}
	w.writeEntries(len(pending), stylePlain, func(i int) string { return pending[i].describe() })
}

func (a PendingActivity) describe() string {
	text := a.Name + " waits for a worker"
	if !a.NextAt.IsZero() {
		text = a.Name + " is tried again at " + formatTimestamp(a.NextAt)
	}
	switch {
	case a.Wait != "":
		return a.Wait
	case a.Circuit != nil:
		return fmt.Sprintf("%s waits for %s, whose circuit opened at %s. Its last response was: %s", a.Name, a.Circuit.Downstream, formatTimestamp(a.Circuit.OpenedAt), a.Circuit.LastResponse)
	case a.LastFailure != "":
		return text + ", after: " + a.LastFailure
	}
	return text
}

func (w *textWriter) writePolls(polls []Poll) {
	if len(polls) > 0 {
		w.writeHeading("Polls", "")
	}
	w.writeEntries(len(polls), stylePlain, func(i int) string { return polls[i].describe() })
}

// writeUsage takes nil for a job that called no model.
func (w *textWriter) writeUsage(usage *results.Usage) {
	if usage == nil {
		return
	}
	text := fmt.Sprintf("%s, %d input and %d output tokens, %s", formatCount(int(usage.CallCount), "model call"), usage.InputTokens, usage.OutputTokens, formatCount(int(usage.CacheHitCount), "cache hit"))
	switch cost := strconv.FormatFloat(usage.Cost, 'f', 6, 64); {
	case usage.UnpricedCallCount == 0:
		text += "; cost " + cost
	case usage.UnpricedCallCount < usage.CallCount:
		text += fmt.Sprintf("; cost %s, without %s to a model that has no price", cost, formatCount(int(usage.UnpricedCallCount), "call"))
	default:
		text += "; the cost is unknown, since `prices` lacks the model"
	}
	if usage.Estimated {
		text += " (some counts are estimated)"
	}
	w.writeHeading("Usage", "of all runs")
	w.writeParagraph(2, stylePlain, text)
}
