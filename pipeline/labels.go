package pipeline

import (
	"context"
	"fmt"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// Labels are in each run's memo, of which a listing returns 500 at a time.
const (
	maxLabelCount      = 16
	maxLabelValueBytes = 256
)

func (p *Pipeline) parseLabels(f yamlfield.Field) {
	access := newIdentityAccess(&p.workflowUsage)
	access.IsDeterministic = false
	for _, entry := range f.Entries() {
		checkEntryName(entry, "label")
		p.Labels = append(p.Labels, Label{entry.Name, entry.TextTemplate(access)})
	}
	if len(p.Labels) > maxLabelCount {
		f.Report(fmt.Sprintf("has %d entries", len(p.Labels)), fmt.Sprintf("keep at most %d", maxLabelCount))
	}
}

// EvalLabels returns a job's labels, without those whose value is null. s has the job's input and its message.
func (p *Pipeline) EvalLabels(ctx context.Context, s *Scope) (labels map[string]string, _ error) {
	for _, label := range p.Labels {
		value, err := label.Value.Eval(ctx, s)
		if err == nil && value == nil {
			continue
		}
		var text string
		if err == nil {
			text, err = formatLabelValue(value)
		}
		if err != nil {
			return nil, newWorkError(ReasonBadInput, "labels.%s: %v", label.Name, err)
		}
		if labels == nil {
			labels = map[string]string{}
		}
		labels[label.Name] = text
	}
	return labels, nil
}

func formatLabelValue(value any) (string, error) {
	text, err := jsonvalue.AsText(value)
	switch value.(type) {
	case []any, map[string]any:
		return "", fmt.Errorf("must be text, a number, a boolean or null, got %.100s", text)
	}
	if len(text) > maxLabelValueBytes {
		return "", fmt.Errorf("the value is %d bytes, exceeding the limit of %d; shorten it, as in .[:60]", len(text), maxLabelValueBytes)
	}
	return text, err
}
