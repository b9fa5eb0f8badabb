package yamlfield

// Line returns the line of the field's name, or of its section if it is not set.
func (f Field) Line() int { return f.line }

// IsList reports whether the field is set to a list.
func (f Field) IsList() bool { return f.IsSet() && f.node.kind == listNode }

// Literal returns the field as users' JSON, in which ${ } is only text. The default is nil.
func (f Field) Literal() any {
	if !f.IsSet() {
		return nil
	}
	return f.node.toDefinition()
}

// LiteralText returns a scalar as it was written, in which ${ } is only text. The default is "".
func (f Field) LiteralText() string {
	if f.IsSet() && !f.IsScalar() {
		f.Report("must be one value", "remove the list or map, or quote the text")
	}
	return f.Source()
}
