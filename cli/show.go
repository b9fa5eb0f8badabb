package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/ops/show"
)

func newShowCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show ID STEP",
		Short: "Print a step's output or request",
		Long: `Print a step's stored output, the request that it sends, or the value of an expression in its scope.
A request is evaluated again, from the job's stored values and this config, and is not sent.`,
		Example: `  sqsflow show order.42 charge
  sqsflow show claim.7 'pages[3].facts' --request
  sqsflow show order.42 ship --eval '.steps.reserve.id'`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.completeJobArgs(2),
	}
	isRequest := cmd.Flags().Bool("request", false, "print the request, with its secrets redacted")
	source := cmd.Flags().String("eval", "", "print the value of the jq `EXPR`, which sees the step's output as .output")
	cmd.MarkFlagsMutuallyExclusive("request", "eval")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("eval", cobra.NoFileCompletions))
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		buildReport := func(step *show.Step) (*show.Report, error) { return step.GetOutput() }
		if *isRequest {
			buildReport = func(step *show.Step) (*show.Report, error) { return step.RenderRequest(cmd.Context()) }
		} else if cmd.Flags().Changed("eval") {
			expression, err := show.CompileExpression(*source)
			if err != nil {
				return Usagef("--eval: %w", err)
			}
			buildReport = func(step *show.Step) (*show.Report, error) { return step.Evaluate(cmd.Context(), expression) }
		}
		step, err := a.findStep(cmd.Context(), args[0], args[1])
		if err != nil {
			return err
		}
		report, err := buildReport(step)
		if err != nil {
			return err
		}
		if *asJSON {
			return a.PrintJSON(report)
		}
		for _, note := range report.Notes {
			a.Notef("%s", note)
		}
		return a.PrintJSON(report.Value)
	}
	return cmd
}

func (a *App) findStep(ctx context.Context, workID, name string) (*show.Step, error) {
	if workID == "" {
		return nil, Usagef("the work ID is empty (`sqsflow list` shows IDs)")
	}
	s, err := a.loadJobSession(ctx)
	if err != nil {
		return nil, err
	}
	return show.Sources{Config: s.cfg, Store: s.store, AWS: s.conn.AWS, S3: s.conn.S3(), Dial: s.dialWithTimeout}.FindStep(ctx, workID, name)
}

// dialWithTimeout is for a command that can do without Temporal. The caller closes the client.
func (s *session) dialWithTimeout(ctx context.Context) (*jobs.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, optionalDialTimeout)
	defer cancel()
	err := s.dialTemporal(ctx)
	return s.jobs, err
}
