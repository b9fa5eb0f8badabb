package cli

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sqsflow/sqsflow/internal/ops/explain"
)

const (
	// optionalDialTimeout is how long explain and show wait for Temporal before they read only the bucket.
	optionalDialTimeout  = 10 * time.Second
	defaultTerminalWidth = 120
)

func newExplainCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain ID",
		Short: "Show a job's evidence and timeline",
		Long: "Show a job's messages, receives, attempts, polls, waits, undos, cost and accepted result, and whether two attempts of a step overlapped.\n" +
			"It reads the results bucket, and adds the histories that Temporal retains. For a failed job it ends with the commands to run next.",
		Example:           "  sqsflow explain order.42\n  sqsflow explain order.42 --all",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.completeJobArgs(1),
	}
	asJSON := addJSONFlag(cmd)
	all := cmd.Flags().Bool("all", false, "show every item, attempt and receive, without collapsing similar ones")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := a.buildExplainReport(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return a.PrintJSON(report)
		}
		options := explain.TextOptions{Width: defaultTerminalWidth, All: *all, Sanitize: sanitizeLine}
		if file, ok := a.Stdout.(*os.File); ok {
			if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
				options.Width, options.Color = width, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
			}
		}
		_, err = io.WriteString(a.Stdout, report.FormatText(options))
		return err
	}
	return cmd
}

func (a *App) buildExplainReport(ctx context.Context, workID string) (*explain.Report, error) {
	if workID == "" {
		return nil, Usagef("the work ID is empty (`sqsflow list` shows IDs)")
	}
	s, err := a.loadJobSession(ctx)
	if err != nil {
		return nil, err
	}
	return explain.Sources{Config: s.cfg, Store: s.store, RunURL: s.conn.RunURL, Dial: s.dialWithTimeout}.Explain(ctx, workID)
}
