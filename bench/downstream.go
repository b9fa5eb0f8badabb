package main

import (
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

// downstreamBenchmark runs sqsflow with default settings against services that throttle, go down and refuse single jobs.
type downstreamBenchmark struct {
	// scale multiplies the job counts and the durations of the measurements.
	scale float64
	only  string
}

// downstreamTable is one Markdown table. header and each case's result have cells separated by tabs.
type downstreamTable struct {
	header string
	cases  []downstreamCase
}

// downstreamCase is one row of a table.
type downstreamCase struct {
	name    string
	measure func(ctx context.Context, r runner) (cells string, err error)
}

func (b *downstreamBenchmark) run(ctx context.Context, r runner) error {
	return b.printTables(ctx, r, []downstreamTable{b.newCapacityTable(), b.newOutageTable(), newFailingJobTable(), newMemoryTable(b.scale)})
}

// printTables measures the cases that --only selects.
func (b *downstreamBenchmark) printTables(ctx context.Context, r runner, tables []downstreamTable) error {
	only := must.Get(regexp.Compile(b.only))
	if b.scale <= 0 {
		return fmt.Errorf("--scale must be above 0, got %v", b.scale)
	}
	caseCount := 0
	for _, t := range tables {
		cases := slices.DeleteFunc(t.cases, func(c downstreamCase) bool { return !only.MatchString(c.name) })
		if caseCount += len(cases); len(cases) == 0 {
			continue
		}
		printMarkdownRow(r.out, t.header)
		fmt.Fprintln(r.out, strings.Repeat("|---", strings.Count(t.header, "\t")+1)+"|")
		for _, c := range cases {
			cells, err := c.measure(ctx, r)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			printMarkdownRow(r.out, c.name+"\t"+cells)
		}
		fmt.Fprintln(r.out)
	}
	if caseCount == 0 {
		return fmt.Errorf("--only %q matches no case", b.only)
	}
	return nil
}

func printMarkdownRow(w io.Writer, cells string) {
	fmt.Fprintf(w, "| %s |\n", strings.ReplaceAll(cells, "\t", " | "))
}

func (b *downstreamBenchmark) scaleDuration(d time.Duration) time.Duration {
	return time.Duration(float64(d) * b.scale)
}

func formatSeconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

// newFixtureCase returns a case that runs measure on new servers.
func newFixtureCase(name, config string, measure func(context.Context, *fixture) (string, error)) downstreamCase {
	return downstreamCase{name, func(ctx context.Context, r runner) (cells string, err error) {
		err = r.withFixture(ctx, config, func(ctx context.Context, f *fixture) (err error) {
			cells, err = measure(ctx, f)
			return err
		})
		return cells, err
	}}
}

// startWorkersAndSend starts workerCount workers, the first of which is also the bridge, and then sends messages.
func (f *fixture) startWorkersAndSend(ctx context.Context, workerCount int, messages []harness.Message) error {
	var args []string
	for range workerCount {
		if _, err := f.Start(ctx, args...); err != nil {
			return err
		}
		args = []string{"--only", "worker"}
	}
	return f.Queues[0].SendMessages(ctx, messages...)
}
