package pipeline_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/yamlfield"
	"github.com/sqsflow/sqsflow/pipeline"
)

func compileConfigSchema(t *testing.T) *jsonschema.Schema {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(pipeline.GenerateSchema()))
	require.NoError(t, err)
	compiler := jsonschema.NewCompiler()
	require.NoError(t, compiler.AddResource("config.json", document))
	schema, err := compiler.Compile("config.json")
	require.NoError(t, err)
	return schema
}

var yamlBlockPattern = regexp.MustCompile("(?ms)^```ya?ml\n(.*?)^```")

// readValidConfigs returns the repository's configs as JSON values, those in its docs included.
func readValidConfigs(t *testing.T) map[string]any {
	configs := map[string]any{}
	for _, pattern := range []string{"testdata/*.yaml", "../examples/*/sqsflow.yaml", "../*/*/sqsflow.yaml", "../sqsflowtest/testdata/*/sqsflow.yaml", "../docs/*.md"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			if filepath.Ext(path) == ".yaml" {
				configs[path] = yamlfield.Parse(data).Literal()
			}
			for _, block := range yamlBlockPattern.FindAllSubmatch(data, -1) {
				if _, err := pipeline.Parse(path, block[1]); err == nil {
					configs[path+"\n"+string(block[1])] = yamlfield.Parse(block[1]).Literal()
				}
			}
		}
	}
	return configs
}

// visitMaps calls visit with each map in value, and its path with * for each index.
func visitMaps(path string, value any, visit func(path string, members map[string]any)) {
	switch value := value.(type) {
	case map[string]any:
		visit(path, value)
		for _, name := range slices.Sorted(maps.Keys(value)) {
			visitMaps(path+"."+name, value[name], visit)
		}
	case []any:
		for _, item := range value {
			visitMaps(path+".*", item, visit)
		}
	}
}

var entryPathPattern = regexp.MustCompile(`^\.(pipelines|pools)\.[^.]+`)

func TestSchemaAcceptsEveryConfigAndRejectsEveryMisspeltField(t *testing.T) {
	t.Parallel()
	schema, isVisited, rejectedCount := compileConfigSchema(t), map[string]bool{}, 0
	for name, config := range readValidConfigs(t) {
		require.NoError(t, schema.Validate(config), name)
		visitMaps("", config, func(path string, members map[string]any) {
			if path = entryPathPattern.ReplaceAllString(path, ".$1.*"); isVisited[path] {
				return
			}
			isVisited[path], members["mispelt"] = true, "1"
			defer delete(members, "mispelt")
			data, err := json.Marshal(config)
			require.NoError(t, err)
			// The parser says where a name is a field's, and where it is the user's own.
			if _, err := pipeline.Parse(name, data); err == nil {
				assert.NoError(t, schema.Validate(config), path)
			} else if strings.Contains(err.Error(), `has no field "mispelt"`) {
				rejectedCount++
				assert.ErrorContains(t, schema.Validate(config), "mispelt", path)
			}
		})
	}
	require.Greater(t, rejectedCount, 25)
}

func TestSchemaChecksTypes(t *testing.T) {
	t.Parallel()
	schema := compileConfigSchema(t)
	for step, isValid := range map[string]bool{
		"{name: a, http: 'https://a.example', needs: b, timeout: 1h30m, retry: {attempts: 1_000}}": true,
		"{name: a, exec: [a, 1], each: [1], batch: 2, optional: true}":                             true,
		"{name: a, sleep: '${ .input.until }'}":                                                    true,
		"{http: 'https://a.example'}":                                                              false,
		"{name: a, http: {method: GET}}":                                                           false,
		"{name: a, jq: ., timeout: 30}":                                                            false,
		"{name: a, jq: ., optional: maybe}":                                                        false,
		"{name: a, jq: ., each: [1], parallel: 0}":                                                 false,
		"{name: a, jq: ., retry: {unknown: ignore}}":                                               false,
		"{name: a, steps: [{name: b, steps: [{name: c, jq: ., undo: {htp: x}}]}]}":                 false,
	} {
		config := yamlfield.Parse([]byte("pipelines:\n  p:\n    key: k\n    deadline: ${ .input.due }\n    steps:\n      - " + step)).Literal().(map[string]any)
		config["x-anchors"] = []any{}
		err := schema.Validate(config)
		assert.Equal(t, isValid, err == nil, "%s: %v", step, err)
	}
}
