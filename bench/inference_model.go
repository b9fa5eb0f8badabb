package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
)

const bytesPerToken = 4

// modelServer is a fake of OpenAI's embeddings and chat completions APIs. Set its fields before register.
type modelServer struct {
	latency time.Duration
	// concurrency is how many requests are served at a time, or 0 for no limit. The others wait.
	concurrency int
	// dimensions is the length of a vector, and outputTokens that of a completion.
	dimensions, outputTokens int
	// admit, if set, refuses a request by returning a response. tokenCount includes the output's.
	admit func(tokenCount int) *harness.Response

	slots chan struct{}
	mu    sync.Mutex
	texts []servedText
}

// servedText is an input or a message of a request that was admitted, and when that request arrived.
type servedText struct {
	text string
	at   time.Time
}

func (m *modelServer) register(d *harness.Downstream) {
	if m.concurrency > 0 {
		m.slots = make(chan struct{}, m.concurrency)
	}
	d.Handle("/embeddings", m.createEmbeddings)
	d.Handle("/chat/completions", m.completeChat)
}

func (m *modelServer) listTexts() []servedText {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.texts)
}

func (m *modelServer) createEmbeddings(ctx context.Context, call harness.Call) harness.Response {
	var request struct{ Input []string }
	if json.Unmarshal([]byte(call.Body), &request) != nil {
		return harness.Response{Status: http.StatusBadRequest, Body: "{}"}
	}
	data := make([]map[string]any, len(request.Input))
	for i, text := range request.Input {
		data[i] = map[string]any{"index": i, "embedding": computeVector(text, m.dimensions)}
	}
	return m.serveRequest(ctx, call, request.Input, 0, map[string]any{"data": data})
}

func (m *modelServer) completeChat(ctx context.Context, call harness.Call) harness.Response {
	var request struct{ Messages []struct{ Content string } }
	if json.Unmarshal([]byte(call.Body), &request) != nil {
		return harness.Response{Status: http.StatusBadRequest, Body: "{}"}
	}
	var texts []string
	for _, message := range request.Messages {
		texts = append(texts, message.Content)
	}
	message := map[string]any{"role": "assistant", "content": "ok" + strings.Repeat(" abc", m.outputTokens)}
	return m.serveRequest(ctx, call, texts, m.outputTokens, map[string]any{"choices": []any{map[string]any{"message": message, "finish_reason": "stop"}}})
}

// serveRequest responds with body and its usage, once the request has had a slot for the server's latency.
func (m *modelServer) serveRequest(ctx context.Context, call harness.Call, texts []string, outputTokens int, body map[string]any) harness.Response {
	inputTokens := 0
	for _, text := range texts {
		inputTokens += (len(text) + bytesPerToken - 1) / bytesPerToken
	}
	if m.admit != nil {
		if refusal := m.admit(inputTokens + outputTokens); refusal != nil {
			return *refusal
		}
	}
	m.mu.Lock()
	for _, text := range texts {
		m.texts = append(m.texts, servedText{text, call.Start})
	}
	m.mu.Unlock()

	if m.slots != nil {
		m.slots <- struct{}{}
		defer func() { <-m.slots }()
	}
	if harness.Sleep(ctx, m.latency) != nil {
		return harness.Response{}
	}
	body["model"], body["usage"] = "fake", map[string]int{"prompt_tokens": inputTokens, "completion_tokens": outputTokens}
	return harness.JSON(body)
}

// computeVector returns pseudo-random numbers that depend only on text.
func computeVector(text string, dimensions int) []float32 {
	random, vector := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(text)))), make([]float32, max(dimensions, 1))
	for i := range vector {
		vector[i] = random.Float32() - 0.5
	}
	return vector
}
