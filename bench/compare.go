package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

// singleJobInterval lets the processes become idle between single jobs.
const singleJobInterval = 50 * time.Millisecond

// compareBenchmark measures each variant in turn, in each round.
type compareBenchmark struct {
	rounds, jobCount, singleJobCount, inFlight int
	only                                       string
}

// column indexes a measurement.
type column int

const (
	jobsPerSecond column = iota
	latencyMillis
	actionCount
	// The rest are per job.
	sqsRequests
	s3Requests
	temporalRequests
	consumerMillis
	temporalMillis
	awsMillis
	downstreamMillis
	columnCount
)

// measurement is one variant's figures in one round.
type measurement [columnCount]float64

type variant struct {
	name, config string
	measure      func(context.Context, *fixture) measurement
	condition    condition
}

const (
	textbookName = "textbook"
	goName       = "Go workflow"
	// splitSuffix names a variant whose bridge and worker are separate processes.
	splitSuffix = ", separate worker"
)

func formatSqsflowName(m stepMix) string { return "sqsflow, " + m.name }
func formatCeilingName(m stepMix) string { return "ceiling, " + m.name }

func (c compareBenchmark) listVariants() []variant {
	newConsumerVariant := func(name, config string, read outputReader, commands ...string) variant {
		return variant{name: name, config: config, measure: func(ctx context.Context, f *fixture) measurement {
			return c.measureConsumers(ctx, f, name, commands, read)
		}}
	}
	buildConfig := func(m stepMix) string { return m.buildConfig("jobs", c.inFlight) }
	// The textbook bridge uses no local activities, and a saga's compensations cost it nothing until
	// a step fails, so it is the same for every step mix.
	all := []variant{newConsumerVariant(textbookName, buildConfig(allShort), readTextbookOutput, "textbook")}
	for _, stepMix := range append(slices.Clip(stepMixes), withUndos) {
		all = append(all, newConsumerVariant(formatSqsflowName(stepMix), buildConfig(stepMix), readSqsflowOutput, "run"))
	}
	goWorkflowConfig := buildConfigHeader("jobs", c.inFlight) + goPipeline
	all = append(all,
		newConsumerVariant(goName, goWorkflowConfig, readSqsflowOutput, "program"),
		newConsumerVariant(formatSqsflowName(defaultSteps)+splitSuffix, buildConfig(defaultSteps), readSqsflowOutput, "run --only bridge", "run --only worker"),
		newConsumerVariant(goName+splitSuffix, goWorkflowConfig, readSqsflowOutput, "run --only bridge", "program only-worker"),
	)
	for _, condition := range conditions {
		for _, v := range []variant{
			newConsumerVariant(textbookName+condition.suffix, buildConfig(defaultSteps), readTextbookOutput, "textbook"),
			newConsumerVariant(formatSqsflowName(defaultSteps)+condition.suffix, buildConfig(defaultSteps), readSqsflowOutput, "run"),
		} {
			v.condition = condition
			all = append(all, v)
		}
	}
	for _, stepMix := range stepMixes {
		all = append(all, variant{name: formatCeilingName(stepMix), config: buildConfig(stepMix), measure: func(ctx context.Context, f *fixture) measurement { return c.measureCeiling(ctx, f, stepMix) }})
	}
	return all
}

func (c *compareBenchmark) run(ctx context.Context, r runner) error {
	only := must.Get(regexp.Compile(c.only))
	variants := slices.DeleteFunc(c.listVariants(), func(v variant) bool { return !only.MatchString(v.name) })
	if min(c.rounds, c.jobCount, c.singleJobCount, c.inFlight, len(variants)) < 1 {
		return errors.New("--rounds, --jobs, --lone and --in-flight must be at least 1, and --only must match a variant")
	}
	measurements := measurementsByVariant{}
	for round := range c.rounds {
		for _, variant := range variants {
			r.condition = variant.condition
			err := r.withFixture(ctx, variant.config, func(ctx context.Context, f *fixture) error {
				m := variant.measure(ctx, f)
				measurements[variant.name] = append(measurements[variant.name], m)
				r.logProgress("round %d: %s: %.0f jobs/s", round+1, variant.name, m[jobsPerSecond])
				return nil
			})
			if err != nil {
				return fmt.Errorf("%s: %w", variant.name, err)
			}
		}
	}
	fmt.Fprintf(r.out, "Medians of %d rounds of %d jobs, %d in flight.\n\n", c.rounds, c.jobCount, c.inFlight)
	return measurements.printTable(r.out, variants)
}

// getWarmUpCount returns the number of untimed jobs that open connections and fill caches.
func (c compareBenchmark) getWarmUpCount() int { return min(c.jobCount, c.inFlight) }

func (c compareBenchmark) measureConsumers(ctx context.Context, f *fixture, name string, commands []string, read outputReader) measurement {
	consumers := make([]*process, len(commands))
	for i, command := range commands {
		consumers[i] = must.Get(f.startProcess(ctx, strings.Fields(command)...))
	}
	stopProfiles := f.startProfiles(ctx, name)
	m := c.measureVariant(ctx, f, consumers, func(firstID, jobCount int) time.Duration {
		return must.Get(f.sendAndDrain(ctx, newJobMessages(firstID, jobCount)))
	})
	stopProfiles()
	must.Do(f.verifyJobs(ctx, c.getWarmUpCount()+c.jobCount+c.singleJobCount, read))
	return m
}

// drainFunc runs jobCount jobs with IDs from firstID, and returns how long they took.
type drainFunc func(firstID, jobCount int) time.Duration

// measureVariant times a backlog and then single jobs. consumers is empty when this process does the work.
func (c compareBenchmark) measureVariant(ctx context.Context, f *fixture, consumers []*process, sendAndDrain drainFunc) (m measurement) {
	warmUpCount := c.getWarmUpCount()
	sendAndDrain(0, warmUpCount)
	before := f.readUsage(ctx, consumers, warmUpCount)
	elapsed := sendAndDrain(warmUpCount, c.jobCount)
	nextID := warmUpCount + c.jobCount
	for i, total := range f.readUsage(ctx, consumers, nextID) {
		m[i] = (total - before[i]) / float64(c.jobCount)
	}
	m[jobsPerSecond] = float64(c.jobCount) / elapsed.Seconds()

	latencies := make([]float64, c.singleJobCount)
	for i := range latencies {
		must.Do(harness.Sleep(ctx, singleJobInterval))
		latencies[i] = 1000 * sendAndDrain(nextID+i, 1).Seconds()
	}
	m[latencyMillis] = computeQuantile(latencies, 0.5)
	f.waitForCompletedRuns(ctx, nextID+c.singleJobCount)
	m[actionCount] = f.countActions(ctx, nextID)
	return m
}

// readUsage returns the total requests and CPU time, once Temporal has done the work that follows the close of jobCount jobs.
func (f *fixture) readUsage(ctx context.Context, consumers []*process, jobCount int) (m measurement) {
	f.waitForCompletedRuns(ctx, jobCount)
	columnsByPID := map[int]column{f.temporal.PID(): temporalMillis, f.aws.PID(): awsMillis, os.Getpid(): consumerMillis}
	for _, consumer := range consumers {
		m[temporalRequests] += consumer.countTemporalRequests(ctx)
		columnsByPID[consumer.PID()], columnsByPID[os.Getpid()] = consumerMillis, downstreamMillis
	}
	for pid, column := range columnsByPID {
		m[column] += readCPUMillis(pid)
	}
	m[sqsRequests] = float64(f.fetchSQSCounts(ctx).requests)
	for _, requestCount := range fetchJSON[map[string]float64](ctx, f.aws.debugURL+"/s3") {
		m[s3Requests] += requestCount
	}
	return m
}
