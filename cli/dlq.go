package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/dlq"
	"github.com/sqsflow/sqsflow/internal/sqsx"
)

func newDLQCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "dlq",
		Short:   "List, redrive or delete dead-letter messages",
		Example: "  sqsflow dlq list\n  sqsflow dlq redrive --reason unauthorized\n  sqsflow dlq delete order.42",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return Usagef("choose `dlq list`, `dlq redrive` or `dlq delete`")
		},
	}
	cmd.AddCommand(newDLQListCommand(a), newDLQRedriveCommand(a), newDLQDeleteCommand(a))
	return cmd
}

// deadLetterFlags are the flags that select dead-letter messages.
type deadLetterFlags struct {
	queue, reason, step, since string
}

func (f *deadLetterFlags) register(a *App, cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.queue, "queue", "", "only messages from the queue `NAME`")
	flags.StringVar(&f.reason, "reason", "", "only messages with this `REASON`")
	flags.StringVar(&f.step, "step", "", "only messages whose job failed in this `STEP`")
	flags.StringVar(&f.since, "since", "", "only messages since `WHEN`: an age (90m, 2d), a date or an RFC 3339 time")
	a.completeFromConfig(cmd, "queue", listQueueNames)
	a.completeFromConfig(cmd, "step", listStepNames)
	cmd.Args, cmd.ValidArgsFunction = cobra.ArbitraryArgs, a.completeWorkID
}

// findQueues returns the dead-letter queues to read, and the filter for their messages.
func (f *deadLetterFlags) findQueues(ctx context.Context, a *App, workIDs []string) (*sqs.Client, []dlq.Queue, dlq.Filter, error) {
	filter := dlq.Filter{Reason: f.reason, Step: f.step, WorkIDs: map[string]bool{}}
	for _, workID := range workIDs {
		filter.WorkIDs[workID] = true
	}
	var err error
	if filter.Since, err = parseTimeFlag("since", f.since, time.Now()); err != nil {
		return nil, nil, filter, err
	}
	s, err := a.loadJobSession(ctx)
	if err != nil {
		return nil, nil, filter, err
	}
	if f.queue != "" {
		q, err := findQueue(s.cfg, f.queue)
		if err != nil {
			return nil, nil, filter, err
		}
		filter.SourceQueue = sqsx.QueueName(q.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	client := s.conn.SQS()
	queues, err := dlq.FindQueues(ctx, client, s.cfg)
	return client, slices.DeleteFunc(queues, func(q dlq.Queue) bool {
		_, used := q.FindSource(filter.SourceQueue)
		return f.queue != "" && !used
	}), filter, err
}

func newDLQListCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list [ID...]",
		Short:   "Count dead-letter messages by reason",
		Long:    "Count dead-letter messages by reason and step. The messages are hidden while they are read, and available again afterwards.",
		Example: "  sqsflow dlq list\n  sqsflow dlq list --reason refused --since 2h --each",
	}
	var filterFlags deadLetterFlags
	filterFlags.register(a, cmd)
	each := cmd.Flags().Bool("each", false, "print a row for each message")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, workIDs []string) error {
		client, queues, filter, err := filterFlags.findQueues(cmd.Context(), a, workIDs)
		if err != nil {
			return err
		}
		listing, err := dlq.List(cmd.Context(), client, queues, filter)
		if err != nil {
			return err
		}
		defer a.reportCoverage(listing.Coverage)
		groups := dlq.Summarize(listing.Messages)
		switch {
		case *asJSON:
			return a.PrintJSON(struct {
				Groups []dlq.Group `json:"groups"`
				dlq.Listing
			}{groups, listing})
		case len(groups) == 0:
			a.Notef("no dead-letter messages found")
			return nil
		case *each:
			return a.printDeadLetters(listing.Messages)
		}
		return a.printDeadLetterGroups(groups)
	}
	return cmd
}

func (a *App) printDeadLetterGroups(groups []dlq.Group) error {
	t := a.newTable("COUNT", "REASON", "STEP", "QUEUE", "EXAMPLE")
	for _, g := range groups {
		t.addRow(g.Count, g.Reason, g.Step, g.SourceQueue, truncateRunes(g.Detail, detailWidth))
	}
	return t.Flush()
}

func (a *App) printDeadLetters(messages []dlq.Message) error {
	t := a.newTable("TIME", "WORK ID", "REASON", "STEP", "QUEUE", "DETAIL", "BODY")
	for _, m := range messages {
		t.addRow(m.At.Local().Format(time.DateTime), m.WorkID, m.Reason, m.Step, m.SourceQueue, truncateRunes(m.Detail, detailWidth), truncateRunes(m.Preview, detailWidth))
	}
	return t.Flush()
}

func (a *App) reportCoverage(coverage []dlq.Coverage) {
	for _, c := range coverage {
		if c.Partial != "" {
			a.Notef("note: only part of %s was scanned, %d of about %d messages: %s", c.Queue, c.Seen, c.Depth, c.Partial)
		}
		if c.Undated > 0 {
			a.Notef("note: --since excluded %s in %s that may have arrived later: a message that SQS moves keeps its send time; use --reason %s without --since",
				formatCount(c.Undated, "message"), c.Queue, dlq.ReasonMaxReceives)
		}
	}
}

func newDLQRedriveCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "redrive [ID...]",
		Short: "Send dead-letter messages back to their source queues",
		Long: `Send dead-letter messages back to their source queues. Their jobs keep the steps
that had finished. A message is deleted only once its copy is confirmed, so the
command can be interrupted and run again. Canceled jobs are sent only with
--reason canceled.`,
		Example: "  sqsflow dlq redrive --reason unauthorized --since 2h --rate 50\n  sqsflow dlq redrive order.42",
	}
	var filterFlags deadLetterFlags
	var redrive dlq.Redrive
	filterFlags.register(a, cmd)
	flags := cmd.Flags()
	flags.IntVar(&redrive.Limit, "limit", 0, "send at most `N` messages (default all)")
	flags.Float64Var(&redrive.Rate, "rate", 0, "send at most `N` messages per second (default no limit)")
	flags.StringVar(&redrive.AssumedQueue, "assume-queue", "", "send messages that name no source queue to the queue `NAME`")
	flags.BoolVar(&redrive.DryRun, "dry-run", false, "show what would be sent, and send nothing")
	asJSON := addJSONFlag(cmd)
	a.completeFromConfig(cmd, "assume-queue", listQueueNames)
	cmd.RunE = func(cmd *cobra.Command, workIDs []string) error {
		if (flags.Changed("limit") && redrive.Limit <= 0) || (flags.Changed("rate") && !(redrive.Rate > 0)) {
			return Usagef("--limit and --rate must be greater than 0")
		}
		client, queues, filter, err := filterFlags.findQueues(cmd.Context(), a, workIDs)
		if err != nil {
			return err
		}
		if err := checkAssumedQueue(queues, redrive.AssumedQueue); err != nil {
			return err
		}
		progress := a.newProgress("redriving", countVisible(queues))
		redrive.Filter, redrive.Progress = filter, progress.add
		report, err := redrive.Run(cmd.Context(), client, queues)
		progress.finish()

		groups := dlq.Summarize(report.Sent)
		if *asJSON {
			err = errors.Join(err, a.PrintJSON(map[string]any{
				"dry_run": redrive.DryRun, "sent": len(report.Sent), "groups": groups,
				"unplaced": dlq.Summarize(report.Unattributed), "canceled": dlq.Summarize(report.Canceled),
				"oversized": dlq.Summarize(report.Oversized), "coverage": report.Coverage,
			}))
		} else if len(groups) > 0 {
			err = errors.Join(err, a.printDeadLetterGroups(groups))
		}
		verb := "sent"
		if redrive.DryRun {
			verb = "would send"
		}
		a.Notef("%s back %s", verb, formatCount(len(report.Sent), "message"))
		a.reportCoverage(report.Coverage)
		return errors.Join(err, a.reportUnattributed(report.Unattributed), a.reportSkipped(report))
	}
	return cmd
}

func countVisible(queues []dlq.Queue) (messageCount int) {
	for _, q := range queues {
		messageCount += q.Visible
	}
	return messageCount
}

func checkAssumedQueue(queues []dlq.Queue, name string) error {
	for _, q := range queues {
		if _, uses := q.FindSource(name); uses {
			return nil
		}
	}
	if name == "" {
		return nil
	}
	return Usagef("--assume-queue %s is not a queue of the config that uses these dead-letter queues", name)
}

// reportUnattributed reports the messages that matched the filter and have no source queue
// in the config. Those of another service's queues are not an error.
func (a *App) reportUnattributed(messages []dlq.Message) error {
	foreign := slices.DeleteFunc(slices.Clone(messages), func(message dlq.Message) bool { return message.SourceQueue == "" })
	if len(foreign) > 0 {
		a.Notef("note: left %s from queues that do not use that dead-letter queue in this config, such as %s",
			formatCount(len(foreign), "message"), cmp.Or(foreign[0].SourceARN, foreign[0].SourceQueue))
	}
	if count := len(messages) - len(foreign); count > 0 {
		return fmt.Errorf("left %s of unknown origin, which another service may own; inspect with `sqsflow dlq list --reason %s --each`, and name the source queue with --assume-queue",
			formatCount(count, "message"), dlq.ReasonUnlabelled)
	}
	return nil
}

// reportSkipped reports the config's messages that matched the filter and were not sent. Those of canceled jobs are not an error.
func (a *App) reportSkipped(report dlq.Report) error {
	if count := len(report.Canceled); count > 0 {
		a.Notef("note: left %s of canceled jobs; to restart those jobs, pass --reason canceled", formatCount(count, "message"))
	}
	if count := len(report.Oversized); count > 0 {
		return fmt.Errorf("left %s with no room for the sqsflow attribute, which preserves .message.id; raise MaximumMessageSize of %s, or use SQS's own redrive if no key reads .message.id",
			formatCount(count, "message"), report.Oversized[0].SourceQueue)
	}
	return nil
}
