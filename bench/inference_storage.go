package main

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sqsflow/sqsflow/internal/dev/must"
)

func (b *inferenceBenchmark) newStorageTable() downstreamTable {
	newCase := func(dimensions int) downstreamCase {
		return newFixtureCase(fmt.Sprintf("storage with %d dimensions", dimensions), documentConfig, func(ctx context.Context, f *fixture) (string, error) {
			return b.measureStorage(ctx, f, dimensions)
		})
	}
	return downstreamTable{"A document's chunks and vectors\tDistinct outputs\tThe job's input\tAll objects but result.json and the cache\tRatio\tWithout the input", []downstreamCase{
		newCase(384), newCase(1024), newCase(1536),
	}}
}

func (b *inferenceBenchmark) measureStorage(ctx context.Context, f *fixture, dimensions int) (string, error) {
	model := &modelServer{dimensions: dimensions}
	model.register(f.Downstream)
	must.Get(f.Start(ctx))
	document := f.indexDocument(ctx, 0, generateParagraphs(b.scaleCount(documentParagraphCount)))
	outputBytes := len(must.Get(json.Marshal(document.Chunks)))
	for _, output := range document.Vectors {
		outputBytes += len(output)
	}
	var inputBytes, storedBytes int64
	for _, object := range must.Get(f.ListJobObjects(ctx)) {
		if strings.HasSuffix(*object.Key, "/input.json") {
			inputBytes = *object.Size
		}
		if !strings.HasSuffix(*object.Key, "/result.json") {
			storedBytes += *object.Size
		}
	}
	return fmt.Sprintf("%d kB\t%d kB\t%d kB\t%.2f\t%.2f", outputBytes/1000, inputBytes/1000, storedBytes/1000,
		float64(storedBytes)/float64(outputBytes), float64(storedBytes-inputBytes)/float64(outputBytes)), nil
}
