package workflowrun

import commonpb "go.temporal.io/api/common/v1"

// LabelsMemoKey names the memo entry that has a job's labels. Unlike a search attribute, it needs no setup in the namespace.
const LabelsMemoKey = "sqsflow.labels"

// ReadLabels returns a run's labels, or nil if it has none.
func (d Decoder) ReadLabels(workID string, memo *commonpb.Memo) (map[string]string, error) {
	return d.ReadMemoEntry[map[string]string](workID, memo, LabelsMemoKey)
}
