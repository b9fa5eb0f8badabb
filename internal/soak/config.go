package soak

import (
	"fmt"
	"strconv"
	"strings"
)

// The downstream's paths. Each but undoPath and backupPath is the name of a step.
const (
	firstPath   = "/first"
	secondPath  = "/second"
	reservePath = "/reserve"
	chargePath  = "/charge"
	shipPath    = "/ship"
	primaryPath = "/primary"
	backupPath  = "/backup"
	lookupPath  = "/lookup"
	undoPath    = "/undo"
)

var (
	// reversiblePaths are the calls that have an undo.
	reversiblePaths = []string{reservePath, chargePath, primaryPath, backupPath}
	allPaths        = append([]string{firstPath, secondPath, shipPath, lookupPath, undoPath}, reversiblePaths...)
)

// The indexes of the config's queues.
const (
	standardQueue = iota
	fifoQueue
	signalQueue
)

// The fields of a step, for formatStep.
const (
	regularFields = `heartbeat: 6s, `
	handoffFields = `heartbeat: 10s, `              // long enough for the fast path
	localFields   = regularFields + `timeout: 2s, ` // short enough for a local activity
	undoFields    = regularFields + `undo: {heartbeat: 6s, retry: {max: 2s}, http: {url: '${ env.DOWNSTREAM }/undo', body: '${ {job: .input.id, undoing: .undoing_key} }'}}, `
	eachFields    = `each: '${ [range(1; .input.items + 1)] }', parallel: 2, `
)

// formatConfig returns a config with a pipeline for each kind. Every step's definition differs between releases.
func formatConfig(kinds []kind, release int) string {
	config := `
results: s3://{{id}}/jobs
task_queue: {{id}}
queues:
  - {name: "{{id}}", pipeline: '${ .input.kind }-{{id}}', visibility: 6s}
  - {name: "{{id}}.fifo", pipeline: '${ .input.kind }-{{id}}', visibility: 6s}`
	pipelines := "\npipelines:"
	for _, k := range kinds {
		pipelines += fmt.Sprintf("\n  %s-{{id}}: {key: '${ .input.id }', %s}", k.name, k.pipeline)
		if k.name == kindSignal {
			config += "\n  - {name: '{{id}}-signals', signals: true, visibility: 6s}"
		}
	}
	return config + strings.ReplaceAll(pipelines, "{{release}}", strconv.Itoa(release))
}

// formatSteps returns the fields of a pipeline whose output lists the serial numbers of the responses that it used.
func formatSteps(serials string, steps ...string) string {
	return fmt.Sprintf("output: '${ [%s] }', steps: [%s]", serials, strings.Join(steps, ", "))
}

// formatBlock returns a step named items that takes each item through steps.
func formatBlock(steps ...string) string {
	return fmt.Sprintf("{name: items, %ssteps: [%s]}", eachFields, strings.Join(steps, ", "))
}

// formatStep returns a step that posts a requestBody with the job's ID to path.
func formatStep(path, stepFields string, bodyFields ...string) string {
	return fmt.Sprintf("{name: %s, %s}", path[1:], formatCall(path, stepFields, append(bodyFields, jobField)...))
}

const jobField = "job: .input.id"

// formatCall returns the fields of a call. It has enough attempts that no fault exhausts them.
func formatCall(path, stepFields string, bodyFields ...string) string {
	return fmt.Sprintf(`%sretry: {attempts: 100, max: 2s}, http: {url: '${ env.DOWNSTREAM }%s', headers: {X-Release: 'r{{release}}'}, body: '${ {%s} }'}`,
		stepFields, path, strings.Join(bodyFields, ", "))
}

// requestBody is the body of a call.
type requestBody struct {
	Job int `json:"job"`
	// Item numbers a step's items or iterations from 1.
	Item int `json:"item,omitzero"`
	// After has the serial numbers of the responses that the request was computed from.
	After []int `json:"after,omitempty"`
	// Undoing is the idempotency key of the call that this one undoes.
	Undoing string `json:"undoing,omitempty"`
	// Topic is the whole of a request to lookupPath, so that jobs can share its response.
	Topic int `json:"topic,omitzero"`
	// IsApproved is read from the signal that the job accepted.
	IsApproved bool `json:"approved,omitzero"`
}
