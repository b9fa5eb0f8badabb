package engine

import (
	"cmp"
	"fmt"
	"strings"

	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/workflow"

	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/truncate"
)

// maxSignalPayloadBytes exceeds the largest valid signal, and fits in an activity's input in base64.
const maxSignalPayloadBytes = jobstate.MaxSignalBytes + 64<<10

// runWithSignals runs the job, and stores each Temporal signal that users send it. Signals that arrive
// as the run fails are stored before it closes, so that a redrive finds them.
func (j *job) runWithSignals(ctx workflow.Context) (*protocol.JobResult, error) {
	steps := j.Plan.ListSignalSteps()
	if len(steps) == 0 {
		return j.run(ctx)
	}
	detachedCtx, _ := workflow.NewDisconnectedContext(ctx)
	j.waits.signals, j.waits.woken = workflow.GetSignalChannel(ctx, protocol.SignalName), map[string]bool{}
	j.waits.instructions = fmt.Sprintf("Steps that take a signal: `%s`. Run `%s`, or send this workflow the signal `%s` with `{\"step\": \"STEP\", \"value\": JSON}`.",
		truncate.Text(strings.Join(steps, "`, `"), 1000), jobstate.FormatSignalCommand(j.Job.WorkID, "STEP"), protocol.SignalName)
	j.waits.updateDetails(ctx)
	if err := workflow.SetQueryHandler(ctx, protocol.UnstoredSignalQuery, func() (bool, error) { return j.waits.hasUnstoredSignal(), nil }); err != nil {
		return nil, err
	}

	isFinished := false
	workflow.Go(detachedCtx, func(ctx workflow.Context) {
		for number := 1; ; number++ {
			_ = workflow.Await(ctx, func() bool { return j.waits.signals.Len() > 0 && (j.status.Run != "" || isFinished) })
			j.waits.isStoring = true
			j.storeSignal(ctx, number)
			j.waits.isStoring = false
		}
	})
	result, err := j.run(ctx)
	isFinished = true
	_ = workflow.Await(detachedCtx, func() bool { return !j.waits.hasUnstoredSignal() })
	return result, err
}

func (s *waitSet) hasUnstoredSignal() bool {
	return s.isStoring || s.signals != nil && s.signals.Len() > 0
}

// storeSignal stores the run's next Temporal signal, and wakes the step that waits for it.
func (j *job) storeSignal(ctx workflow.Context, number int) {
	// The SDK drops a signal that it cannot decode. Only a codec can fail to give a RawValue, and a replay would then differ.
	var raw converter.RawValue
	if count := j.waits.signals.Len(); !j.waits.signals.ReceiveAsync(&raw) || j.waits.signals.Len() != count-1 {
		panic("the payload codec failed to decode the signal " + protocol.SignalName)
	}
	info, payload := workflow.GetInfo(ctx), raw.Payload().GetData()
	input := protocol.SignalInput{
		Job: j.Job, Plan: j.Plan, Run: cmp.Or(j.status.Run, info.OriginalRunID),
		Payload: payload[:min(len(payload), maxSignalPayloadBytes)],
	}
	// A reset keeps the job's run, and the SDK's test environment keeps Temporal's.
	input.ID, input.Job.Input = fmt.Sprintf("%s/%s/%d", input.Run, info.WorkflowExecution.RunID, number), nil
	switch wait, _ := j.executeJobActivity[*jobstate.Wait](ctx, protocol.SignalActivity, input); {
	case wait == nil:
	case wait.WorkflowID == info.WorkflowExecution.ID:
		j.waits.woken[protocol.WakeSignal(wait.Path)] = true
	default:
		// It fails only if that child has closed, and a wait that begins later reads the signal itself.
		_ = workflow.SignalExternalWorkflow(ctx, wait.WorkflowID, "", protocol.WakeSignal(wait.Path), nil).Get(ctx, nil)
	}
}
