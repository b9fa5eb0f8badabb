package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

const stateCanceling = "canceling"

func newCancelCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel [ID]",
		Short: "Stop running jobs and undo them",
		Long: `Ask a running job to stop, and wait until it has. Steps that took effect are undone,
and the job's message is dead-lettered. A job that has begun to commit, or whose
pivot may have taken effect, goes on.

In place of an ID, the flags select any number of running jobs. Messages that are still
queued are not selected. The command can be interrupted and run again.`,
		Example: `  sqsflow cancel order.42
  sqsflow cancel --label batch=2027-01 --dry-run
  sqsflow cancel --label batch=2027-01 --yes`,
	}
	selection, confirmation := a.addJobArgument(cmd), addConfirmationFlags(cmd)
	noWait := cmd.Flags().Bool("no-wait", false, "return once Temporal has accepted the request")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.withSession(func(cmd *cobra.Command, s *session, args []string) error {
		ctx := cmd.Context()
		if len(args) == 1 && confirmation.isDryRun {
			return errDryRunWithID
		} else if len(args) == 1 {
			return a.cancelJob(ctx, s, args[0], *noWait, *asJSON)
		}
		if selection.state != "" && selection.state != string(jobs.Running) {
			return Usagef("only running jobs can be canceled, and --state is %s", selection.state)
		}
		selection.state = string(jobs.Running)
		selected, err := selection.listJobs(cmd, s)
		if err != nil {
			return err
		}
		if ok, err := a.confirmJobs(ctx, confirmation, "cancel", selected, *asJSON); !ok {
			return err
		}
		change := bulkChange{App: a, verb: "cancel", expectedState: jobs.Canceled, asJSON: *asJSON, noWait: *noWait}
		change.request = func(ctx context.Context, job jobs.Job) (jobs.Run, error) {
			return job.Run, s.jobs.CancelRun(ctx, job.Run)
		}
		return change.apply(ctx, s, selected, stateCanceling)
	})
	return cmd
}

var errDryRunWithID = Usagef("--dry-run shows the jobs that flags such as --label select, and cannot be used with an ID")

func (a *App) cancelJob(ctx context.Context, s *session, workID string, noWait, asJSON bool) error {
	run, err := s.jobs.Cancel(ctx, workID)
	if err != nil {
		return err
	}
	if s.store != nil {
		// The cancel has been requested, so a failed read costs only this note.
		if state, err := s.store.LoadJobState(ctx, workID); err == nil && state.IsPivoted() {
			a.Notef("%s has reached its pivot, and stops only if that has had no effect", workID)
		}
	}
	result := jobs.RunResult{Reason: stateCanceling}
	if !noWait {
		a.Notef("waiting for %s to stop", workID)
		if result, err = s.jobs.WaitForJobResult(ctx, run); err != nil {
			return fmt.Errorf("the cancel was requested, but waiting for the run failed: %w", err)
		}
		if result.Reason == "" {
			return fmt.Errorf("%s completed before it could be canceled", workID)
		}
		if result.Reason != string(jobs.Canceled) {
			return &jobs.FailedError{WorkID: workID, RunResult: result}
		}
	}
	if asJSON {
		return a.PrintJSON(bulkRow{WorkID: workID, RunID: run.RunID, State: result.Reason})
	}
	_, err = fmt.Fprintln(a.Stdout, result.Reason, sanitizeLine(workID))
	return err
}
