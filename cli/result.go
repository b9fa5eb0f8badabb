package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/results"
)

func newResultCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "result [ID]",
		Short: "Print a job's output, or export those of many jobs",
		Long: `Print a completed job's output, or say why there is none. With --json, print its whole record.

In place of an ID, the flags select any number of jobs. Each is then one line of JSON,
with its state and its output or failure. With --json, the line has the whole record too.`,
		Example: `  sqsflow result order.42
  sqsflow result --label batch=2027-01 --state completed > results.jsonl`,
	}
	selection := a.addJobArgument(cmd)
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return a.withSession(func(cmd *cobra.Command, s *session, _ []string) error {
				selected, err := selection.listJobs(cmd, s)
				if err != nil {
					return err
				}
				return a.exportResults(cmd.Context(), s, selected, *asJSON)
			})(cmd, args)
		}
		result, err := a.findResult(cmd.Context(), args[0])
		switch {
		case err != nil:
			return err
		case !*asJSON:
			return a.PrintJSON(result.Output)
		case result.Stored != nil:
			return a.PrintJSON(result.Stored)
		}
		return a.PrintJSON(struct {
			jobs.Run
			Output json.RawMessage `json:"output,omitempty"`
		}{result.Run, result.Output})
	}
	return cmd
}

// findResult connects to Temporal only if the bucket has no result.
func (a *App) findResult(ctx context.Context, workID string) (result jobs.Result, _ error) {
	s, err := a.loadJobSession(ctx)
	if err == nil && s.store != nil {
		result.Stored, err = s.store.LoadOutput(ctx, workID)
	}
	if err != nil {
		return result, err
	}
	if result.Stored != nil {
		result.Output = result.Stored.Output
		return result, nil
	}
	if err := s.dialTemporal(ctx); err != nil {
		return result, fmt.Errorf("%s has no stored result, and Temporal could not be read: %w", workID, err)
	}
	defer s.close()
	return s.jobs.FetchResult(ctx, workID)
}

// exportRow is one line of an export.
type exportRow struct {
	jobs.Job
	// Error is set if the job has completed, and its result could not be read.
	Error  string          `json:"error,omitempty"`
	Result *results.Result `json:"result,omitempty"`
}

// exportResults prints each job as soon as its result has been read, so memory does not grow with the outputs.
func (a *App) exportResults(ctx context.Context, s *session, selected []jobs.Job, includesRecord bool) error {
	var rowCount, errorCount int // printLine serializes their updates
	progress := a.newProgress("exporting", len(selected))
	err := jobs.ForEach(ctx, selected, func(ctx context.Context, job jobs.Job) error {
		defer progress.add(1)
		row := exportRow{Job: job}
		if job.State == jobs.Completed {
			result, err := s.jobs.FetchResult(ctx, job.WorkID)
			if err != nil && (ctx.Err() != nil || isTemporalUnusable(err)) {
				return err
			} else if err != nil {
				row.Error = err.Error()
			}
			if row.Output = result.Output; includesRecord {
				row.Result = result.Stored
			}
		}
		return a.printLine(func() error {
			if rowCount++; row.Error != "" {
				errorCount++
			}
			return writeJSON(a.Stdout, row, "")
		})
	})
	if progress.finish(); err != nil {
		return fmt.Errorf("stopped after %d of %s: %w", rowCount, formatCount(len(selected), "job"), err)
	}
	if a.Notef("exported %s", formatCount(rowCount, "job")); errorCount > 0 {
		return fmt.Errorf(`the results of %s could not be read; their lines have "error"`, formatCount(errorCount, "job"))
	}
	return nil
}
