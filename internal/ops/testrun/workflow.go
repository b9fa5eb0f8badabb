package testrun

import (
	"context"
	"encoding/json"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/testsuite"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/gostep"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/workflows"
)

// WorkflowJob is one run of a workflow that is written in Go.
type WorkflowJob struct {
	WorkID, Type string
	Input        any
	// Definitions has the workflow, its child workflows and their steps. A step that has no stub is called.
	Definitions []workflows.Registrable
}

// RunWorkflow runs a job, as the user's worker would. A failure of the job is in the result.
func RunWorkflow(ctx context.Context, job WorkflowJob, options Options) (*Result, error) {
	s := newSession(options)
	var definitions []workflows.Registrable
	for _, definition := range job.Definitions {
		if step, ok := definition.(gostep.Holder); ok {
			definition = gostep.NewHandle(s.stubDefinition(gostep.GetDefinition(step)))
		}
		definitions = append(definitions, definition)
	}
	return s.runJob(ctx, workflowStart{client.StartWorkflowOptions{ID: job.WorkID}, job.Type, []any{job.Input}, func(env *testsuite.TestWorkflowEnvironment) error {
		return workflows.Register(env, s.Store, definitions...)
	}})
}

// stubDefinition makes a step and its undo report their argument, as a `go` step does.
func (s *session) stubDefinition(step gostep.Definition) gostep.Definition {
	stubCall := func(argument any, run action.Func) action.Func {
		return s.stubFunc(func(ctx context.Context, in *action.Invocation) (action.Output, error) {
			if err := action.ReportRequest(ctx, &action.Request{Kind: kindGo, Fields: map[string]any{"func": step.Name, "with": argument}}); err != nil {
				return action.Output{}, err
			}
			return run(ctx, in)
		})
	}
	s.goFunctions[step.Name] = true
	stubbed := step
	stubbed.NewActivity = func(execute gostep.ExecuteFunc) any {
		return step.NewActivity(func(ctx context.Context, call protocol.Call, argument json.RawMessage, run action.Func) (protocol.Reply, error) {
			return execute(ctx, call, argument, stubCall(argument, run))
		})
	}
	stubbed.ExecuteUndo = func(ctx context.Context, in *action.Invocation) (action.Output, error) {
		return stubCall(in.Scope.Input, step.ExecuteUndo)(ctx, in)
	}
	return stubbed
}
