package testrun

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	commonpb "go.temporal.io/api/common/v1"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/interceptor"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/results"
)

const (
	// maxAttempts bounds retry.attempts, so that a stub that always fails ends its test.
	maxAttempts = 100
	// entryHeader is the activity header that has the key of a queueEntry.
	entryHeader = "sqsflow-test-entry"
)

// sequencer is an interceptor that runs steps' activities one at a time, in the order in which they were scheduled, so
// that a test gives the same result each time. It also corrects where the SDK's test environment differs from a server.
type sequencer struct {
	interceptor.WorkerInterceptorBase
	entries sync.Map // key to *queueEntry
	// Only workflow code uses these, and the test environment runs that on one goroutine at a time.
	entryCount int
	lastDone   chan struct{}
	// rootInfo describes the job's own run. The test environment keeps its memo up to date.
	rootInfo *workflow.Info
}

// queueEntry is one scheduled activity.
type queueEntry struct {
	call protocol.Call
	// previousDone is nil for the first entry. finish lets the next entry run.
	previousDone chan struct{}
	finish       func()
	isCanceled   atomic.Bool
}

type queueEntryKey struct{}

// getCall returns the call whose activity has ctx.
func getCall(ctx context.Context) protocol.Call { return ctx.Value(queueEntryKey{}).(*queueEntry).call }

// enqueue schedules an activity with execute. The test environment would not wait for a
// canceled activity to stop, so it is not told of a cancel, which only prevents the next attempt.
func (s *sequencer) enqueue(ctx workflow.Context, call protocol.Call, execute func(workflow.Context) workflow.Future) workflow.Future {
	done, key := make(chan struct{}), strconv.Itoa(s.entryCount)
	entry := &queueEntry{call: call, previousDone: s.lastDone, finish: sync.OnceFunc(func() { close(done) })}
	s.entryCount, s.lastDone = s.entryCount+1, done
	s.entries.Store(key, entry)
	interceptor.WorkflowHeader(ctx)[entryHeader] = &commonpb.Payload{Data: []byte(key)}

	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	future := execute(detachedCtx)
	workflow.Go(detachedCtx, func(waitCtx workflow.Context) {
		defer s.entries.Delete(key)
		defer entry.finish()
		_ = workflow.Await(waitCtx, func() bool {
			entry.isCanceled.Store(ctx.Err() != nil)
			return future.IsReady()
		})
	})
	return future
}

// adaptCall edits the last of a step's arguments, and reports false for any other activity.
// The runner reads the wall clock, so each limit in time becomes one that needs no wait.
func adaptCall(args []any) (adapted []any, call protocol.Call, ok bool) {
	if len(args) > 0 {
		call, ok = args[len(args)-1].(protocol.Call)
	}
	if !ok {
		return args, call, false
	}
	call.Policy.Attempts, call.Policy.Heartbeat, call.TaskTime = limitAttempts(call.Policy.Attempts), time.Nanosecond, time.Now()
	return append(slices.Clone(args[:len(args)-1]), call), call, true
}

func limitAttempts(attempts int) int {
	return min(cmp.Or(attempts, protocol.DefaultAttempts), maxAttempts)
}

type (
	sequencerInbound struct {
		interceptor.WorkflowInboundInterceptorBase
		sequencer *sequencer
	}
	sequencerOutbound struct {
		interceptor.WorkflowOutboundInterceptorBase
		sequencer *sequencer
	}
	sequencerActivity struct {
		interceptor.ActivityInboundInterceptorBase
		sequencer *sequencer
	}
)

func (s *sequencer) InterceptWorkflow(_ workflow.Context, next interceptor.WorkflowInboundInterceptor) interceptor.WorkflowInboundInterceptor {
	return &sequencerInbound{Next: next, sequencer: s}
}

func (s *sequencer) InterceptActivity(_ context.Context, next interceptor.ActivityInboundInterceptor) interceptor.ActivityInboundInterceptor {
	return &sequencerActivity{Next: next, sequencer: s}
}

func (i *sequencerInbound) ExecuteWorkflow(ctx workflow.Context, in *interceptor.ExecuteWorkflowInput) (any, error) {
	i.sequencer.rootInfo = cmp.Or(i.sequencer.rootInfo, workflow.GetInfo(ctx))
	return i.Next.ExecuteWorkflow(ctx, in)
}

func (i *sequencerInbound) Init(next interceptor.WorkflowOutboundInterceptor) error {
	return i.Next.Init(&sequencerOutbound{Next: next, sequencer: i.sequencer})
}

func (o *sequencerOutbound) ExecuteLocalActivity(ctx workflow.Context, activityType string, args ...any) workflow.Future {
	args, call, isStep := adaptCall(args)
	if !isStep {
		return o.Next.ExecuteLocalActivity(ctx, activityType, args...)
	}
	return o.sequencer.enqueue(ctx, call, func(ctx workflow.Context) workflow.Future {
		return o.Next.ExecuteLocalActivity(ctx, activityType, args...)
	})
}

func (o *sequencerOutbound) ExecuteActivity(ctx workflow.Context, activityType string, args ...any) workflow.Future {
	args, call, isStep := adaptCall(args)
	options := workflow.GetActivityOptions(ctx)
	if !isStep && options.TaskQueue != stubTaskQueue {
		return o.Next.ExecuteActivity(ctx, activityType, args...)
	}
	// The runner counts a step's attempts itself, and the test environment would stop at 10.
	policy := *options.RetryPolicy
	if isStep {
		policy.MaximumAttempts = 2 * maxAttempts
	} else {
		activityType, policy.MaximumAttempts = stubActivity, int32(limitAttempts(int(policy.MaximumAttempts)))
	}
	// The wait for earlier entries must not count against a timeout.
	options.RetryPolicy, options.HeartbeatTimeout, options.StartToCloseTimeout = &policy, time.Hour, max(options.StartToCloseTimeout, time.Hour)
	return o.sequencer.enqueue(ctx, call, func(ctx workflow.Context) workflow.Future {
		return o.Next.ExecuteActivity(workflow.WithActivityOptions(ctx, options), activityType, args...)
	})
}

func (a *sequencerActivity) ExecuteActivity(ctx context.Context, in *interceptor.ExecuteActivityInput) (any, error) {
	value, ok := a.sequencer.entries.Load(string(interceptor.Header(ctx)[entryHeader].GetData()))
	if !ok {
		return a.Next.ExecuteActivity(ctx, in)
	}
	entry, info := value.(*queueEntry), activity.GetInfo(ctx)
	if entry.previousDone != nil {
		select {
		case <-entry.previousDone:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil || info.Attempt > 1 && entry.isCanceled.Load() {
		return nil, temporal.NewNonRetryableApplicationError("the activity was canceled", results.ReasonCanceled, nil)
	}
	result, err := a.Next.ExecuteActivity(context.WithValue(ctx, queueEntryKey{}, entry), in)
	if app, ok := errors.AsType[*temporal.ApplicationError](err); err != nil && !info.IsLocalActivity && (!ok || !app.NonRetryable()) {
		entry.finish() // the clock reaches its retry only once no activity is waiting
	}
	return result, err
}
