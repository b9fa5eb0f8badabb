package router

import (
	"maps"
	"slices"
	"strings"

	"go.temporal.io/sdk/client"

	"github.com/sqsflow/sqsflow/internal/workflowrun"
)

// addLabels puts labels into the memo, which commands filter on, and into the details that the Temporal UI shows.
func addLabels(options *client.StartWorkflowOptions, labels map[string]string) {
	if len(labels) == 0 {
		return
	}
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		entries = append(entries, formatCode(name+"="+labels[name]))
	}
	options.StaticDetails = strings.TrimPrefix(options.StaticDetails+"\n- Labels: "+strings.Join(entries, ", "), "\n")
	if options.Memo == nil {
		options.Memo = map[string]any{}
	}
	options.Memo[workflowrun.LabelsMemoKey] = labels
}
