// Package yamlfield reads a config's YAML as typed fields, and collects errors with their line numbers.
//
// A method that finds an error records it and returns a default, so that one pass finds every error.
package yamlfield

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/sqsflow/sqsflow/internal/truncate"
)

const (
	maxErrors     = 100
	maxErrorBytes = 1000
)

// anchorPrefix starts the name of a top-level field that only holds anchors.
const anchorPrefix = "x-"

// Error is one error in a file.
type Error struct {
	Line       int
	Cause, Fix string
}

// Document is the state that the fields of one file share.
type Document struct {
	// ReservedTaskQueues are the task queues that sqsflow's own workers poll.
	ReservedTaskQueues []string
	// CredentialEnv names variables that are secret, besides those that are read with Access.IsCredential.
	CredentialEnv []string

	errors     []Error
	envReaders []envReader
	// probe is set only by InferSchema.
	probe *probe
}

// Parse returns the file's top-level value, which is unset if the file is not valid YAML.
func Parse(data []byte) Field {
	d := &Document{}
	root := readDocument(d, data)
	if root == nil {
		return Field{Document: d}
	}
	root.members = slices.DeleteFunc(root.members, func(f Field) bool { return strings.HasPrefix(f.Name, anchorPrefix) })
	return Field{d, "the config", max(root.line, 1), root}
}

// Errors returns the errors found so far, ordered by line.
func (d *Document) Errors() []Error {
	slices.SortStableFunc(d.errors, func(a, b Error) int { return cmp.Compare(a.Line, b.Line) })
	return d.errors
}

func (d *Document) addError(line int, cause, fix string) {
	e := Error{line, truncate.Text(cause, maxErrorBytes), truncate.Text(fix, maxErrorBytes)}
	// An alias repeats its anchor's errors.
	if len(d.errors) < maxErrors && !slices.Contains(d.errors, e) {
		d.errors = append(d.errors, e)
	}
}

// SuggestName returns the fix for a name that is not among the choices.
func SuggestName(name string, choices []string) string {
	if len(choices) == 0 {
		return "remove it"
	}
	name = strings.ToLower(truncate.Text(name, 64))
	distance := func(choice string) int { return levenshtein.ComputeDistance(name, strings.ToLower(choice)) }
	closest := slices.MinFunc(choices, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
	// Two transposed letters have a distance of 2.
	if distance(closest) <= max(min(2, len(name)/2), len(name)/3, 1) {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return "use one of: " + strings.Join(choices, ", ")
}
