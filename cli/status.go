package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/internal/ops/status"
)

const (
	// watchInterval is the delay between two reports, each of which may make 200 requests to Temporal.
	watchInterval = 5 * time.Second
	// clearScreen moves the cursor to the top left, and erases what follows it.
	clearScreen = "\x1b[H\x1b[J"
)

func newStatusCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show queue depths, pauses, and the jobs that run, retry or wait",
		Long: `Show queue depths, pauses, open circuits, and the jobs that run, retry, sleep or wait.
The exit code is 1 if a queue is paused, most active jobs are retrying, a run is stuck or a dependency is failing.`,
		Example: "  sqsflow status\n  sqsflow status --watch",
		Args:    cobra.NoArgs,
	}
	asJSON := addJSONFlag(cmd)
	watch := cmd.Flags().Bool("watch", false, "refresh every 5 seconds until interrupted; with --json, print one line each time")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		s, err := a.loadSession(cmd.Context())
		if err != nil {
			return err
		}
		sources := status.Sources{
			Config: s.cfg, SQS: s.conn.SQS(), Store: s.store, DataConverter: s.conn.Temporal.DataConverter,
			Dial: func(ctx context.Context) (*jobs.Client, error) {
				err := s.dialTemporal(ctx)
				return s.jobs, err
			},
		}
		if *watch {
			return a.watchStatus(cmd.Context(), sources, *asJSON)
		}
		report, err := sources.FetchReport(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			err = a.PrintJSON(report)
		} else {
			err = a.printStatus(report)
		}
		if len(report.Problems) > 0 {
			return errors.Join(err, errors.New(strings.Join(report.Problems, "\n")))
		}
		return err
	}
	return cmd
}

// watchStatus prints reports until ctx ends.
func (a *App) watchStatus(ctx context.Context, sources status.Sources, asJSON bool) error {
	for {
		report, err := sources.FetchReport(ctx)
		if err != nil {
			return nil // ctx has ended
		}
		if asJSON {
			err = writeJSON(a.Stdout, report, "")
		} else {
			err = a.printWatchedStatus(report)
		}
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchInterval):
		}
	}
}

// printWatchedStatus begins with the problems, since there is no exit code to report them.
func (a *App) printWatchedStatus(report *status.Report) error {
	separator := "\n"
	if file, ok := a.Stdout.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		separator = clearScreen
	}
	fmt.Fprintln(a.Stdout, separator+time.Now().UTC().Format(time.RFC3339))
	for _, problem := range report.Problems {
		fmt.Fprintln(a.Stdout, "Problem: "+sanitizeLine(problem))
	}
	fmt.Fprintln(a.Stdout)
	return a.printStatus(report)
}

func (a *App) printStatus(report *status.Report) error {
	t := a.newTable()
	if len(report.Queues) > 0 {
		t.addRow("QUEUE", "WAITING", "HELD", "DELAYED", "DEAD LETTERS")
	}
	for _, q := range report.Queues {
		if q.IsPaused() {
			q.Name += " (paused)"
		}
		t.addRow(q.Name, q.Waiting, q.Held, q.Delayed, q.DeadLetters)
	}
	if len(report.Pipelines) > 0 {
		t.addRow()
		t.addRow("PIPELINE", "RUNNING", "COMPLETED RUNS", "FAILED RUNS")
	}
	for _, p := range report.Pipelines {
		t.addRow(p.Name, p.Running, p.Completed, p.Failed)
	}
	notices := report.ListNotices()
	if len(notices) > 0 {
		t.addRow()
	}
	for _, notice := range notices {
		t.addRow(notice)
	}
	return t.Flush()
}
