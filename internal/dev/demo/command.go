// Package demo implements the demo command: it runs two of the examples on an
// in-memory stack, and compares the servers' counts with the expected ones.
package demo

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sqsflow/sqsflow"
	"github.com/sqsflow/sqsflow/cli"
	"github.com/sqsflow/sqsflow/internal/dev/local"
)

// demoTimeout bounds the scenarios, which normally take seconds.
const demoTimeout = 2 * time.Minute

// Command returns the demo command.
func Command(app *cli.App) *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch duplicates and a rollback on a throwaway local stack",
		Long: `Start SQS, S3 and Temporal in memory, run two pipelines with duplicate messages
and an order that has to be rolled back, and print what the servers counted. It
needs no account and writes no file.

On a terminal it keeps running, so that you can open the Temporal UI. It exits
with 1 if a count differs from the expected one.`,
		Example: "  sqsflow demo",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runDemo(cmd.Context(), app) },
	}
}

func runDemo(ctx context.Context, app *cli.App) (err error) {
	app.Notef("Starting SQS, S3 and Temporal on this machine...")
	stack, err := local.Start(ctx, local.Options{UI: true, Logger: app.Logger()})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stack.Close()) }()
	e := stack.Endpoints
	conn := sqsflow.Connection{AWS: e.AWS(), UIURL: e.UI}
	conn.Temporal.HostPort, conn.Temporal.Namespace = e.Temporal, e.Namespace

	reports, err := runScenarios(ctx, stack.SQS, conn, app.Logger())
	if err != nil {
		return err
	}
	if err := printSummary(app.Stdout, reports); err != nil {
		return err
	}
	fmt.Fprintf(app.Stdout, "\nTemporal UI   %s\n", conn.UIURL)
	for _, report := range reports {
		for _, job := range report.failedJobs() {
			fmt.Fprintf(app.Stdout, "The rollback  %s\n", conn.RunURL(job.WorkID, ""))
		}
	}
	const next = "For a pipeline of your own, run `sqsflow init`."
	if f, ok := app.Stdout.(*os.File); !ok || !term.IsTerminal(int(f.Fd())) {
		fmt.Fprintf(app.Stdout, "\nThe servers stop now; on a terminal they stay up. %s\n", next)
		return nil
	}
	fmt.Fprintf(app.Stdout, "\nThe servers stay up until Ctrl-C. %s\n", next)
	<-ctx.Done()
	return nil
}
