package stepkind

import (
	"context"
	"net/http"
	"slices"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/failure"
	"github.com/sqsflow/sqsflow/results"
)

// openGate is for a call that has no action.Gate, because its attempt holds the slots itself.
type openGate struct{}

func (openGate) AcquireSlot(context.Context) (func(*failure.Error), *failure.Error) {
	return func(*failure.Error) {}, nil
}

func (openGate) PauseTimeout() func() { return func() {} }

// sendCalls acquires a slot, and then completes each call of takeCalls with one request.
// After a failure that one input may have caused, it sends each half of them separately.
func sendCalls(ctx context.Context, gate action.Gate, request *embedRequest, takeCalls func() []*batchedCall) {
	finish, f := gate.AcquireSlot(ctx)
	var (
		calls  []*batchedCall
		texts  []string
		result embeddings
	)
	for _, member := range takeCalls() {
		if member.ctx.Err() == nil {
			calls, texts = append(calls, member), append(texts, member.texts...)
		}
	}
	if f == nil {
		if f = failure.New(failure.ReasonWaiting, "every call of the batch has ended"); len(calls) > 0 {
			result, f = request.send(ctx, texts)
		}
		finish(f)
	}
	apportionTokens(result, countTextBytes(texts), calls)
	if f != nil && len(calls) > 1 && mayBeCausedByInput(f) {
		for half := range slices.Chunk(calls, (len(calls)+1)/2) {
			sendCalls(ctx, gate, request, func() []*batchedCall { return half })
		}
		return
	}
	for _, member := range calls {
		if f != nil {
			member.err = new(*f) // the runner modifies it
		} else {
			member.result.vectors, result.vectors = result.vectors[:len(member.texts)], result.vectors[len(member.texts):]
		}
		close(member.done)
	}
}

// apportionTokens divides a request's tokens among its calls by the length of their texts. The shares add up to the whole.
func apportionTokens(result embeddings, remainingBytes int64, calls []*batchedCall) {
	isEstimated := result.isEstimated || len(calls) > 1 && result.tokenCount > 0
	for _, member := range calls {
		byteCount := countTextBytes(member.texts)
		share := result.tokenCount * byteCount / remainingBytes
		member.result.addUsage(embeddings{model: result.model, tokenCount: share, isEstimated: isEstimated})
		result.tokenCount, remainingBytes = result.tokenCount-share, remainingBytes-byteCount
	}
}

// mayBeCausedByInput includes 500, with which llama.cpp and Ollama refuse a long input, and a 200 with an invalid vector.
func mayBeCausedByInput(f *failure.Error) bool {
	return f.Classify() == failure.NonRetryable || f.Reason == results.ReasonRejected || f.Classify() == failure.Transient && f.Status == http.StatusInternalServerError
}

func countTextBytes(texts []string) (byteCount int64) {
	for _, text := range texts {
		byteCount += int64(len(text))
	}
	return byteCount
}
