package show

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/preview"
	"github.com/sqsflow/sqsflow/internal/protocol"
	"github.com/sqsflow/sqsflow/internal/runner"
	"github.com/sqsflow/sqsflow/internal/stepkind"
	"github.com/sqsflow/sqsflow/pipeline"
	"github.com/sqsflow/sqsflow/results"
)

// evaluationTimeout equals a worker's limit for an expression.
const evaluationTimeout = time.Minute

// findDefinition returns the step as this config has it, and its pipeline.
func (s *Step) findDefinition() (*pipeline.Pipeline, *pipeline.Step, error) {
	p, name := s.sources.Config.Pipelines[s.job.Pipeline], s.records.Path.DefinitionName()
	switch {
	case s.job.WorkflowType != "":
		return nil, nil, fmt.Errorf("%s is a workflow that is written in Go, whose steps have no expressions; the Temporal UI shows each step's input", s.job.WorkID)
	case s.job.Pipeline == "":
		return nil, nil, fmt.Errorf("the input of %s is only in Temporal, which has no readable run of it", s.job.WorkID)
	case p == nil || p.Step(name) == nil:
		return nil, nil, fmt.Errorf("the config has no step %s in pipeline %s", name, s.job.Pipeline)
	}
	return p, p.Step(name), nil
}

// compileSteps gives each Go step a function that is never called, so that a binary without it can render its request.
func (s *Step) compileSteps() (*action.Definitions, error) {
	goSteps := map[string]stepkind.GoStep{}
	for step := range s.sources.Config.Pipelines[s.job.Pipeline].AllSteps() {
		if name := step.GoFunc(); name != "" {
			goSteps[name] = stepkind.NewGoStep(name, func(context.Context, *stepkind.StepContext, any) (any, error) { return nil, errors.ErrUnsupported })
		}
	}
	clients, err := stepkind.NewClients(s.sources.S3, slices.Collect(maps.Values(goSteps)))
	if err != nil {
		return nil, err
	}
	clients.AWS = s.sources.AWS
	return s.sources.Config.CompileSteps(clients), nil
}

// loadScope uses the generations that the step read, if a record has them, and otherwise the latest.
func (s *Step) loadScope(ctx context.Context, p *pipeline.Pipeline, definitions *action.Definitions, reads action.Reads) (*action.Scope, error) {
	path, inheritedKey := s.records.Path, ""
	earlier := s.locator.findEarlier(p, path)
	if started := s.records.Started; started != nil {
		maps.Copy(earlier, started.Earlier)
		inheritedKey = started.InheritedKey
	} else if outcome := s.records.Outcome; outcome != nil {
		maps.Copy(earlier, outcome.Needs)
	}
	for _, name := range reads.Steps {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(earlier)), func(key string) bool { return strings.HasSuffix("."+key, "."+name) }) {
			return nil, fmt.Errorf("step %s cannot read .steps.%s, which is not among its needs", path.Name(), name)
		}
	}
	scope, err := runner.LoadScope(ctx, definitions, s.sources.Store, protocol.Call{Path: path, Input: s.job.Input, Earlier: protocol.NewValues(earlier)}, reads)
	if errors.Is(err, results.ErrNotFound) {
		return nil, fmt.Errorf("step %s reads a value that is not stored, as when an earlier step has not finished: %w", path.Name(), err)
	} else if err == nil {
		scope.IdempotencyKey = cmp.Or(inheritedKey, path.IdempotencyKey(earlier))
	}
	return scope, err
}

// setPlaceholders sets each of the unset variables names to a value that the config's redactor turns
// into [env.NAME]. It is a URL, since any other value would fail where a variable is the base of one.
func setPlaceholders(names []string) (unset func()) {
	for i, name := range names {
		_ = os.Setenv(name, fmt.Sprintf("https://unset-%d.invalid", i)) // the config's names are valid
	}
	return func() {
		for _, name := range names {
			_ = os.Unsetenv(name)
		}
	}
}

// findAlternative returns the index of the alternative that the step's generation belongs to.
func (s *Step) findAlternative() int {
	if s.records.Alternative != nil {
		return s.records.Alternative.Index
	} else if s.records.Outcome != nil {
		return s.records.Outcome.Alternative
	}
	return 0
}

// RenderRequest evaluates the step's request with this config and this process's environment, and does not send it.
// While it runs, it sets the variables that the config reads and the process lacks.
func (s *Step) RenderRequest(ctx context.Context) (*Report, error) {
	p, definition, err := s.findDefinition()
	path := s.records.Path
	switch {
	case err != nil:
		return nil, err
	case definition.Steps != nil:
		return nil, fmt.Errorf("step %s is a block, which sends nothing itself: name one of its steps, such as %s", path.Name(), definition.Steps[0].Name)
	case definition.Repeat != nil && path.Iteration() == nil, definition.Each != nil && path.Index() == nil && path.Iteration() == nil:
		return nil, fmt.Errorf("step %s sends a request for each item or iteration: name one, as in %[1]s[0]", path.Name())
	case s.findAlternative() > len(definition.Fallback):
		return nil, fmt.Errorf("step %s used fallback %d, which the config no longer has", path.Name(), s.findAlternative())
	}
	unsetNames := s.sources.Config.FindUnsetEnv(pipeline.Roles{Worker: true})
	defer setPlaceholders(unsetNames)()
	definitions, err := s.compileSteps()
	if err != nil {
		return nil, err
	}
	step := runner.FindStoredStep(definitions, p.Name, path)
	step = append([]*action.Step{step}, step.Fallback...)[s.findAlternative()]
	scope, err := s.loadScope(ctx, p, definitions, step.Run.Reads)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, evaluationTimeout)
	defer cancel()
	request, err := action.RenderRequest(ctx, step.Run.Execute, &action.Invocation{Scope: scope, Step: path.Name(), Attempt: 1})
	switch {
	case err != nil && len(unsetNames) > 0:
		return nil, fmt.Errorf("evaluate the request of step %s, with %s unset: %s", path.Name(), strings.Join(unsetNames, ", "), definitions.Redactor.Text(err.Error()))
	case err != nil:
		return nil, fmt.Errorf("evaluate the request of step %s: %s", path.Name(), definitions.Redactor.Text(err.Error()))
	case request == nil:
		return nil, fmt.Errorf("step %s is a `%s` step, which sends no request", path.Name(), definition.Kind)
	}
	fields := maps.Clone(request.Fields)
	fields["idempotency_key"] = request.IdempotencyKey
	value, err := jsonvalue.Encode(preview.Redactor(definitions.Redactor.Text).Redact(fields))
	r := s.newReport(value)
	if outcome := s.records.Outcome; outcome != nil && outcome.Status == results.StatusSkipped {
		r.Notes = append(r.Notes, "The step was skipped, so this request was not sent.")
	} else if outcome != nil && outcome.Definition != "" && outcome.Definition != step.Digest {
		r.Notes = append(r.Notes, "The step has been edited since it ran, so this may differ from the request that it sent.")
	}
	return r, err
}

// CompileExpression accepts jq, or text with ${ } as a config has it.
func CompileExpression(source string) (*expr.Template, error) {
	if strings.Contains(source, "${") {
		return expr.CompileString(source)
	}
	return expr.CompileProgram(source)
}

// Evaluate evaluates an expression in the step's scope. It sees the step's stored output as .output.
func (s *Step) Evaluate(ctx context.Context, expression *expr.Template) (*Report, error) {
	p, _, err := s.findDefinition()
	if err != nil {
		return nil, err
	}
	definitions, err := s.compileSteps()
	if err != nil {
		return nil, err
	}
	scope, err := s.loadScope(ctx, p, definitions, expression.Reads())
	if outcome := s.records.Outcome; err == nil && outcome != nil && len(outcome.Output) > 0 {
		scope.Output, err = jsonvalue.DecodeStored(outcome.Output)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, evaluationTimeout)
	defer cancel()
	value, err := expression.Eval(ctx, scope)
	if err != nil {
		return nil, errors.New(definitions.Redactor.Text(err.Error()))
	}
	if usage := expression.Usage(); usage.ReadsEnv() || usage.Presign {
		value = preview.Redactor(definitions.Redactor.Text).Redact(value)
	}
	data, err := jsonvalue.Encode(value)
	return s.newReport(data), err
}
