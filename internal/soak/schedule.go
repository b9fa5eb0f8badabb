package soak

import (
	"context"
	"math/rand/v2"
	"net/http"
	"time"
)

// faultKind is a fault that can be injected into one node for a duration.
type faultKind struct {
	name   string
	weight int
	// exemptRole, if set, is the role that the fault would not affect.
	exemptRole role
	inject     func(n *node, ctx context.Context, d time.Duration) error
}

var (
	temporalPartition = faultKind{"Temporal partition", 2, roleBridge, (*node).partitionTemporal}
	temporalResets    = faultKind{"Temporal resets", 3, "", (*node).resetTemporal}
	workerFreeze      = faultKind{"SIGSTOP", 0, roleBridge, (*node).freezeProcess}
)

var faultKinds = []faultKind{
	{"kill -9", 4, "", (*node).killProcess},
	{"SIGSTOP", 3, "", (*node).freezeProcess},
	temporalPartition,
	{"S3 503s", 2, roleBridge, (*node).failS3},
	{"S3 lost responses", 2, roleBridge, (*node).loseS3Responses},
	{"S3 late writes", 1, roleBridge, (*node).delayS3Writes},
	{"SQS partition", 2, roleWorker, (*node).partitionSQS},
	{"SQS lost responses", 2, roleWorker, (*node).loseSQSResponses},
	temporalResets,
	{"SIGTERM", 1, "", (*node).terminateProcess},
}

// globalFaults affect every process. Each starts once in globalFaultInterval rounds, in addition to that round's fault.
var globalFaults = []struct {
	name       string
	firstRound int
	inject     func(*runner, context.Context) error
}{
	{"expired key", 1, refuseEveryCall(http.StatusUnauthorized, "{}").lastFor(downstreamFaultDuration)},
	{foreignFaultName, 2, (*runner).runForeignDeployment},
	{"downstream throttling", 5, downstreamFault(throttleHalfOfCalls).lastFor(downstreamFaultDuration)},
	{"rolling deploy", 10, (*runner).deployRelease},
	{"slow responses", 12, downstreamFault(delayEveryCall).lastFor(downstreamFaultDuration)},
	{"downstream outage", 16, refuseEveryCall(http.StatusServiceUnavailable, "{}").lastFor(outageDuration)},
	{"exhausted quota", 21, refuseEveryCall(http.StatusTooManyRequests, `{"error":{"code":"insufficient_quota"}}`).lastFor(downstreamFaultDuration)},
}

const (
	globalFaultInterval = 40
	// restartInterval is the number of faults per restart of Temporal.
	restartInterval = 70
	// longFaultInterval is the number of faults per fault that exceeds workflowTaskTimeout.
	longFaultInterval   = 50
	workflowTaskTimeout = 30 * time.Second
	// faultExtension makes a fault exceed the visibility timeout, and a heartbeat timeout plus the retry delay.
	faultExtension = 8 * time.Second
)

// fault is one entry of a soak's schedule.
type fault struct {
	faultKind
	number int
	// firstNodeIndex is where the search for a node with no active fault starts.
	firstNodeIndex int
	duration       time.Duration
}

// newFaultSchedule starts with one fault of each kind, so that a short soak has them all. The rest follow the weights.
func newFaultSchedule(random *rand.Rand, count int) []fault {
	var kinds []faultKind
	for len(kinds) < count {
		var batch []faultKind
		for _, kind := range faultKinds {
			if len(kinds) == 0 {
				kind.weight = 1
			}
			for range kind.weight {
				batch = append(batch, kind)
			}
		}
		random.Shuffle(len(batch), func(i, j int) { batch[i], batch[j] = batch[j], batch[i] })
		kinds = append(kinds, batch...)
	}

	schedule := make([]fault, count)
	for i := range schedule {
		f := fault{faultKind: kinds[i], number: i + 1, firstNodeIndex: random.IntN(len(roles)), duration: time.Duration(300+random.IntN(2000)) * time.Millisecond}
		switch {
		case f.number%longFaultInterval == longFaultInterval/2:
			f.faultKind = []faultKind{temporalPartition, workerFreeze, temporalPartition}[i/longFaultInterval%3]
			f.duration += workflowTaskTimeout
		case f.name == temporalPartition.name, f.name == temporalResets.name, random.IntN(5) == 0:
			f.duration += faultExtension
		}
		schedule[i] = f
	}
	return schedule
}
