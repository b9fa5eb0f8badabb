package yamlfield

import (
	"fmt"
	"slices"
)

// Schema is a JSON Schema, in draft 7, which editors support best. The zero value accepts any value.
type Schema struct {
	Dialect           string            `json:"$schema,omitempty"`
	Title             string            `json:"title,omitempty"`
	Ref               string            `json:"$ref,omitempty"`
	Type              []string          `json:"type,omitempty"`
	Enum              []any             `json:"enum,omitempty"`
	Pattern           string            `json:"pattern,omitempty"`
	Minimum           *int              `json:"minimum,omitempty"`
	Maximum           *int              `json:"maximum,omitempty"`
	AnyOf             []Schema          `json:"anyOf,omitempty"`
	Items             *Schema           `json:"items,omitempty"`
	Required          []string          `json:"required,omitempty"`
	Properties        map[string]Schema `json:"properties,omitempty"`
	PatternProperties map[string]Schema `json:"patternProperties,omitempty"`
	// AdditionalProperties is a Schema, or false.
	AdditionalProperties any               `json:"additionalProperties,omitempty"`
	Definitions          map[string]Schema `json:"definitions,omitempty"`
}

// A field with nothing after its colon is omitted, so every type allows null.

func newTextSchema() Schema     { return Schema{Type: []string{"string", "number", "boolean", "null"}} }
func newBoolSchema() Schema     { return Schema{Type: []string{"boolean", "null"}} }
func newTemplateSchema() Schema { return Schema{} }

func newDurationSchema() Schema {
	return Schema{Type: []string{"string", "integer", "null"}, Minimum: new(0), Maximum: new(0), Pattern: `^\+?(0|([0-9.]+(ns|us|µs|μs|ms|s|m|h|d))+)$`}
}

func newIntSchema(minimum, maximum int) Schema {
	return Schema{Type: []string{"integer", "string", "null"}, Minimum: &minimum, Maximum: &maximum, Pattern: `^[0-9_]+$`}
}

func newEnumSchema(choices []string) (schema Schema) {
	for _, choice := range choices {
		schema.Enum = append(schema.Enum, choice)
	}
	schema.Enum = append(schema.Enum, nil)
	return schema
}

// entryName stands for any name in a map whose names the user chooses.
const entryName = "entry"

// InferSchema returns the schema of the documents that parse reads. It calls parse with a small document for
// each field, and records which method of Field reads that. So the parser is the only definition of the format.
func InferSchema(title string, parse func(root Field)) Schema {
	inference := schemaInference{parse: parse, definitions: map[string]Schema{}, definitionNames: map[string]string{}}
	var root *location
	schema := inference.inferSection(root, root.runProbe(parse, &node{kind: mapNode}).reading)
	schema.Dialect, schema.Title, schema.Definitions = "http://json-schema.org/draft-07/schema#", title, inference.definitions
	schema.PatternProperties = map[string]Schema{"^" + anchorPrefix: {}}
	return schema
}

type schemaInference struct {
	parse       func(Field)
	definitions map[string]Schema
	// definitionNames maps the field name and the member names of a section to its key in definitions.
	definitionNames map[string]string
}

// inferValue takes how the parser reads an empty map at l, which is nil if it does not.
func (s *schemaInference) inferValue(l *location, r *reading) Schema {
	var schema Schema
	switch {
	case r == nil:
		return schema
	case r.kind == readAsTemplate:
		return r.newSchema()
	case r.kind == readAsScalar:
		schema = r.newSchema()
	case r.kind == readAsSection:
		schema = s.defineSection(l, r)
	case r.kind == readAsMap:
		schema = Schema{Type: []string{"object", "null"}, AdditionalProperties: s.inferChild(&location{parent: l, name: entryName})}
	case r.kind == readAsList:
		item := s.inferChild(&location{parent: l})
		if schema = (Schema{Type: []string{"array", "null"}, Items: &item}); item.Ref == "" { // a scalar is a list of one item
			schema = Schema{AnyOf: []Schema{schema, item}}
		}
	}
	const expression = "${ .input }"
	if other := l.runProbe(s.parse, &node{text: expression, value: expression}).reading; other != nil && other.kind == readAsTemplate {
		return Schema{AnyOf: []Schema{schema, {Type: []string{"string"}, Pattern: `\$\{`}}}
	}
	return schema
}

func (s *schemaInference) inferChild(l *location) Schema {
	return s.inferValue(l, l.runProbe(s.parse, &node{kind: mapNode}).reading)
}

// defineSection returns a reference to the section's definition, so that a section can contain itself.
func (s *schemaInference) defineSection(l *location, r *reading) Schema {
	identity := fmt.Sprint(l.findFieldName(), r.names)
	name, isDefined := s.definitionNames[identity]
	if !isDefined {
		name = l.findFieldName()
		if _, isTaken := s.definitions[name]; isTaken {
			name = fmt.Sprint(name, "_", len(s.definitions))
		}
		s.definitionNames[identity], s.definitions[name] = name, Schema{}
		s.definitions[name] = s.inferSection(l, r)
	}
	return Schema{Ref: "#/definitions/" + name}
}

func (s *schemaInference) inferSection(l *location, r *reading) Schema {
	schema := Schema{Type: []string{"object", "null"}, Properties: map[string]Schema{}, AdditionalProperties: false, Required: slices.Clone(r.names)}
	readings := map[string]*reading{}
	for _, name := range r.names {
		p := (&location{parent: l, name: name}).runProbe(s.parse, &node{kind: mapNode})
		readings[name] = p.reading
		// A member is required only if no other one can replace it.
		schema.Required = slices.DeleteFunc(schema.Required, func(other string) bool {
			return len(r.names) == 1 || other != name && !slices.Contains(p.required, other)
		})
	}
	for _, name := range r.names {
		member, reading := &location{parent: l, name: name}, readings[name]
		// The parser reads some members only beside another, such as `batch` beside `each`.
		for _, sibling := range r.names {
			if reading == nil && readings[sibling] != nil {
				member.sibling, member.isSiblingList = sibling, readings[sibling].kind == readAsList
				reading = member.runProbe(s.parse, &node{kind: mapNode}).reading
			}
		}
		schema.Properties[name] = s.inferValue(member, reading)
	}
	if r.hasShorthand {
		schema.Type = nil // the other keywords apply only to an object
	}
	return schema
}
