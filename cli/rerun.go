package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

func newRerunCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rerun [ID] --from STEP",
		Short: "Run jobs again from one of their steps",
		Long: `Run a step again, with those that need it, keeping the others, and print the new output.
This is the one way to replace a result. The old result stays in the bucket.

In place of an ID, the flags select any number of closed jobs, and the command prints
how each run ended. If it is interrupted, it prints the --until that selects the rest.`,
		Example: `  sqsflow rerun summarize.42 --from summary
  sqsflow rerun --pipeline summarize --since 2d --from summary --yes`,
	}
	var options sqsflow.RerunOptions
	selection, confirmation := a.addJobArgument(cmd), addConfirmationFlags(cmd)
	cmd.Flags().StringVar(&options.From, "from", "", "the first `STEP` to run again")
	noWait := cmd.Flags().Bool("no-wait", false, "return once the run has started")
	asJSON := addJSONFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("from"))
	a.completeFromConfig(cmd, "from", listStepNames)
	cmd.RunE = a.withSession(func(cmd *cobra.Command, s *session, args []string) error {
		ctx := cmd.Context()
		client, err := sqsflow.NewClient(s.cfg, s.conn, s.jobs.Temporal)
		if err != nil {
			return err
		}
		if a.options.ConfigureService != nil {
			var service sqsflow.Options
			a.options.ConfigureService(&service)
			options.ConfigureStart = service.ConfigureStart
		}
		if len(args) == 1 && confirmation.isDryRun {
			return errDryRunWithID
		} else if len(args) == 1 {
			return a.rerunJob(ctx, client, args[0], options, *noWait, *asJSON)
		}

		selected, err := selection.listJobs(cmd, s)
		if err != nil {
			return err
		}
		if ok, err := a.confirmJobs(ctx, confirmation, "rerun", selected, *asJSON); !ok {
			return err
		}
		change := bulkChange{App: a, verb: "rerun", expectedState: jobs.Completed, asJSON: *asJSON, noWait: *noWait}
		change.request = func(ctx context.Context, job jobs.Job) (jobs.Run, error) {
			started, err := client.Rerun(ctx, job.WorkID, options)
			return jobs.Run{WorkID: started.WorkID, RunID: started.RunID}, err
		}
		if err = change.apply(ctx, s, selected, string(jobs.Running)); err != nil {
			a.Notef("note: to select only the jobs that were not started again, repeat the command with --until %s", findStartBound(selected).Format(time.RFC3339Nano))
		}
		return err
	})
	return cmd
}

// findStartBound returns a time, on Temporal's clock, that is after the start of each selected run and before any later one.
func findStartBound(selected []jobs.Job) (bound time.Time) {
	for _, job := range selected {
		if job.StartedAt.After(bound) {
			bound = job.StartedAt
		}
	}
	return bound.Add(time.Microsecond)
}

func (a *App) rerunJob(ctx context.Context, client *sqsflow.Client, workID string, options sqsflow.RerunOptions, noWait, asJSON bool) error {
	job, err := client.Rerun(ctx, workID, options)
	if err != nil {
		return err
	}
	a.Notef("running %s again from %s", workID, options.From)
	if noWait && asJSON {
		return a.PrintJSON(map[string]string{"work_id": workID, "run_id": job.RunID})
	} else if noWait {
		return nil
	}
	result, err := client.Wait(ctx, job)
	switch {
	case errors.As(err, new(*sqsflow.JobError)):
		return err
	case err != nil:
		return fmt.Errorf("stopped waiting for the run, which will continue: %w", err)
	case asJSON:
		return a.PrintJSON(result)
	}
	return a.PrintJSON(result.Output)
}
