package testrun

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/results"
)

// Case is one test of a test file.
type Case struct {
	Name, File string
	Line       int
	job        PipelineJob
	options    Options
	expected   expectation
}

// expectation is a test's `expected`. A member whose line is 0 is not checked.
type expectation struct {
	line                         int
	output, undone               expectedValue[any]
	workID, reason, step, detail expectedValue[string]
	minDuration, maxDuration     expectedValue[time.Duration]
}

type expectedValue[T any] struct {
	value T
	line  int
}

// Report is the result of a Case.
type Report struct {
	Name       string     `json:"name"`
	File       string     `json:"file"`
	Line       int        `json:"line"`
	Passed     bool       `json:"passed"`
	Mismatches []Mismatch `json:"mismatches"`
	// The rest is what the job did.
	WorkID  string           `json:"work_id,omitempty"`
	Output  json.RawMessage  `json:"output,omitempty"`
	Failure *results.Failure `json:"failure,omitempty"`
	Undone  []string         `json:"undone"`
	Calls   []Call           `json:"calls"`
}

// Run runs the test. goSteps are called by the `go` steps that have no stub. The error is set only if ctx has ended.
func (c *Case) Run(ctx context.Context, goSteps []stepkind.GoStep) (Report, error) {
	job := c.job
	job.GoSteps = goSteps
	result, err := RunPipeline(ctx, job, c.options)
	switch {
	case ctx.Err() != nil:
		return Report{}, context.Cause(ctx)
	case err != nil:
		result = &Result{Mismatches: []Mismatch{{Message: err.Error()}}}
	case !result.isAborted:
		c.expected.checkResult(result)
	}
	report := Report{
		Name: c.Name, File: c.File, Line: c.Line, Passed: len(result.Mismatches) == 0, Mismatches: []Mismatch{},
		WorkID: result.WorkID, Output: result.Output, Failure: result.Failure, Undone: append([]string{}, result.Undone...), Calls: append([]Call{}, result.Calls...),
	}
	for _, mismatch := range result.Mismatches {
		report.Mismatches = append(report.Mismatches, Mismatch{cmp.Or(mismatch.Line, c.Line), mismatch.Message})
	}
	return report, nil
}

// checkResult adds a mismatch for each difference.
func (e expectation) checkResult(r *Result) {
	checkValue := func(subject string, line int, expected, actual any) {
		if line > 0 {
			r.addMismatches(line, subject, findDifferences("", expected, actual, matchExactly))
		}
	}
	checkText := func(subject string, line int, isMatch bool, expected, actual string) {
		if line > 0 && !isMatch {
			r.addMismatches(line, subject, []string{fmt.Sprintf(":\n  expected: %s\n  actual:   %s", expected, actual)})
		}
	}
	output, _ := jsonvalue.DecodeStored(r.Output) // null for a failed job
	switch f, expectedOutcome := r.Failure, describeOutcome(e.reason.value); {
	case f == nil:
		_, actualOutput := formatValues(nil, output)
		checkText("the job", e.reason.line, false, expectedOutcome, describeOutcome("")+" with "+actualOutput)
		checkValue("output", e.output.line, e.output.value, output)
	case f.Reason != e.reason.value:
		checkText("the job", cmp.Or(e.reason.line, e.line), false, expectedOutcome, describeOutcome(f.Reason)+": "+f.Detail)
	default:
		checkValue("step", e.step.line, e.step.value, f.Step)
		checkText("detail", e.detail.line, strings.Contains(f.Detail, e.detail.value), "contains "+e.detail.value, f.Detail)
	}

	undone := []any{}
	for _, name := range r.Undone {
		undone = append(undone, name)
	}
	expectedUndone, actualUndone := formatValues(e.undone.value, undone)
	checkText("undone", e.undone.line, isEqualValue(e.undone.value, undone), expectedUndone, actualUndone)
	checkValue("work_id", e.workID.line, e.workID.value, r.WorkID)
	duration := r.Duration.Round(time.Millisecond)
	checkText("duration", e.minDuration.line, duration >= e.minDuration.value, "at least "+e.minDuration.value.String(), duration.String())
	checkText("duration", e.maxDuration.line, duration <= e.maxDuration.value, "at most "+e.maxDuration.value.String(), duration.String())
}

func describeOutcome(reason string) string {
	if reason == "" {
		return "completes"
	}
	return "fails as " + reason
}
