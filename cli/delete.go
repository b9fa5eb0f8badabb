package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/deletion"
)

func newDeleteCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete [ID]",
		Short: "Erase closed jobs from the bucket, Temporal and the dead-letter queues",
		Long: `Erase a closed job: its objects and their versions, the cache entries that it wrote, every
run and child run, and its dead-letter messages. Its ID can then run again, as a new job.
A job with a pending undo is refused. If the command is interrupted, run it again.

In place of an ID, the flags select any number of the jobs whose history Temporal retains.`,
		Example: `  sqsflow delete order.42
  sqsflow delete --label customer=acme --dry-run
  sqsflow delete --label customer=acme --yes`,
	}
	selection, confirmation := a.addJobArgument(cmd), addConfirmationFlags(cmd)
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.withSession(func(cmd *cobra.Command, s *session, workIDs []string) error {
		deleter := a.newDeleter(s)
		deleter.DryRun, deleter.RequiresFullScan = confirmation.isDryRun, len(workIDs) == 0
		if len(workIDs) == 0 {
			selected, err := selection.listJobs(cmd, s)
			if err != nil {
				return err
			}
			// A dry run goes on, to show what each job has and which ones would be refused. An empty selection gives an empty report.
			flags := confirmationFlags{isConfirmed: confirmation.isConfirmed || deleter.DryRun}
			if _, err := a.confirmJobs(cmd.Context(), &flags, "erase", selected, *asJSON); err != nil {
				return err
			}
			for _, job := range selected {
				workIDs = append(workIDs, job.WorkID)
			}
		}
		progress := a.newProgress("deleting", len(workIDs))
		deleter.Progress = progress.add
		report, err := deleter.Delete(cmd.Context(), workIDs)
		progress.finish()
		if *asJSON {
			return errors.Join(err, a.PrintJSON(struct {
				DryRun bool `json:"dry_run"`
				deletion.Report
			}{deleter.DryRun, report}), listRefusals(report))
		}
		a.printDeletion(report, deleter.DryRun, err == nil)
		return errors.Join(err, listRefusals(report))
	})
	return cmd
}

func (a *App) newDeleter(s *session) deletion.Deleter {
	return deletion.Deleter{
		Config: s.cfg, Jobs: s.jobs, Store: s.store, S3: s.conn.S3(), SQS: s.conn.SQS(),
		PrintNote: func(note string) { a.Notef("note: %s", note) },
	}
}

func listRefusals(report deletion.Report) error {
	var errs []error
	for _, job := range report.Jobs {
		if job.Refusal != "" {
			errs = append(errs, errors.New(sanitizeLine(job.Refusal)))
		}
	}
	return errors.Join(errs...)
}

func (a *App) printDeletion(report deletion.Report, isDryRun, isComplete bool) {
	verb, jobCount, emptyCount := "deleted", 0, 0
	if isDryRun {
		verb = "would delete"
	}
	for _, job := range report.Jobs {
		if job.ObjectCount+job.RunCount > 0 {
			jobCount++
			fmt.Fprintf(a.Stdout, "%s %s: %s, %s\n", verb, sanitizeLine(job.WorkID), formatCount(job.ObjectCount, "object"), formatCount(job.RunCount, "run"))
		} else if job.Refusal == "" {
			emptyCount++
		}
	}
	a.Notef("%s %s and %s", verb, formatCount(jobCount, "job"), formatCount(report.DeadLetterCount, "dead-letter message"))
	if emptyCount > 0 && isComplete {
		a.Notef("note: found no object and no run for %s: the ID is wrong, or the job has been deleted before", formatCount(emptyCount, "job"))
	}
	if jobCount > 0 {
		a.Notef("note: a deleted job's ID can run again, so a message that is sent again, or is still queued, repeats all of its steps")
	}
}
