package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/testrun"
)

const testExample = `  sqsflow test
  sqsflow test orders.test.yaml --run refunded

  # orders.test.yaml
  - name: a refused shipment is refunded
    pipeline: order              # may be omitted when there is one
    input: {id: 7, total: 20}
    steps:
      charge: {output: {id: ch_1}, expected_request: {body: {amount: 20}}}
      ship: {error: refused}     # a list gives one stub for each call
    expected: {reason: refused, undone: [charge]}   # or: output`

type testReport struct {
	PassedCount int              `json:"passed"`
	FailedCount int              `json:"failed"`
	Tests       []testrun.Report `json:"tests"`
}

func newTestCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "test [FILE...]",
		Short: "Test pipelines with stubs, and no server",
		Long: `Run the tests in each FILE, or in every *.test.yaml beside the config. A test runs one job
with the real engine and expressions, an in-memory store and a clock that skips every wait.
A step that calls out must have a stub, so a test reaches no network and runs no program.
Expressions see the test's env, and none of this process's variables.
The exit code is 1 if a test fails, and 2 if a file is not valid.`,
		Example: testExample,
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return []string{"yaml"}, cobra.ShellCompDirectiveFilterFileExt
		},
	}
	filter := cmd.Flags().String("run", "", "run only the tests whose name contains `TEXT`")
	asJSON := addJSONFlag(cmd)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("run", func(_ *cobra.Command, paths []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		cases, _ := a.loadTestCases(paths) // a bad file offers no names
		for _, c := range cases {
			names = append(names, sanitizeLine(c.Name))
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}))
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		cases, err := a.loadTestCases(paths)
		if err != nil {
			return usageError{err}
		}
		if cases = slices.DeleteFunc(cases, func(c *testrun.Case) bool { return !strings.Contains(c.Name, *filter) }); len(cases) == 0 {
			return Usagef("no test has a name that contains %q", *filter)
		}
		printResult := a.printTestResult
		if *asJSON {
			printResult = func(testrun.Report) {}
		}
		report, err := runTestCases(cmd.Context(), cases, printResult)
		if err != nil {
			return err
		}
		if *asJSON {
			err = a.PrintJSON(report)
		} else {
			_, err = fmt.Fprintf(a.Stdout, "%d passed, %d failed\n", report.PassedCount, report.FailedCount)
		}
		if report.FailedCount > 0 {
			err = errors.Join(err, fmt.Errorf("%s failed", formatCount(report.FailedCount, "test")))
		}
		return err
	}
	return cmd
}

func (a *App) loadTestCases(paths []string) ([]*testrun.Case, error) {
	cfg, err := a.Config()
	if err != nil {
		return nil, err
	}
	return testrun.LoadCases(cfg, a.configPath, paths)
}

// runTestCases passes no Go step to a test, since a function could reach the network.
func runTestCases(ctx context.Context, cases []*testrun.Case, printResult func(testrun.Report)) (report testReport, _ error) {
	for _, c := range cases {
		result, err := c.Run(ctx, nil)
		if err != nil {
			return report, err
		}
		if report.Tests = append(report.Tests, result); result.Passed {
			report.PassedCount++
		} else {
			report.FailedCount++
		}
		printResult(result)
	}
	return report, nil
}

func (a *App) printTestResult(result testrun.Report) {
	status := "ok  "
	if !result.Passed {
		status = "FAIL"
	}
	fmt.Fprintf(a.Stdout, "%s  %s\n", status, sanitizeLine(result.Name))
	for _, m := range result.Mismatches {
		fmt.Fprintln(a.Stdout, sanitizeText(strings.ReplaceAll(fmt.Sprintf("      %s:%d: %s", result.File, m.Line, m.Message), "\n", "\n      ")))
	}
}
