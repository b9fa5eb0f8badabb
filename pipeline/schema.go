package pipeline

import (
	"encoding/json"

	"github.com/sqsflow/sqsflow/internal/yamlfield"
)

// GenerateSchema returns the JSON Schema of a config, for editors. It has the name and the type
// of every field. [Parse] checks more: expressions, references to names, and combinations of fields.
func GenerateSchema() json.RawMessage {
	schema := yamlfield.InferSchema("sqsflow.yaml", func(root yamlfield.Field) {
		(&Config{Pools: map[string]Pool{}, Pipelines: map[string]*Pipeline{}}).parseRoot(root)
	})
	data, _ := json.MarshalIndent(schema, "", "  ") // it has only strings, numbers and booleans
	return append(data, '\n')
}
