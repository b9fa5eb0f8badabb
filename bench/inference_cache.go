package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/dev/harness"
	"github.com/sqsflow/sqsflow/internal/dev/must"
)

const (
	repeatedJobCount, distinctRequestCount = 1000, 50
	// repeatedConfig takes the step's own fields, and the number of distinct prompts.
	repeatedConfig = `
results: s3://results/jobs
queues: [{name: jobs}]
pools:
  model: {concurrency: 8, rate: 10/s}
pipelines:
  job:
    key: ${ .input.id }
    steps:
      - {name: answer, cache_ttl: 1d, %sllm: {base_url: "${ env.DOWNSTREAM }", model: fake, prompt: "question ${ .input.id %% %d }"}}
`
	documentParagraphCount = 250
	documentConfig         = `
results: s3://results/jobs
queues: [{name: jobs}]
pipelines:
  job:
    key: ${ .input.id }
    output: ${ .steps | {chunks, vectors} }
    steps:
      - {name: chunks, jq: ".input.text | split_chunks(2000; 200)"}
      - {name: vectors, each: "${ .steps.chunks }", cache_ttl: 30d, embed: {base_url: "${ env.DOWNSTREAM }", model: fake, input: "${ .item }"}}
`
)

func (b *inferenceBenchmark) newCacheTable() downstreamTable {
	newCase := func(name, stepFields string) downstreamCase {
		return newFixtureCase(name, fmt.Sprintf(repeatedConfig, stepFields, b.scaleCount(distinctRequestCount)), b.measureRepeatedRequests)
	}
	return downstreamTable{"Repeated requests; 500 ms a call\tJobs\tDistinct requests\tCalls\tCache hits\tTime", []downstreamCase{
		newCase("cache with no pool", ""),
		newCase("cache in a pool with a rate of 10/s", "pool: model, "),
	}}
}

func (b *inferenceBenchmark) measureRepeatedRequests(ctx context.Context, f *fixture) (string, error) {
	model, jobCount := &modelServer{latency: 500 * time.Millisecond, outputTokens: 20}, b.scaleCount(repeatedJobCount)
	model.register(f.Downstream)
	must.Get(f.Start(ctx))
	elapsed := must.Get(f.sendAndDrain(ctx, newJobMessages(0, jobCount)))
	var hitCount int64
	for id := range jobCount {
		hitCount += must.Get(f.WaitForResult(ctx, formatWorkID(id))).Usage.CacheHitCount
	}
	return fmt.Sprintf("%d\t%d\t%d\t%d\t%s", jobCount, b.scaleCount(distinctRequestCount), len(f.Downstream.CallLog()), hitCount, formatSeconds(elapsed)), nil
}

func (b *inferenceBenchmark) newEditTable() downstreamTable {
	newCase := func(name string, edit func(paragraph string) string) downstreamCase {
		return newFixtureCase(name, documentConfig, func(ctx context.Context, f *fixture) (string, error) { return b.measureEdit(ctx, f, edit) })
	}
	return downstreamTable{"One paragraph of a document is edited\tChunks\tChunks that changed\tChunks embedded", []downstreamCase{
		newCase("edit of one word", func(paragraph string) string { return "Edited" + paragraph[strings.IndexByte(paragraph, ' '):] }),
		newCase("edit that doubles its length", func(paragraph string) string { return paragraph + " " + strings.ToUpper(paragraph) }),
	}}
}

func (b *inferenceBenchmark) measureEdit(ctx context.Context, f *fixture, edit func(string) string) (string, error) {
	model, paragraphs := &modelServer{dimensions: 16}, generateParagraphs(b.scaleCount(documentParagraphCount))
	model.register(f.Downstream)
	must.Get(f.Start(ctx))
	original := f.indexDocument(ctx, 0, paragraphs)
	embeddedCount := len(model.listTexts())
	paragraphs[len(paragraphs)/4] = edit(paragraphs[len(paragraphs)/4])
	edited := f.indexDocument(ctx, 1, paragraphs)
	changedCount := 0
	for i, chunk := range edited.Chunks {
		var output struct{ Vector []float32 }
		if must.Do(json.Unmarshal(edited.Vectors[i], &output)); !slices.Equal(output.Vector, computeVector(chunk, model.dimensions)) {
			return "", fmt.Errorf("chunk %d has the vector of another text", i)
		}
		if !slices.Contains(original.Chunks, chunk) {
			changedCount++
		}
	}
	return fmt.Sprintf("%d\t%d\t%d", len(edited.Chunks), changedCount, len(model.listTexts())-embeddedCount), nil
}

// indexedDocument is the output of documentConfig.
type indexedDocument struct {
	Chunks  []string
	Vectors []json.RawMessage
}

func (f *fixture) indexDocument(ctx context.Context, id int, paragraphs []string) (document indexedDocument) {
	body := must.Get(json.Marshal(map[string]any{"id": id, "text": strings.Join(paragraphs, "\n\n")}))
	must.Get(f.sendAndDrain(ctx, []harness.Message{{Body: string(body)}}))
	must.Do(json.Unmarshal(must.Get(f.WaitForResult(ctx, formatWorkID(id))).Output, &document))
	return document
}

// generateParagraphs returns the same text on each call. A paragraph has about 560 bytes on average.
func generateParagraphs(count int) []string {
	random, paragraphs := rand.New(rand.NewPCG(1, 1)), make([]string, count)
	for i := range paragraphs {
		words := make([]string, 30+random.IntN(100))
		for j := range words {
			words[j] = fmt.Sprintf("w%05d", random.IntN(100_000))
		}
		paragraphs[i] = strings.Join(words, " ") + "."
	}
	return paragraphs
}
