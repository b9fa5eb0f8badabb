package cli

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/ops/jobs"
	"github.com/sqsflow/sqsflow/pipeline"
)

// selectionFlags select jobs by their latest runs.
type selectionFlags struct {
	labels                        []string
	pipeline, state, since, until string
}

func (a *App) addSelectionFlags(cmd *cobra.Command) *selectionFlags {
	f, flags := &selectionFlags{}, cmd.Flags()
	flags.StringArrayVar(&f.labels, "label", nil, "only jobs with the label `NAME=VALUE`; may be repeated")
	flags.StringVar(&f.pipeline, "pipeline", "", "only jobs of the pipeline `NAME`")
	addEnumFlag(cmd, flags, &f.state, "state", "", "only jobs in this state",
		string(jobs.Running), string(jobs.Completed), string(jobs.Failed), string(jobs.Canceled), string(jobs.Terminated), string(jobs.TimedOut))
	flags.StringVar(&f.since, "since", "", "only jobs whose latest run started since `WHEN`: an age (90m, 2d), a date or an RFC 3339 time")
	flags.StringVar(&f.until, "until", "", "only jobs whose latest run started before `WHEN`")
	a.completeFromConfig(cmd, "pipeline", listPipelineNames)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("label", a.completeLabelName))
	return f
}

// addJobArgument makes cmd take either one work ID or the selection flags.
func (a *App) addJobArgument(cmd *cobra.Command) *selectionFlags {
	f := a.addSelectionFlags(cmd)
	cmd.ValidArgsFunction = a.completeJobArgs(1)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if err := refuseEmptyFlags(cmd, "pipeline", "since", "until"); err != nil {
			return err
		}
		isSelected := f.labels != nil || f.pipeline+f.state+f.since+f.until != ""
		if isSelected && len(args) == 0 || !isSelected && len(args) == 1 && args[0] != "" {
			return nil
		}
		return errors.New("accepts 1 argument, a work ID, or in its place any of --label, --pipeline, --state, --since and --until")
	}
	return f
}

// refuseEmptyFlags refuses a filter whose value is empty. That is mostly an unset shell variable, and ignoring it would select more.
func refuseEmptyFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
			return Usagef("--%s must not be empty", name)
		}
	}
	return nil
}

func (f *selectionFlags) buildFilter(cfg *pipeline.Config) (filter jobs.Filter, err error) {
	filter = jobs.Filter{State: jobs.State(f.state), Labels: map[string]string{}, Pipelines: slices.Collect(maps.Values(cfg.Pipelines))}
	for _, label := range f.labels {
		name, value, ok := strings.Cut(label, "=")
		if _, isRepeated := filter.Labels[name]; isRepeated {
			return filter, Usagef("--label %s is given twice, but a job has one value for it", name)
		} else if !ok || name == "" {
			return filter, Usagef("--label %q is not of the form NAME=VALUE", label)
		}
		filter.Labels[name] = value
	}
	if f.pipeline != "" {
		p := cfg.Pipelines[f.pipeline]
		if p == nil {
			return filter, Usagef("the config has no pipeline %q; it has %s", f.pipeline, strings.Join(listPipelineNames(cfg), ", "))
		}
		filter.Pipelines = []*pipeline.Pipeline{p}
	}
	if filter.Since, err = parseTimeFlag("since", f.since, time.Now()); err == nil {
		filter.Until, err = parseTimeFlag("until", f.until, time.Now())
	}
	return filter, err
}

// listJobs returns all the selected jobs.
func (f *selectionFlags) listJobs(cmd *cobra.Command, s *session) ([]jobs.Job, error) {
	filter, err := f.buildFilter(s.cfg)
	if err != nil {
		return nil, err
	}
	return s.jobs.List(cmd.Context(), filter)
}

// parseTimeFlag returns the zero time for an empty text.
func parseTimeFlag(name, text string, now time.Time) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age > 0 {
		return now.Add(-age), nil
	}
	if number, ok := strings.CutSuffix(text, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	for _, layout := range []string{time.RFC3339, time.DateTime, time.DateOnly} {
		if at, err := time.ParseInLocation(layout, text, now.Location()); err == nil {
			return at, nil
		}
	}
	return time.Time{}, Usagef("--%s %q is not an age such as 90m or 2d, a date such as 2027-01-31, or an RFC 3339 time", name, text)
}
