package cli

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

// detailWidth is the maximum length of a failure's detail in a table, in runes.
const detailWidth = 100

func newListCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List jobs by pipeline, label, state and age",
		Long:  "List the jobs whose history Temporal retains, each by its latest run.",
		Example: `  sqsflow list --state failed --since 2h
  sqsflow list --label customer=acme --limit 0 --json`,
		Args: cobra.NoArgs,
	}
	selection := a.addSelectionFlags(cmd)
	limit := cmd.Flags().Uint("limit", 50, "list at most `N` jobs; 0 lists all")
	allWorkflows := cmd.Flags().Bool("all-workflows", false, "also list the runs that package bridge started; implied if the config has no pipelines")
	cmd.MarkFlagsMutuallyExclusive("pipeline", "all-workflows")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = a.withSession(func(cmd *cobra.Command, s *session, _ []string) error {
		filter, err := selection.buildFilter(s.cfg)
		if err != nil {
			return err
		}
		if filter.Limit = int(*limit); *allWorkflows {
			filter.Pipelines = nil
		}
		listed, err := s.jobs.List(cmd.Context(), filter)
		if err != nil {
			return err
		}
		if filter.Limit > 0 && len(listed) == filter.Limit {
			defer a.Notef("these are the first %d; --limit 0 lists all", filter.Limit)
		}
		if *asJSON {
			return a.PrintJSON(listed)
		}
		return a.printJobs(listed)
	})
	return cmd
}

func (a *App) printJobs(listed []jobs.Job) error {
	if len(listed) == 0 {
		a.Notef("no jobs")
		return nil
	}
	header := []any{"WORK ID", "PIPELINE", "STATE", "STARTED", "TOOK", "FAILURE"}
	if slices.ContainsFunc(listed, func(j jobs.Job) bool { return len(j.Labels) > 0 }) {
		header = append(header, "LABELS")
	}
	t := a.newTable(header...)
	for _, j := range listed {
		var duration, failure string
		if !j.ClosedAt.IsZero() {
			duration = j.ClosedAt.Sub(j.StartedAt).Round(time.Millisecond).String()
		}
		if j.Reason != "" {
			failure = truncateRunes(j.Reason+": "+j.Detail, detailWidth)
		}
		var labels []string
		for _, name := range slices.Sorted(maps.Keys(j.Labels)) {
			labels = append(labels, name+"="+j.Labels[name])
		}
		row := []any{j.WorkID, j.Pipeline, j.State, j.StartedAt.Local().Format(time.DateTime), duration, failure, truncateRunes(strings.Join(labels, " "), detailWidth)}
		t.addRow(row[:len(header)]...)
	}
	return t.Flush()
}
