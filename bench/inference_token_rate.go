package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	tokensPerMinute = 400_000
	// tokenRateDuration exceeds the provider's window, which can refuse a call only once it has filled.
	tokenRateDuration = 80 * time.Second
	// tokenRateJobCount jobs have about twice the tokens that fit in tokenRateDuration.
	tokenRateJobCount = 110
	maxOutputTokens   = 800
)

// tokenRateConfig has 10 calls in a job, with prompts of 100 to 1,000 tokens.
var tokenRateConfig = fmt.Sprintf("pools: {model: {concurrency: 32, token_rate: %d/m}}\n", tokensPerMinute) + stepsHeader + `
      - name: answers
        each: ${ [range(1; 11)] }
        pool: model
        llm: {base_url: "${ env.DOWNSTREAM }", model: fake, prompt: '${ "word" * (100 * .item) }', params: {max_tokens: 2048}}
`

// tokenLimit refuses each request that would take the last minute past tokensPerMinute.
type tokenLimit struct {
	mu       sync.Mutex
	accepted []acceptedRequest
}

type acceptedRequest struct {
	at         time.Time
	tokenCount int
}

func (l *tokenLimit) admitRequest(tokenCount int) *harness.Response {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sumTokens(time.Minute)+tokenCount > tokensPerMinute {
		return &harness.Response{Status: http.StatusTooManyRequests, Body: "{}"}
	}
	l.accepted = append(l.accepted, acceptedRequest{time.Now(), tokenCount})
	return nil
}

// sumTokens returns the tokens of the last window. It is called with mu held.
func (l *tokenLimit) sumTokens(window time.Duration) (tokenCount int) {
	for _, request := range l.accepted {
		if time.Since(request.at) < window {
			tokenCount += request.tokenCount
		}
	}
	return tokenCount
}

// completeChat gives each response a random length, which no estimate can predict, and a latency to match.
func (l *tokenLimit) completeChat(ctx context.Context, call harness.Call) harness.Response {
	outputTokens := 1 + rand.N(maxOutputTokens)
	model := &modelServer{latency: 200*time.Millisecond + time.Duration(outputTokens)*2*time.Millisecond, outputTokens: outputTokens, admit: l.admitRequest}
	return model.completeChat(ctx, call)
}

func (b *inferenceBenchmark) newTokenRateTable() downstreamTable {
	t := downstreamTable{header: "Token limit\tDead letters\tLimit used\tCalls refused\tCalls"}
	for i, workerCount := range []int{1, 3} {
		name := "400,000 tokens a minute, " + []string{"1 worker", "3 workers"}[i]
		t.cases = append(t.cases, newFixtureCase(name, tokenRateConfig, func(ctx context.Context, f *fixture) (string, error) {
			return b.measureTokenRate(ctx, f, workerCount)
		}))
	}
	return t
}

// measureTokenRate counts tokens and refusals from the first call, with no warm-up.
func (b *inferenceBenchmark) measureTokenRate(ctx context.Context, f *fixture, workerCount int) (string, error) {
	var limit tokenLimit
	f.Downstream.Handle("/chat/completions", limit.completeChat)
	must.Do(f.startWorkersAndSend(ctx, workerCount, newJobMessages(0, b.scaleCount(tokenRateJobCount))))
	startTime := must.Get(f.Downstream.WaitForCalls(ctx, "/chat/completions", 1))[0].Start
	must.Do(harness.Sleep(ctx, b.scaleDuration(tokenRateDuration)-time.Since(startTime)))

	limit.mu.Lock()
	elapsed := time.Since(startTime)
	usedShare := float64(limit.sumTokens(elapsed)) / tokensPerMinute / elapsed.Minutes()
	limit.mu.Unlock()
	calls := f.Downstream.CallLog()
	refused := calls.Where(func(c harness.Call) bool { return c.Response.Status == http.StatusTooManyRequests })
	deadLetterCount, err := f.Queues[0].DeadLetterQueue.Depth(ctx)
	return fmt.Sprintf("%d\t%.0f%%\t%.1f%%\t%d", deadLetterCount, 100*usedShare, 100*float64(len(refused))/float64(len(calls)), len(calls)), err
}
