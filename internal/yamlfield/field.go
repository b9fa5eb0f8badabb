package yamlfield

import (
	"fmt"
	"slices"
)

// Field is a named value in the config. If it is not set, each method returns its default.
type Field struct {
	*Document
	Name string
	line int // of the name; when not set, of the enclosing section
	node *node
}

// IsSet reports whether the field has a value.
func (f Field) IsSet() bool { return f.node != nil }

// IsScalar reports whether the field is set to a scalar.
func (f Field) IsScalar() bool { return f.IsSet() && f.node.kind == scalarNode }

// IsEmptyList reports whether the field is set to [].
func (f Field) IsEmptyList() bool {
	return f.IsSet() && f.node.kind == listNode && len(f.node.members) == 0
}

// Source returns a scalar as it was written, without checking it.
func (f Field) Source() string {
	if !f.IsSet() {
		return ""
	}
	return f.node.text
}

// Report records an error on the field's line. predicate completes a sentence that starts with the field's name.
func (f Field) Report(predicate, fix string) { f.addError(f.line, f.Name+" "+predicate, fix) }

// ReportCause is Report for a cause that is a whole sentence.
func (f Field) ReportCause(cause, fix string) { f.addError(f.line, cause, fix) }

// Require reports an error with an example value if the field is not set.
func (f Field) Require(example string) Field {
	if !f.IsSet() {
		f.recordRequirement()
		f.Report("is required", fmt.Sprintf("add it, as in `%s: %s`", f.Name, example))
	}
	return f
}

// WithName returns the field with another name in error messages.
func (f Field) WithName(name string) Field {
	f.Name = name
	return f
}

// Entries returns the members of a map.
func (f Field) Entries() []Field {
	f.recordReading(reading{kind: readAsMap})
	if !f.IsSet() || f.node.isOmitted() {
		return nil
	}
	if f.node.kind != mapNode {
		f.Report("must be a map", "write `name: value` lines indented under it")
		return nil
	}
	return slices.Clone(f.node.members)
}

// Items returns the items of a list. A scalar is a list of one item.
func (f Field) Items() []Field {
	f.recordReading(reading{kind: readAsList})
	switch {
	case !f.IsSet():
		return nil
	case f.IsScalar():
		return []Field{f}
	case f.node.kind == mapNode:
		f.Report("must be a list", `start each item with "- "`)
		return nil
	}
	items := slices.Clone(f.node.members)
	for i := range items {
		items[i].Name = f.Name
	}
	return items
}

// Section is a map whose fields have fixed names.
type Section struct {
	Field
	fields map[string]Field
}

// Section reads a map, and reports each member that is not in names.
func (f Field) Section(names ...string) Section {
	f.recordReading(reading{kind: readAsSection, names: names})
	s := Section{f, map[string]Field{}}
	for _, member := range f.Entries() {
		if !slices.Contains(names, member.Name) {
			member.ReportCause(fmt.Sprintf("%s has no field %q", f.Name, member.Name), SuggestName(member.Name, names))
		} else if !member.node.isOmitted() {
			s.fields[member.Name] = member
		}
	}
	return s
}

// SectionOrShorthand is Section, except that a value that is not a map is the value of names[0].
func (f Field) SectionOrShorthand(names ...string) Section {
	f.recordReading(reading{kind: readAsSection, names: names, hasShorthand: true})
	if f.node.kind == mapNode {
		return f.Section(names...)
	}
	return Section{f, map[string]Field{names[0]: f}}
}

// Get returns a member, which may be unset.
func (s Section) Get(name string) Field {
	if f, ok := s.fields[name]; ok {
		return f
	}
	return Field{Document: s.Document, Name: name, line: s.line}
}

// GetOneOf returns the first of the named members that is set, and reports any other.
func (s Section) GetOneOf(names ...string) (first Field, ok bool) {
	for _, name := range names {
		switch f := s.Get(name); {
		case f.IsSet() && ok:
			f.Report("cannot be used together with "+first.Name, "keep one of them")
		case f.IsSet():
			first, ok = f, true
		}
	}
	return first, ok
}

// Definition returns the section as JSON that is independent of layout and comments.
// Call it after the section's templates have been compiled.
func (s Section) Definition() map[string]any {
	definition := make(map[string]any, len(s.fields))
	for name, f := range s.fields {
		definition[name] = f.node.toDefinition()
	}
	return definition
}
