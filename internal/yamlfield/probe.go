package yamlfield

// The lines of a probe's document. An unset field has the line of its section, by which Require finds that section.
const (
	targetLine  = 1
	sectionLine = 2
)

// probe records how a parser reads one value of a generated document.
type probe struct {
	target *node
	// reading is the first use of target. Later ones come from the methods that the first one calls.
	reading *reading
	// required has the members that the parser missed in the section around target.
	required []string
}

type readingKind int

const (
	readAsScalar readingKind = iota
	readAsTemplate
	readAsList
	readAsMap
	readAsSection
)

// reading is one use of a value by a parser.
type reading struct {
	kind readingKind
	// names and hasShorthand describe a section.
	names        []string
	hasShorthand bool
	// newSchema describes a scalar or a template.
	newSchema func() Schema
}

// recordReading does nothing unless f is the target of a probe.
func (f Field) recordReading(r reading) {
	if f.IsSet() && f.probe != nil && f.probe.target == f.node && f.probe.reading == nil {
		f.probe.reading = &r
	}
}

func (f Field) recordRequirement() {
	if f.Document != nil && f.probe != nil && f.line == sectionLine {
		f.probe.required = append(f.probe.required, f.Name)
	}
}

// location is the path of a value in a document. The root's is nil.
type location struct {
	parent *location
	// name is empty for the item of a list.
	name string
	// sibling, if not empty, is another member of the section, which must be set for the parser to read this one.
	sibling       string
	isSiblingList bool
}

// runProbe calls parse with a document that has target at l, and otherwise only the siblings that l names.
func (l *location) runProbe(parse func(Field), target *node) *probe {
	d := &Document{probe: &probe{target: target}}
	value, line := target, targetLine
	for ; l != nil; l, line = l.parent, line+1 {
		value = &node{kind: mapNode, members: []Field{{d, l.name, line, value}}}
		if l.name == "" {
			value.kind = listNode
		}
		if sibling := (&node{kind: mapNode}); l.sibling != "" {
			if l.isSiblingList {
				sibling = &node{kind: listNode, members: []Field{{d, "", 0, sibling}}}
			}
			value.members = append(value.members, Field{d, l.sibling, 0, sibling})
		}
	}
	parse(Field{d, "the config", line, value})
	return d.probe
}

// findFieldName returns the name of the nearest field of a section or a map.
func (l *location) findFieldName() string {
	for ; l != nil; l = l.parent {
		if l.name != "" && l.name != entryName {
			return l.name
		}
	}
	return "config"
}
