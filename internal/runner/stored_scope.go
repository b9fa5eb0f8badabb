package runner

import (
	"context"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jobstate"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/recordstore"
)

// LoadScope loads the scope of call's expressions as its attempt would, outside a worker. It uses call's Path, Input and Earlier.
func LoadScope(ctx context.Context, definitions *action.Definitions, store *recordstore.Store, call protocol.Call, reads action.Reads) (*action.Scope, error) {
	ctx, reservation := memory.ProcessBudget().NewReservation(ctx)
	defer reservation.Release()
	a := &attempt{Runner: &Runner{store: store}, Call: call}
	a.Runner.definitions.Store(definitions)
	return a.loadScope(ctx, reads)
}

// FindStoredStep returns the definition of the step at path, or nil if the pipeline lacks it.
func FindStoredStep(definitions *action.Definitions, pipelineName string, path jobstate.StepPath) *action.Step {
	return findStep(definitions.Pipelines[pipelineName], path.DefinitionName())
}
