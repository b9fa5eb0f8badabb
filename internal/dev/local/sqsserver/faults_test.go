package sqsserver_test

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/dev/local/sqsserver"
	"github.com/sqsflow/sqsflow/internal/dev/teststack/awstest"
)

// runWithFaults runs test in a synctest bubble, on a new server.
func runWithFaults(t *testing.T, opts awstest.QueueOptions, faults sqsserver.Faults, test func(*testing.T, *sqsserver.Server, testQueue)) {
	synctest.Test(t, func(t *testing.T) {
		server, client := awstest.NewInMemorySQS(t)
		server.SetFaults(faults)
		test(t, server, newQueue(t, client, opts))
	})
}

// sendAndDrain sends the numbers below count in order, and returns each delivery until the queue is empty.
func (q testQueue) sendAndDrain(count int) (numbers []int) {
	for i := range count {
		q.sendBodies("g", strconv.Itoa(i))
	}
	for q.Depth(q.t) > 0 {
		for _, m := range q.Receive(q.t, 20) {
			number, err := strconv.Atoi(*m.Body)
			require.NoError(q.t, err)
			numbers = append(numbers, number)
			require.NoError(q.t, q.deleteMessage(m))
		}
	}
	return numbers
}

func TestSeedDeterminesOrder(t *testing.T) {
	t.Parallel()
	drainWithSeed := func(seed uint64) (numbers []int) {
		runWithFaults(t, awstest.QueueOptions{}, sqsserver.Faults{Seed: seed, ReorderRate: 0.5}, func(t *testing.T, server *sqsserver.Server, q testQueue) {
			numbers = q.sendAndDrain(30)
			require.Positive(t, server.Stats().Queues[q.Name].Reordered)
		})
		return numbers
	}
	numbers := drainWithSeed(1)
	require.False(t, slices.IsSorted(numbers))
	require.Equal(t, numbers, drainWithSeed(1))
	require.NotEqual(t, numbers, drainWithSeed(2))
}

func TestFaultsLoseNoMessageAndKeepFIFOOrder(t *testing.T) {
	t.Parallel()
	const count = 50
	faults := sqsserver.Faults{ReorderRate: 0.5, DuplicateRate: 0.3, RedeliveryRate: 0.3}
	runWithFaults(t, awstest.QueueOptions{}, faults, func(t *testing.T, _ *sqsserver.Server, q testQueue) {
		numbers := q.sendAndDrain(count)
		require.Greater(t, len(numbers), count)
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(numbers))), count)
	})
	runWithFaults(t, fifoOptions, faults, func(t *testing.T, server *sqsserver.Server, q testQueue) {
		numbers := q.sendAndDrain(count)
		require.Len(t, numbers, count)
		require.IsIncreasing(t, numbers)
		require.Equal(t, sqsserver.QueueStats{Sent: count, Received: count, Deleted: count}, server.Stats().Queues[q.Name])
	})
}

func TestDuplicateArrivesWithinVisibilityTimeout(t *testing.T) {
	t.Parallel()
	runWithFaults(t, awstest.QueueOptions{}, sqsserver.Faults{DuplicateRate: 1}, func(t *testing.T, server *sqsserver.Server, q testQueue) {
		q.Send(t, "m")
		start, first := time.Now(), q.receiveOne()
		server.SetFaults(sqsserver.Faults{})
		second := q.receiveOne()
		require.Zero(t, time.Since(start))
		require.Equal(t, *first.MessageId, *second.MessageId)
		require.NoError(t, q.deleteMessage(first))
		require.Equal(t, sqsserver.QueueStats{Sent: 1, Received: 2, Duplicated: 1, InFlight: 1}, server.Stats().Queues[q.Name])
	})
}

func TestMessageIsRedeliveredAfterDelete(t *testing.T) {
	t.Parallel()
	runWithFaults(t, awstest.QueueOptions{}, sqsserver.Faults{RedeliveryRate: 1}, func(t *testing.T, server *sqsserver.Server, q testQueue) {
		q.Send(t, "m")
		first := q.receiveOne()
		require.NoError(t, q.deleteMessage(first))
		requireErrorCode(t, invalidParameter, q.changeVisibility(first, 10))
		server.SetFaults(sqsserver.Faults{})
		second := q.receiveOne()
		require.Equal(t, *first.MessageId, *second.MessageId)
		require.NoError(t, q.deleteMessage(second))
		require.Equal(t, sqsserver.QueueStats{Sent: 1, Received: 2, Deleted: 2, Redelivered: 1}, server.Stats().Queues[q.Name])
	})
}

func TestThrottledCallHasNoEffect(t *testing.T) {
	t.Parallel()
	runWithFaults(t, awstest.QueueOptions{}, sqsserver.Faults{ThrottleRate: 1}, func(t *testing.T, server *sqsserver.Server, q testQueue) {
		_, err := q.sendMessage(sqs.SendMessageInput{MessageBody: new("m")})
		require.ErrorAs(t, err, new(*types.RequestThrottled))
		require.Zero(t, q.Depth(t))
		stats := server.Stats()
		require.Equal(t, stats.Requests["SendMessage"], stats.Throttled)
	})
}
