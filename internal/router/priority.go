package router

import (
	"go.temporal.io/sdk/temporal"

	"github.com/sqsflow/sqsflow/internal/fairqueue"
)

// toTemporalPriority returns the priority of a job's workflow, which its activities and child workflows inherit.
func toTemporalPriority(class fairqueue.Class) temporal.Priority {
	return temporal.Priority{PriorityKey: class.Priority, FairnessKey: class.FairnessKey()}
}
