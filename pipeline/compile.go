package pipeline

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/stepkind"
)

// CompileSteps binds the config's steps to a worker's clients, for its step runner.
func (c *Config) CompileSteps(clients *stepkind.Clients) *action.Definitions {
	policies := map[string]*stepkind.Policy{}
	definitions := &action.Definitions{
		Pipelines: map[string]*action.Pipeline{}, Redactor: c.Redactor(), Prices: c.prices,
		NewPresigner: func(ctx context.Context, workID string) func(any) (string, error) {
			name, _, _ := strings.Cut(workID, ".")
			return clients.NewPresigner(ctx, cmp.Or(policies[name], &stepkind.Policy{Results: c.Results}), workID)
		},
	}
	namedURLs := c.listNamedURLs()
	for name, p := range c.Pipelines {
		if len(p.Steps) == 0 {
			continue
		}
		policies[name] = &stepkind.Policy{Results: c.Results, AllowedHosts: p.allowedHosts, AllowedBuckets: p.allowedBuckets, NamedURLs: namedURLs, Env: c.env, HasTenant: p.HasTenant()}
		compiled := &action.Pipeline{DisablesPreviews: p.disablesPreviews, Output: toExpression(p.Output), Budget: p.budget}
		for _, s := range p.Steps {
			compiled.Steps = append(compiled.Steps, compileStep(s, countExternalCalls(s), clients, policies[name]))
		}
		definitions.Pipelines[name] = compiled
	}
	return definitions
}

// listNamedURLs returns the URLs that the config's steps name without job data.
func (c *Config) listNamedURLs() []*url.URL {
	var urls []*url.URL
	for _, p := range c.Pipelines {
		for s := range p.AllSteps() {
			for _, a := range s.listActions() {
				for _, text := range a.spec.URL.ListNamedURLs() {
					if u, err := url.Parse(strings.TrimSpace(text)); err == nil && u.Host != "" {
						urls = append(urls, u)
					}
				}
			}
		}
	}
	return urls
}

// countExternalCalls returns how many `activity` calls of s one workflow can have at once. It is 0 for a single call.
func countExternalCalls(s *Step) int {
	if s.Steps == nil {
		return s.Parallel
	}
	count := len(slices.DeleteFunc(flattenSteps(s), func(s *Step) bool { return s.Kind != KindActivity }))
	return max(s.Parallel, 1) * max(count, 1)
}

func compileStep(s *Step, parallel int, clients *stepkind.Clients, policy *stepkind.Policy) *action.Step {
	compileAction := func(a *Action) (compiled action.Action) {
		if a.Kind != KindBlock {
			compiled = a.spec.Bind(clients, policy)
		}
		compiled.When, compiled.Reads = toExpression(a.When), a.usage.Reads()
		return compiled
	}
	step := &action.Step{
		Name: s.Name, Needs: s.Needs, Digest: s.Digest, Run: compileAction(&s.Action), Pivot: s.Pivot,
		Each: toExpression(s.Each), BatchSize: s.Batch, Parallel: parallel, Expect: toExpression(s.Expect),
	}
	for _, inner := range s.Steps {
		innerParallel := parallel
		if inner.Each != nil {
			innerParallel = countExternalCalls(inner) // its items have a workflow of their own
		}
		step.Steps = append(step.Steps, compileStep(inner, innerParallel, clients, policy))
	}
	for _, alternative := range s.Fallback {
		step.Fallback = append(step.Fallback, compileStep(alternative, parallel, clients, policy))
	}
	if s.cache.ttl > 0 && step.Run.Execute != nil {
		step.Run.Cache = s.spec.BindCache(step.Run.Execute, policy, s.cache.ttl, s.cache.outputForm)
	}
	if s.Repeat != nil {
		step.RepeatUntil = s.Repeat.Until
	}
	if s.Undo != nil {
		step.Undo = new(compileAction(s.Undo))
	}
	if s.Poll != nil {
		step.PollUntil, step.PollFailWhen = toExpression(s.Poll.Until), toExpression(s.Poll.FailWhen)
	}
	return step
}

// toExpression converts a nil template to a nil interface.
func toExpression(t *Template) action.Expression {
	if t == nil {
		return nil
	}
	return t
}
