package runner

import (
	"context"
	"encoding/json"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/preview"
	"github.com/sqsflow/sqsflow/internal/protocol"
)

const (
	// maxPreviewBytes bounds a request's preview, and half of it an output's. A history
	// can have thousands of nested calls, which each get maxNestedPreviewBytes.
	maxPreviewBytes       = 2 << 10
	maxNestedPreviewBytes = 512
	// maxRetriedFailureBytes leaves room for a codec within the 4 KiB that Temporal stores of the failure of an activity that it retries.
	maxRetriedFailureBytes = 3000
)

// hasPreviews is false until the step's definition has been found.
func (a *attempt) hasPreviews() bool {
	return a.Function.Name != "" || a.pipeline != nil && !a.pipeline.DisablesPreviews
}

func (a *attempt) getPreviewLimit() int {
	if a.Path.IsNested() {
		return maxNestedPreviewBytes
	}
	return maxPreviewBytes
}

// withPreviewHook returns a context in which a call's request becomes a.preview. Rendering it at once keeps no large value alive.
func (a *attempt) withPreviewHook(ctx context.Context) context.Context {
	return action.WithRequestHook(ctx, func(_ context.Context, request *action.Request) error {
		if a.hasPreviews() && !a.Policy.External { // that request is the input of the user's activity
			a.preview.Request = preview.Redactor(a.definitions.Redactor.Text).Render(request.Fields, a.getPreviewLimit())
			a.preview.IdempotencyKey = request.IdempotencyKey
		}
		return nil
	})
}

// buildPreview returns nil if there is nothing to show. output may be nil, and stored is the path of its outcome, or nil.
func (a *attempt) buildPreview(output json.RawMessage, stored *jobstate.StepPath) *protocol.Preview {
	if !a.hasPreviews() {
		return nil
	}
	p, redactor := a.preview, preview.Redactor(a.definitions.Redactor.Text)
	if stored != nil {
		p.Stored = a.store.Location() + "/" + stored.Key(jobstate.RecordOutcome)
	}
	// A workflow that is written in Go has no `history_previews`, so it gets only what a regular activity would put in history: the argument.
	if a.Function.Name == "" && len(output) > 0 {
		p.Output = redactor.RenderJSON(output, a.getPreviewLimit()/2)
	} else if a.Function.Name != "" && a.called && a.fence.info.IsLocalActivity && a.Input != nil {
		p.Request = redactor.RenderJSON(a.Input.Input, a.getPreviewLimit())
	}
	if p.Request == nil && p.Output == nil && p.Stored == "" {
		return nil
	}
	return &p
}

// addCallPreview adds a preview to the reply of a call that stored no outcome: an undo, or a poll that is pending.
func (a *attempt) addCallPreview(reply protocol.Reply) protocol.Reply {
	if reply.Preview == nil && a.called {
		reply.Preview = a.buildPreview(a.output.JSON, nil)
	}
	return reply
}

// addFailurePreview omits a preview that would make Temporal truncate the failure, and with it drop report.
func (a *attempt) addFailurePreview(report *protocol.StepError) {
	var stored *jobstate.StepPath
	if a.state.Outcome != nil {
		stored = &a.state.Path
	}
	if report.Preview = a.buildPreview(a.output.JSON, stored); report.Preview != nil && report.IsRetryable() {
		if data, _ := json.Marshal(report); len(data)+len(report.Detail) > maxRetriedFailureBytes {
			report.Preview = nil
		}
	}
}
