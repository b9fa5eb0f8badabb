package cli

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
)

// A shell waits for its completions.
const (
	completionTimeout = 2 * time.Second
	maxCompletions    = 50
)

// completeJobArgs completes a command's first argumentCount arguments: a work ID, and then a step.
func (a *App) completeJobArgs(argumentCount int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return a.completeWorkID(cmd, args, prefix)
		}
		if cfg, err := a.Config(); err == nil && len(args) < argumentCount {
			return listStepNames(cfg), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeWorkID offers the most recent jobs, or nothing if Temporal cannot be read in time.
func (a *App) completeWorkID(cmd *cobra.Command, _ []string, prefix string) (workIDs []string, _ cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	s, err := a.loadJobSession(ctx)
	if err != nil || s.dialTemporal(ctx) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer s.close()
	listed, _ := s.jobs.List(ctx, jobs.Filter{Pipelines: slices.Collect(maps.Values(s.cfg.Pipelines)), IDPrefix: prefix, Limit: maxCompletions})
	for _, job := range listed {
		workIDs = append(workIDs, cobra.CompletionWithDesc(sanitizeLine(job.WorkID), string(job.State)))
	}
	return workIDs, cobra.ShellCompDirectiveNoFileComp
}

func (a *App) completeLabelName(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	cfg, err := a.Config()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	for _, p := range cfg.Pipelines {
		for _, label := range p.Labels {
			names = append(names, label.Name+"=")
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}
