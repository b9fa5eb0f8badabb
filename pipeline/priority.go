package pipeline

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sqsflow/sqsflow/internal/expr"
	"github.com/sqsflow/sqsflow/internal/fairqueue"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

const maxTenantBytes = 256

// classTemplates is a pipeline's `priority` and `tenant`. Each is nil if it is not set.
type classTemplates struct{ priority, tenant *Template }

// HasTenant reports whether the pipeline sets `tenant`.
func (p *Pipeline) HasTenant() bool { return p.class.tenant != nil }

func (p *Pipeline) parseClass(s yamlfield.Section) {
	access, tenant, priority := newIdentityAccess(&p.identityUsage), s.Get("tenant"), s.Get("priority")
	if p.class.tenant = tenant.TextTemplate(access); tenant.IsScalar() {
		if text, isStatic := p.class.tenant.StaticText(); isStatic && !isValidTenant(text) {
			tenant.Report(fmt.Sprintf("must be a text of 1 to %d bytes", maxTenantBytes), "write one such as `tenant: ${ .input.customer }`")
		}
	}
	if access.IsDeterministic = false; strings.Contains(priority.Source(), "${") {
		p.class.priority = priority.Template(access)
	} else if priority.IsSet() {
		p.class.priority = expr.NewLiteral(strconv.Itoa(priority.Int(fairqueue.DefaultPriority, fairqueue.HighestPriority, fairqueue.LowestPriority)))
	}
}

func isValidTenant(text string) bool {
	return text != "" && len(text) <= maxTenantBytes && utf8.ValidString(text)
}

func (w *Work) evalClass(ctx context.Context, scope *Scope) (err error) {
	if w.Priority, err = evalPriority(ctx, scope, w.Pipeline.class.priority); err != nil {
		return newWorkError(ReasonBadInput, "priority: %v", err)
	}
	if w.Tenant, err = evalTenant(ctx, scope, w.Pipeline.class.tenant); err != nil {
		return newWorkError(ReasonBadInput, "tenant: %v", err)
	}
	return nil
}

// evalPriority returns 0 for null. It accepts digits as text, which is what a message attribute or a CSV cell gives.
func evalPriority(ctx context.Context, scope *Scope, template *Template) (int, error) {
	if template == nil {
		return 0, nil
	}
	value, err := template.Eval(ctx, scope)
	if err != nil || value == nil {
		return 0, err
	}
	text, _ := jsonvalue.AsText(value) // a value with no text is refused below
	number, err := strconv.ParseFloat(text, 64)
	if priority := int(number); err == nil && float64(priority) == number && priority >= fairqueue.HighestPriority && priority <= fairqueue.LowestPriority {
		return priority, nil
	}
	encoded, _ := jsonvalue.Encode(value)
	return 0, fmt.Errorf("must be a whole number from %d to %d, or null, got %.100s: %s", fairqueue.HighestPriority, fairqueue.LowestPriority, encoded, template)
}

// evalTenant refuses a missing tenant, since all such jobs would share a cache.
func evalTenant(ctx context.Context, scope *Scope, template *Template) (string, error) {
	if template == nil {
		return "", nil
	}
	tenant, err := template.Text(ctx, scope)
	if err == nil && !isValidTenant(tenant) {
		err = fmt.Errorf("must be a text of 1 to %d bytes, got %.100q: %s", maxTenantBytes, tenant, template)
	}
	return tenant, err
}
