package expr

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/memory"
	"github.com/sqsflow/sqsflow/internal/truncate"
)

// maxErrorBytes bounds the part of an error that comes from users' data.
const maxErrorBytes = 500

// scopeVariable carries the *Scope to presign, as gojq gives functions no context.
const scopeVariable = "$__scope"

// prelude reads env from a variable, so that it is looked up when an expression
// runs and not when it is compiled.
const prelude = `def env: $ENV; def presign: _presign(` + scopeVariable + `); def presign(ref): ref | presign; .`

// program is one compiled jq program.
type program struct {
	source     string // for errors
	normalized string // without layout or comments
	code       *gojq.Code
	usage      Usage
}

func newProgram(text string) (*program, error) {
	p := &program{source: truncate.Text("${ "+strings.Join(strings.Fields(text), " ")+" }", 200)}
	query, err := gojq.Parse(text)
	if err != nil {
		return nil, p.wrapError(err)
	}
	if query.Term == nil && query.Left == nil {
		return nil, p.wrapError(errors.New("the expression is empty"))
	}
	p.normalized = query.String()
	if p.usage, err = analyzeQuery(query); err != nil {
		return nil, p.wrapError(err)
	}
	if p.usage.Presign || p.usage.ReadsEnv() {
		definitions, err := gojq.Parse(prelude)
		if err != nil {
			return nil, p.wrapError(err)
		}
		query.FuncDefs = slices.Concat(definitions.FuncDefs, query.FuncDefs)
	}
	p.code, err = gojq.Compile(query,
		gojq.WithVariables([]string{"$ENV", scopeVariable}),
		gojq.WithFunction("sha256", 0, 0, computeSHA256),
		gojq.WithFunction("split_chunks", 2, 2, splitChunks),
		gojq.WithFunction("_presign", 1, 1, p.presign))
	if err != nil {
		return nil, p.wrapError(err)
	}
	return p, nil
}

// presignError wraps an error of Scope.Presign, which callers may unwrap.
type presignError struct{ error }

func (p presignError) Unwrap() error { return p.error }

// ConfigReference wraps the argument of Scope.Presign when the expression reads no job data.
type ConfigReference struct{ Value any }

func (p *program) presign(ref any, args []any) any {
	if !p.usage.ReadsJob() {
		ref = ConfigReference{ref}
	}
	scope, ok := args[0].(*Scope)
	if !ok || scope.Presign == nil {
		return errors.New("presign is not available here")
	}
	url, err := scope.Presign(ref)
	if err != nil {
		return presignError{fmt.Errorf("presign: %w", err)}
	}
	return url
}

// eval runs the program within the memory budget.
func (p *program) eval(ctx context.Context, s *Scope) (any, error) {
	value, err := memory.Evaluate(ctx, memory.Evaluation{
		Run: func(ctx context.Context) (any, error) { return p.run(ctx, s) }, EstimateSize: jsonvalue.EstimateEncodedSize,
	})
	if memory.IsRefusal(err) {
		return nil, p.wrapError(err)
	}
	return value, err
}

// run runs the program, which must return exactly one value.
func (p *program) run(ctx context.Context, s *Scope) (value any, err error) {
	// Expressions run on untrusted messages inside the bridge, where a panic would
	// stop the process again at every redelivery.
	defer func() {
		if r := recover(); r != nil {
			value, err = nil, p.wrapRuntimeError(ctx, fmt.Errorf("%v", r))
		}
	}()
	results := p.code.RunWithContext(ctx, buildRoot(s, &p.usage), p.usage.lookupEnv(ctx), s)
	value, ok := results.Next()
	if !ok {
		return nil, p.wrapError(errors.New("the expression returned no value; add a default with //, or collect a list with [ ]"))
	}
	if err, failed := value.(error); failed {
		return nil, p.wrapRuntimeError(ctx, err)
	}
	if extra, ok := results.Next(); ok {
		if err, failed := extra.(error); failed {
			return nil, p.wrapRuntimeError(ctx, err)
		}
		return nil, p.wrapError(errors.New("the expression returned several values; collect them with [ ], or take one with first( )"))
	}
	return value, nil
}

func (p *program) wrapError(err error) error { return &action.EvalError{Expr: p.source, Err: err} }

// wrapRuntimeError wraps an error of the running program, and truncates its text.
func (p *program) wrapRuntimeError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
			return p.wrapError(fmt.Errorf("%w: %w", ctx.Err(), cause))
		}
		return p.wrapError(ctx.Err())
	}
	text := truncate.Text(err.Error(), maxErrorBytes)
	if errors.As(err, new(presignError)) && text == err.Error() {
		return p.wrapError(err)
	}
	// A Redactor cannot recognise a secret that was truncated, by gojq or here. Both append an ellipsis.
	if p.usage.ReadsEnv() && strings.Contains(text, truncate.Ellipsis) {
		text = text[:max(strings.IndexAny(text, `:("`), 0)] + " (the value is not shown, as it may hold a secret)"
	}
	return p.wrapError(errors.New(text))
}
