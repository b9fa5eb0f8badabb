package runner

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"
	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/testsuite"
	"go.uber.org/zap"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
	"github.com/sqsflow/sqsflow/results"
)

func TestIsolatedAttemptThatEndedUnreportedIsNoCrash(t *testing.T) {
	// runAttempt returns the progress that the attempt's last heartbeat would have had.
	runAttempt := func(store *results.Store, previous protocol.Progress) (running protocol.Progress, _ error) {
		r, err := NewRunner(&action.Definitions{}, recordstore.New(store, nil), zap.NewNop(), noop.NewMeterProvider())
		require.NoError(t, err)
		defer r.Close()
		env := new(testsuite.WorkflowTestSuite).NewTestActivityEnvironment()
		env.SetHeartbeatDetails(previous)
		env.RegisterActivityWithOptions(func(ctx context.Context) (err error) {
			ctx, f := r.newFence(ctx, activity.GetInfo(ctx), previous)
			defer f.release()
			running, err = r.runAdmitted(ctx, f, func(context.Context) (protocol.Progress, error) { return f.readProgress(), nil })
			return err
		}, activity.RegisterOptions{Name: "step"})
		_, err = env.ExecuteActivity("step")
		return running, err
	}
	store := results.NewMemoryStore()
	isolated, err := runAttempt(store, protocol.Progress{Admission: protocol.Admission{CrashCount: isolationCrashCount}})
	require.NoError(t, err)
	require.True(t, isolated.Admission.IsIsolated)

	next, err := runAttempt(store, isolated)
	require.NoError(t, err)
	require.Zero(t, next.Admission.CrashCount)

	_, err = runAttempt(results.NewMemoryStore(), isolated)
	require.ErrorContains(t, err, "its worker died while it ran in isolation")
}
