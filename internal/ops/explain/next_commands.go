package explain

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// NextCommand is a command line that moves a failed job on.
type NextCommand struct {
	// When is the case in which it is the right one.
	When    string `json:"when"`
	Command string `json:"command"`
}

// redriveConditions says what must be true before a job that failed for a reason is worth redriving.
var redriveConditions = map[string]string{
	results.ReasonUnauthorized:   "Once the credential is valid",
	results.ReasonNoQuota:        "Once the account has credit",
	results.ReasonExhausted:      "Once the downstream works again",
	results.ReasonExpression:     "Once the expression is corrected and deployed",
	results.ReasonMaxIterations:  "Once max_iterations is raised",
	results.ReasonConfigChanged:  "To run it under the current config",
	results.ReasonSignalTimeout:  "To wait for the signal again",
	results.ReasonPollTimeout:    "To poll again",
	results.ReasonBudgetExceeded: "Once the budget is raised",
}

var shellSafePattern = regexp.MustCompile(`^\w[\w.=@:/+,-]*$`)

// quoteArgument quotes for a POSIX shell, since a workflow's ID can be any text.
func quoteArgument(text string) string {
	if shellSafePattern.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// findFailedCall returns the name of the item or inner step of the top-level step whose call failed last, or else step.
func (r *Report) findFailedCall(step string) string {
	for _, a := range slices.Backward(r.Attempts) {
		if topLevel, _, _ := strings.Cut(a.Step, "."); topLevel == step && !a.Undo && a.Status != Accepted && a.Status != Late {
			return a.stepName()
		}
	}
	return step
}

// hasRequest reports whether the step or item with that name made a call whose request `show` can render.
func (in reportInput) hasRequest(r *Report, name string) bool {
	p := in.Config.Pipelines[r.Pipeline]
	if p == nil || !slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.stepName() == name }) {
		return false
	}
	step := p.Step(jobstate.TrimIndexes(name))
	return step != nil && step.Kind != pipeline.KindJQ
}

// listNextCommands returns nothing unless the job's last run failed. Its last command is the usual one.
func (in reportInput) listNextCommands(r *Report) []NextCommand {
	commands, id, last := []NextCommand{}, quoteArgument(r.WorkID), r.lastRun()
	addCommand := func(when string, words ...string) {
		commands = append(commands, NextCommand{when, "sqsflow " + strings.Join(words, " ")})
	}
	var failure results.Failure
	if last.Failure != nil {
		failure = *last.Failure
	}
	call := r.findFailedCall(failure.Step)
	step, isRerun := quoteArgument(call), r.Result != nil
	redrive := []string{"dlq redrive", id}
	if isRerun && failure.Step != "" { // a rerun has no message
		redrive = []string{"rerun", id, "--from", quoteArgument(failure.Step)}
	}
	switch {
	case r.State == jobs.Running, last.Failure == nil && !r.isLastRunTerminated():
	case len(r.PendingUndos) > 0:
		for _, undo := range r.PendingUndos[:min(len(r.PendingUndos), maxListEntries)] {
			addCommand("If you have reversed "+undo.Step+" yourself", "resolve", id, quoteArgument(undo.Step), "--undone")
		}
		addCommand("Then, to close the job without running it again", "dlq delete", id)
		addCommand("Or, to run the pending undos and then the job again", redrive...)
	case failure.Reason == results.ReasonSuperseded:
	case failure.Reason == results.ReasonConflict:
		addCommand("To drop the message whose input differs", "dlq delete", id)
	case isRerun && failure.Step == "":
	case r.StaysCanceled:
		addCommand("To leave it canceled", "dlq delete", id)
		addCommand("To run it again", "dlq redrive", id, "--reason canceled")
	case failure.Reason == results.ReasonUnknownOutcome && failure.Step != "":
		addCommand("If the call had no effect", "resolve", id, step, "--no-effect")
		addCommand("If it took effect", "resolve", id, step, "--output JSON")
		addCommand("Then", redrive...)
	default:
		if !isRerun && in.hasRequest(r, call) {
			addCommand("To see what the step sent", "show", id, step, "--request")
		}
		if !isRerun {
			addCommand("To give the job up", "dlq delete", id)
		}
		addCommand(cmp.Or(redriveConditions[failure.Reason], "Once the cause is fixed"), redrive...)
	}
	return commands
}

func (w *textWriter) writeNextCommands(commands []NextCommand) {
	if len(commands) > 0 {
		w.writeHeading("Next", "")
	}
	for _, command := range commands {
		w.writeParagraph(2, stylePlain, command.When+":")
		w.WriteString("    " + w.applyStyle(styleInfo, command.Command) + "\n")
	}
}
