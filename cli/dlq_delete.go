package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/dlq"
)

func newDLQDeleteCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete [ID...]",
		Short: "Delete dead-letter messages",
		Long: `Delete the dead-letter messages of some jobs, or those that the flags select. The jobs'
stored steps and runs are kept. The message of a job with a pending undo is not deleted.
Without an ID, the command shows a count and asks for confirmation.`,
		Example: `  sqsflow dlq delete order.42
  sqsflow dlq delete --reason canceled --since 2d --yes`,
	}
	var (
		filterFlags deadLetterFlags
		options     dlq.Deletion
	)
	filterFlags.register(a, cmd)
	confirmation := addConfirmationFlags(cmd)
	cmd.Flags().IntVar(&options.Limit, "limit", 0, "delete at most `N` messages (default all)")
	cmd.Flags().StringVar(&options.AssumedQueue, "assume-queue", "", "treat messages that name no source queue as those of the queue `NAME`")
	asJSON := addJSONFlag(cmd)
	a.completeFromConfig(cmd, "assume-queue", listQueueNames)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if cmd.Flags().Changed("limit") && options.Limit <= 0 {
			return Usagef("--limit must be greater than 0")
		}
		return refuseEmptyFlags(cmd, "queue", "reason", "step", "since")
	}
	cmd.RunE = a.withSession(func(cmd *cobra.Command, s *session, workIDs []string) error {
		ctx := cmd.Context()
		client, queues, filter, err := filterFlags.findQueues(ctx, a, workIDs)
		if err == nil {
			err = checkAssumedQueue(queues, options.AssumedQueue)
		}
		if err != nil {
			return err
		}
		options.Filter, options.CheckJobs = filter, a.newDeleter(s).NewMessageCheck(filter.WorkIDs)
		runDeletion := func(label string, total int) (dlq.DeletionReport, error) {
			progress := a.newProgress(label, total)
			defer progress.finish()
			options.Progress = progress.add
			return options.Run(ctx, client, queues)
		}
		if !confirmation.isConfirmed && !confirmation.isDryRun && len(workIDs) == 0 {
			options.DryRun = true
			preview, err := runDeletion("counting", countVisible(queues))
			if err == nil && len(preview.Deleted) > 0 {
				a.reportCoverage(preview.Coverage)
				err = a.askConfirmation(ctx, "delete "+formatCount(len(preview.Deleted), "dead-letter message"))
			}
			if err != nil {
				return err
			}
			options.SQSIDs = map[string]bool{}
			for _, message := range preview.Deleted {
				options.SQSIDs[message.SQSID] = true
			}
		}
		options.DryRun = confirmation.isDryRun
		report, err := runDeletion("deleting", countVisible(queues))
		return errors.Join(err, a.printDeadLetterDeletion(report, options.DryRun, *asJSON))
	})
	return cmd
}

// printDeadLetterDeletion returns an error if a selected message was kept.
func (a *App) printDeadLetterDeletion(report dlq.DeletionReport, isDryRun, asJSON bool) (err error) {
	if groups := dlq.Summarize(report.Deleted); asJSON {
		err = a.PrintJSON(map[string]any{
			"dry_run": isDryRun, "deleted": len(report.Deleted), "groups": groups,
			"refused": len(report.Refused), "unplaced": dlq.Summarize(report.Unattributed), "coverage": report.Coverage,
		})
	} else if len(groups) > 0 {
		err = a.printDeadLetterGroups(groups)
	}
	verb := "deleted"
	if isDryRun {
		verb = "would delete"
	}
	a.Notef("%s %s", verb, formatCount(len(report.Deleted), "message"))
	a.reportCoverage(report.Coverage)
	return errors.Join(err, errors.Join(report.Refused...), a.reportUnattributed(report.Unattributed))
}
