// Package examples embeds the examples that `sqsflow demo` runs.
package examples

import "embed"

// Files has NAME/sqsflow.yaml and NAME/jobs.jsonl for each of them.
//
//go:embed summarize/sqsflow.yaml summarize/jobs.jsonl orders/sqsflow.yaml orders/jobs.jsonl
var Files embed.FS
