// Soak runs the long crash soak, each part on a temporary local stack. It exits with 1 if a guarantee was violated.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/local"
	"github.com/sqsflow/sqsflow/internal/dev/must"
	"github.com/sqsflow/sqsflow/internal/soak"
)

func main() {
	if harness.IsChild() {
		soak.Main()
	}
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	opts := soak.Options{Logf: log.Printf}
	flag.Uint64Var(&opts.Seed, "seed", 1, "random seed for the jobs and the faults of the first part")
	partCount := flag.Int("parts", 1, "number of parts to run, with consecutive seeds")
	flag.IntVar(&opts.JobCount, "jobs", 10_000, "number of jobs to send in each part")
	flag.IntVar(&opts.FaultCount, "faults", 200, "number of faults of single processes to inject in each part")
	flag.DurationVar(&opts.StallTimeout, "stall-timeout", 0, "count the remaining jobs as lost after no progress for this `duration` (default 2m30s)")
	flag.Func("upgrade-from", "start each part with this sqsflow `binary`, built at commit 26a663d, and upgrade from it", func(path string) error {
		path, err := filepath.Abs(path)
		opts.OldProgram = harness.Program{path}
		return err
	})
	reportDirectory := flag.String("reports", "", "save each part's report in this `directory`, and skip a part whose report is there")
	asJSON := flag.Bool("json", false, "print JSON")
	flag.Parse()

	total, err := runParts(opts, *partCount, *reportDirectory)
	if len(total.Seeds) > 0 && *asJSON {
		err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(total))
	} else if len(total.Seeds) > 0 {
		fmt.Print(total)
	}
	if err == nil && len(total.Violations) > 0 {
		err = fmt.Errorf("%d violations", len(total.Violations))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// runParts returns the totals of the parts that finished.
func runParts(opts soak.Options, partCount int, reportDirectory string) (total *soak.Report, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	defer must.Recover(&err)
	total = soak.NewReport()
	for range partCount {
		if reportDirectory == "" {
			total.Add(must.Get(runPart(ctx, opts)))
		} else {
			total.Add(must.Get(loadOrRunPart(ctx, opts, reportDirectory)))
		}
		opts.Seed++
	}
	return total, nil
}

func loadOrRunPart(ctx context.Context, opts soak.Options, reportDirectory string) (report *soak.Report, err error) {
	defer must.Recover(&err)
	path := filepath.Join(reportDirectory, fmt.Sprintf("seed-%d.json", opts.Seed))
	if data, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		must.Do(err)
		must.Do(json.Unmarshal(data, &report))
		return report, nil
	}
	must.Do(os.MkdirAll(reportDirectory, 0o700))
	report = must.Get(runPart(ctx, opts))
	return report, os.WriteFile(path, must.Get(json.Marshal(report)), 0o600)
}

// runPart keeps the part's directory if it fails or has violations.
func runPart(ctx context.Context, opts soak.Options) (report *soak.Report, err error) {
	if opts.Environment.Dir, err = os.MkdirTemp("", "sqsflow-soak-"); err != nil {
		return nil, err
	}
	if report, err = runOnLocalStack(ctx, opts); err != nil || len(report.Violations) > 0 {
		log.Printf("the logs and evidence of seed %d are in %s", opts.Seed, opts.Environment.Dir)
		return report, err
	}
	log.Printf("seed %d has no violations", opts.Seed)
	return report, os.RemoveAll(opts.Environment.Dir)
}

func runOnLocalStack(ctx context.Context, opts soak.Options) (_ *soak.Report, err error) {
	defer must.Recover(&err)
	opts.Environment.Program = must.Get(harness.Self())
	stack := must.Get(local.Start(ctx, local.Options{}))
	defer func() { err = errors.Join(err, stack.Close()) }()
	opts.Environment.Endpoints, opts.Temporal, opts.SQS = stack.Endpoints, stack.Temporal, stack.SQS
	return soak.Run(ctx, opts)
}
