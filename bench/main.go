// Bench measures sqsflow on temporary local servers, and verifies every result.
// It reads /proc, so it runs on Linux only.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

func main() {
	if harness.IsChild() {
		runChild()
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newRootCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

// runner has the settings and the outputs that all benchmarks share.
type runner struct {
	program harness.Program
	// dir has the configs and the logs.
	dir string
	// profileDir, if set, is the directory for each measured process's CPU profile.
	profileDir string
	// settings override the Temporal server's, each as KEY=INTEGER.
	settings []string
	// isS3OnDisk makes the S3 server keep objects in dir, and not in memory.
	isS3OnDisk    bool
	condition     condition
	out, progress io.Writer
}

func (r runner) logProgress(format string, args ...any) {
	fmt.Fprintf(r.progress, format+"\n", args...)
}

func newRootCommand() *cobra.Command {
	var r runner
	newCommand := func(use, short string, run func(context.Context, runner) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, SilenceUsage: true, RunE: func(cmd *cobra.Command, _ []string) error {
			return r.runBenchmark(cmd, run)
		}}
	}

	var compare compareBenchmark
	root := newCommand("bench", "Compare sqsflow with a textbook bridge, and with Temporal's ceiling", compare.run)
	root.CompletionOptions.DisableDefaultCmd = true
	root.PersistentFlags().StringVar(&r.profileDir, "profiles", "", "write CPU profiles to this existing `DIRECTORY`")
	root.PersistentFlags().StringArrayVar(&r.settings, "temporal", nil, "give the Temporal server the setting `KEY=INTEGER`")
	root.Flags().IntVar(&compare.rounds, "rounds", 3, "number of times to measure each variant")
	root.Flags().IntVar(&compare.jobCount, "jobs", 1000, "jobs in each measurement of throughput")
	root.Flags().IntVar(&compare.singleJobCount, "lone", 30, "jobs in each measurement of single-job latency")
	root.Flags().IntVar(&compare.inFlight, "in-flight", 100, "jobs that each variant may have in flight")
	root.Flags().StringVar(&compare.only, "only", "", "measure only the variants that match this `REGEXP`")

	var hold holdBenchmark
	holdCommand := newCommand("hold", "Hold many running jobs in one bridge, and then close them", hold.run)
	holdCommand.Flags().IntVar(&hold.jobCount, "jobs", 10_000, "jobs to hold")
	holdCommand.Flags().DurationVar(&hold.duration, "for", 3*time.Minute, "how long to hold them")
	holdCommand.Flags().Float64Var(&hold.closeRate, "close-rate", 100, "jobs to close each second")

	var memory memoryBenchmark
	memoryCommand := newCommand("memory", "Measure one process's memory over many jobs", memory.run)
	memoryCommand.Flags().IntVar(&memory.jobCount, "jobs", 100_000, "jobs to run")
	root.AddCommand(holdCommand, memoryCommand)

	addScaledCommand := func(use, short string, scale *float64, only *string, run func(context.Context, runner) error) {
		command := newCommand(use, short, run)
		command.Flags().Float64Var(scale, "scale", 1, "multiplies the sizes and the durations")
		command.Flags().StringVar(only, "only", "", "measure only the rows that match this `REGEXP`")
		root.AddCommand(command)
	}
	sizes, downstream, inference := new(sizesBenchmark), new(downstreamBenchmark), new(inferenceBenchmark)
	addScaledCommand("sizes", "Time the commands and other operations, small and at ten times the size", &sizes.scale, &sizes.only, sizes.run)
	addScaledCommand("downstream", "Run against services that throttle, go down and refuse single jobs", &downstream.scale, &downstream.only, downstream.run)
	addScaledCommand("inference", "Measure batching, caching, token limits and priority against a fake model server", &inference.scale, &inference.only, inference.run)
	return root
}

// runBenchmark runs a benchmark in a new directory, which it keeps if the benchmark fails.
func (r runner) runBenchmark(cmd *cobra.Command, run func(context.Context, runner) error) (err error) {
	defer must.Recover(&err)
	r.program, r.dir = must.Get(harness.Self()), must.Get(os.MkdirTemp("", "sqsflow-bench-"))
	r.out, r.progress = cmd.OutOrStdout(), cmd.ErrOrStderr()
	if err := run(cmd.Context(), r); err != nil {
		return fmt.Errorf("%w; the logs are in %s", err, r.dir)
	}
	return os.RemoveAll(r.dir)
}
