package main

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/faults"
	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	temporalRoundTrip = 50 * time.Millisecond
	s3RoundTrip       = 25 * time.Millisecond
	sqsRoundTrip      = 10 * time.Millisecond
	slowStepDuration  = 2 * time.Second
)

// condition is an environment in which sqsflow and the textbook are both measured. The zero value is loopback.
type condition struct {
	// suffix ends the names of its variants.
	suffix                                string
	hasNetwork, hasSlowStep, usesPostgres bool
}

var conditions = []condition{
	{suffix: ", across a network", hasNetwork: true},
	{suffix: ", one step takes 2 s", hasSlowStep: true},
	{suffix: ", on PostgreSQL", usesPostgres: true},
}

// applyCondition affects the processes that start later. The benchmark's own clients stay on loopback.
func (f *fixture) applyCondition(c condition) {
	if c.hasSlowStep {
		f.Downstream.Handle("/step", delaySecondStep)
	}
	if c.hasNetwork {
		e := &f.processEndpoints
		e.Temporal = f.startProxy(e.Temporal, temporalRoundTrip)
		e.S3 = "http://" + f.startProxy(strings.TrimPrefix(e.S3, "http://"), s3RoundTrip)
		e.SQS = "http://" + f.startProxy(strings.TrimPrefix(e.SQS, "http://"), sqsRoundTrip)
	}
}

func (f *fixture) startProxy(target string, roundTrip time.Duration) string {
	proxy := must.Get(faults.NewTCPProxy(target))
	proxy.SetRoundTrip(roundTrip)
	f.closers = append(f.closers, proxy.Close)
	return proxy.Address()
}

func delaySecondStep(ctx context.Context, call harness.Call) harness.Response {
	var c counter
	if json.Unmarshal([]byte(call.Body), &c) == nil && c.N == c.ID+1 {
		return harness.After(slowStepDuration, incrementCounter)(ctx, call)
	}
	return incrementCounter(ctx, call)
}
