package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/local/loopback"
	"github.com/sqsflow/sqsflow/internal/dev/local/sqsserver"
	"github.com/sqsflow/sqsflow/internal/dev/local/temporalserver"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

// fixtureTimeout ends a benchmark that has stalled.
const fixtureTimeout = time.Hour

// fixture is one config on new servers: Temporal in one process, SQS and S3 in
// another, and the downstream in this one.
type fixture struct {
	runner
	*harness.Harness
	// processEndpoints are those of the measured processes, which may go through proxies.
	endpoints, processEndpoints loopback.Endpoints
	temporal, aws               *process
	children                    []*process
	// closers run in reverse order, after the children have been killed.
	closers []func() error
}

// withFixture runs work, which can use package must, on a new fixture. It then kills all its processes.
func (r runner) withFixture(ctx context.Context, config string, work func(context.Context, *fixture) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, fixtureTimeout)
	defer cancel()
	f := &fixture{runner: r}
	defer func() {
		if f.Harness != nil {
			err = errors.Join(err, f.Close())
		}
		for _, p := range slices.Backward(f.children) {
			p.Kill()
		}
		for _, closeResource := range slices.Backward(f.closers) {
			err = errors.Join(err, closeResource())
		}
	}()
	defer must.Recover(&err)
	f.startServers(ctx)
	f.Harness = must.Get(harness.Environment{Endpoints: f.endpoints, Program: r.program, Dir: r.dir}.New(ctx, config))
	f.Downstream.Handle("/step", incrementCounter)
	f.processEndpoints = f.endpoints
	f.applyCondition(r.condition)
	return work(ctx, f)
}

func (f *fixture) startServers(ctx context.Context) {
	var s3Dir string
	if f.isS3OnDisk {
		s3Dir = must.Get(os.MkdirTemp(f.dir, "s3-"))
	}
	var temporalEnv []string
	if f.condition.usesPostgres {
		temporalEnv = []string{postgresVariable + "=" + f.startPostgres(ctx)}
	}
	f.temporal = must.Get(f.spawnChild(ctx, temporalEnv, append([]string{"temporal"}, f.settings...)...))
	f.aws = must.Get(f.spawnChild(ctx, nil, "aws", s3Dir))
	f.endpoints = loopback.Endpoints{
		SQS: f.aws.waitForAddress(ctx, "SQS"), S3: f.aws.waitForAddress(ctx, "S3"),
		Temporal: f.temporal.waitForAddress(ctx, "Temporal"), Namespace: temporalserver.Namespace,
	}
}

// startProcess runs a role or an sqsflow command against the servers, with the fixture's config.
func (f *fixture) startProcess(ctx context.Context, args ...string) (*process, error) {
	env := append(f.processEndpoints.Env(), "DOWNSTREAM="+f.Downstream.URL("bench"), configVariable+"="+f.ConfigPath())
	return f.spawnChild(ctx, env, append(args, "-c", f.ConfigPath())...)
}

// sqsCounts has the SQS server's counters.
type sqsCounts struct {
	// requests excludes the benchmark's own sends.
	requests               int
	deleted, expiredLeases int
}

func (f *fixture) fetchSQSCounts(ctx context.Context) (counts sqsCounts) {
	stats := fetchJSON[sqsserver.Stats](ctx, f.endpoints.SQS+sqsserver.StatsPath)
	for operation, count := range stats.Requests {
		if operation != "SendMessageBatch" {
			counts.requests += count
		}
	}
	for _, q := range stats.Queues {
		counts.deleted, counts.expiredLeases = counts.deleted+q.Deleted, counts.expiredLeases+q.Lapsed
	}
	return counts
}

// waitForDeletes returns the server's deletes with an index in [from, to), once they have happened.
func (f *fixture) waitForDeletes(ctx context.Context, from, to int) []deletion {
	return fetchJSON[[]deletion](ctx, fmt.Sprintf("%s/deletes?from=%d&to=%d", f.aws.debugURL, from, to))
}

// timeUntilDeleted returns the time from the start of trigger until messageCount more messages have been deleted.
func (f *fixture) timeUntilDeleted(ctx context.Context, messageCount int, trigger func() error) (time.Duration, error) {
	end := f.fetchSQSCounts(ctx).deleted + messageCount
	startTime := time.Now()
	if err := trigger(); err != nil {
		return 0, err
	}
	return f.waitForDeletes(ctx, end-1, end)[0].At.Sub(startTime), nil
}

// sendAndDrain sends messages, and returns the time from the first send to the last delete.
func (f *fixture) sendAndDrain(ctx context.Context, messages []harness.Message) (time.Duration, error) {
	return f.timeUntilDeleted(ctx, len(messages), func() error { return f.Queues[0].SendMessages(ctx, messages...) })
}
