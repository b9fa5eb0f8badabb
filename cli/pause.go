package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/pauses"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/pipeline"
)

func newPauseCommand(a *App) *cobra.Command {
	return a.configurePauseCommand(pauses.Pause, &cobra.Command{
		Use:   "pause [QUEUE]",
		Short: "Stop every bridge receiving from a queue",
		Long: `Stop every bridge receiving from a queue, or from all of the config's queues, within 10 seconds.
Jobs that were received finish. A bridge that starts during the pause receives nothing.`,
		Example: "  sqsflow pause\n  sqsflow pause orders",
	})
}

func newResumeCommand(a *App) *cobra.Command {
	return a.configurePauseCommand(pauses.Resume, &cobra.Command{
		Use:     "resume [QUEUE]",
		Short:   "End a pause",
		Long:    "Let every bridge receive again from a queue, or from all of the config's queues.",
		Example: "  sqsflow resume\n  sqsflow resume orders",
	})
}

func (a *App) configurePauseCommand(update func(context.Context, *recordstore.Store, []string) ([]pauses.Change, error), cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.MaximumNArgs(1)
	cmd.ValidArgsFunction = func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if cfg, err := a.Config(); err == nil && len(args) == 0 {
			return listQueueNames(cfg), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := a.loadSession(cmd.Context())
		if err != nil {
			return err
		}
		queues := s.cfg.Queues
		if len(args) == 1 {
			queue, err := findQueue(s.cfg, args[0])
			if err != nil {
				return err
			}
			queues = []*pipeline.Queue{queue}
		}
		names, err := pauses.SelectQueues(s.store, queues)
		if err != nil {
			return usageError{err}
		}
		changes, err := update(cmd.Context(), s.store, names)
		if *asJSON {
			return errors.Join(a.PrintJSON(changes), err)
		}
		for _, change := range changes {
			fmt.Fprintln(a.Stdout, sanitizeLine(change.Queue+": "+formatPauseChange(change)))
		}
		return err
	}
	return cmd
}

func formatPauseChange(change pauses.Change) string {
	switch isPaused := !change.PausedAt.IsZero(); {
	case isPaused && change.IsChanged:
		return "paused; every bridge stops receiving within 10 s"
	case isPaused:
		return "already paused, since " + change.PausedAt.Format(time.RFC3339)
	case len(change.FailurePauses) > 0:
		return "not paused by command, but pause_after has paused " + formatCount(len(change.FailurePauses), "bridge") + " until a probe job succeeds"
	case change.IsChanged:
		return "resumed"
	}
	return "was not paused"
}
