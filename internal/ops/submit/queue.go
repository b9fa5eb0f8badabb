package submit

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sqsflow/sqsflow/internal/sqsx"
	"github.com/sqsflow/sqsflow/pipeline"
)

// ErrAmbiguousQueue reports that no queue was named, and that the config does not have exactly one queue of jobs.
var ErrAmbiguousQueue = errors.New("choose a queue")

// SelectQueue returns the queue of jobs with a name or URL or, if name is empty, the only one.
func SelectQueue(cfg *pipeline.Config, name string) (*pipeline.Queue, error) {
	var (
		names   []string
		matches []*pipeline.Queue
	)
	for _, q := range cfg.Queues {
		if names = append(names, sqsx.QueueName(q.Name)); name == "" && !q.Signals || name == q.Name || name == sqsx.QueueName(q.Name) {
			matches = append(matches, q)
		}
	}
	switch {
	case name == "" && len(matches) != 1:
		return nil, ErrAmbiguousQueue
	case len(matches) == 0:
		return nil, fmt.Errorf("the config has no queue %q; it has %s", name, strings.Join(names, ", "))
	case matches[0].Signals:
		return nil, fmt.Errorf("queue %s carries signals, not jobs; send one with `sqsflow signal`", name)
	}
	return matches[0], nil
}
