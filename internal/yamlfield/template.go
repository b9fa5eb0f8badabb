package yamlfield

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/expr"
)

// Template compiles the field. It returns nil if the field is not set, as do the other template methods.
func (f Field) Template(access Access) *expr.Template {
	f.recordReading(reading{kind: readAsTemplate, newSchema: newTemplateSchema})
	switch {
	case !f.IsSet():
		return nil
	case f.IsScalar():
		return f.compileScalar(access)
	}
	var names []string
	var members []*expr.Template
	if f.node.kind == listNode {
		for _, item := range f.Items() {
			members = append(members, item.Template(access))
		}
		return expr.NewList(members)
	}
	for _, member := range f.Entries() {
		if strings.Contains(member.Name, "${") {
			member.ReportCause("a field's name cannot hold an expression", "build the whole map in one, such as '${ {(.input.name): 1} }'")
		}
		names, members = append(names, member.Name), append(members, member.WithName(f.Name).Template(access))
	}
	return expr.NewMap(names, members)
}

// TemplateOr is Template with a jq program as the default.
func (f Field) TemplateOr(access Access, defaultProgram string) *expr.Template {
	if f.IsSet() {
		return f.Template(access)
	}
	f.node = &node{text: defaultProgram}
	return f.Program(access)
}

// Program compiles a field that is jq, with or without ${ } around it.
func (f Field) Program(access Access) *expr.Template {
	f.recordReading(reading{kind: readAsTemplate, newSchema: newTextSchema})
	switch {
	case !f.IsScalar():
		f.Report("is a YAML map or list, not a jq program", "quote it, as in jq: '{id: .input.id}'")
		return expr.NewPlaceholder()
	case strings.HasPrefix(strings.TrimSpace(f.node.text), "${"):
		return f.compileText(access, expr.CompileString)
	}
	return f.compileText(access, expr.CompileProgram)
}

// TextTemplate compiles a field that is used as text, so 1.10 stays "1.10".
func (f Field) TextTemplate(access Access) *expr.Template {
	f.recordReading(reading{kind: readAsTemplate, newSchema: newTextSchema})
	switch {
	case !f.IsSet():
		return nil
	case !f.IsScalar() || f.node.value == nil:
		f.Report("must be text", "give it one value, in quotes if it starts with [ or {")
		return expr.NewPlaceholder()
	}
	if _, isString := f.node.value.(string); !isString {
		return expr.NewLiteral(f.node.text)
	}
	return f.Template(access)
}

// Condition compiles a field that is tested for truth.
func (f Field) Condition(access Access) *expr.Template {
	t := f.Template(access)
	if t != nil && t.Shape() != expr.ShapeProgram && f.node.value != true && f.node.value != false {
		f.Report("is not one expression, so its value would never change", "put the whole test inside one ${ }")
	}
	return t
}

// ListTemplate compiles a field that must evaluate to a list.
func (f Field) ListTemplate(access Access) *expr.Template {
	return f.compileContainer(access, expr.ShapeList, "list")
}

// MapTemplate compiles a field that must evaluate to a map.
func (f Field) MapTemplate(access Access) *expr.Template {
	return f.compileContainer(access, expr.ShapeMap, "map")
}

func (f Field) compileContainer(access Access, expected expr.Shape, typeName string) *expr.Template {
	t := f.Template(access)
	if t != nil && t.Shape() != expr.ShapeProgram && t.Shape() != expected {
		f.Report("must be a "+typeName, fmt.Sprintf("write a YAML %s, or one ${ } that gives a %[1]s", typeName))
	}
	return t
}

var (
	barePathPattern   = regexp.MustCompile(`^\[?\.(input|steps|item|output|message|work_id)($|[.\[ ])|^env\.[A-Z][A-Z0-9_]*$`)
	dashedStepPattern = regexp.MustCompile(`\.steps\.(\w+(?:-\w+)+)`)
)

func (f Field) compileScalar(access Access) *expr.Template {
	text, isString := f.node.value.(string)
	if !isString {
		return expr.NewLiteral(f.node.value)
	}
	if f.node.plain && barePathPattern.MatchString(text) && !strings.Contains(text, "${") {
		f.Report("has jq outside ${ }, where it is only text", fmt.Sprintf("write ${ %s }, or quote it if it is meant as text", text))
		return expr.NewPlaceholder()
	}
	return f.compileText(access, expr.CompileString)
}

// compileText compiles every expression of a config, and records what it reads.
func (f Field) compileText(access Access, compile func(string) (*expr.Template, error)) *expr.Template {
	if m := dashedStepPattern.FindStringSubmatch(f.node.text); m != nil && slices.Contains(access.AllSteps, m[1]) {
		f.Report(fmt.Sprintf("has %s, which jq reads as a subtraction", m[0]), fmt.Sprintf("write .steps[%q]", m[1]))
		return expr.NewPlaceholder()
	}
	t, err := compile(f.node.text)
	if err != nil {
		fix := "correct the jq, or write $${ for a literal ${"
		if f.node.plain {
			fix += `; quote the value if it has " #" in it`
		}
		f.ReportCause(fmt.Sprintf("%s: %v", f.Name, err), fix)
		return expr.NewPlaceholder()
	}
	f.node.normalized = t.NormalizedSource()
	f.checkAccess(access, t.Usage())
	if access.Usage != nil {
		access.Usage.Add(t.Usage())
	}
	if t.Usage().ReadsEnv() {
		t.SetEnvTrimmer(access.selectEnvTrimmer(t.Usage().Env))
		f.envReaders = append(f.envReaders, envReader{f, access, t.Usage()})
	}
	return t
}
