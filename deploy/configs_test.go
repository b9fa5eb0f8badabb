package deploy

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/pipeline"
)

var wholeConfig = regexp.MustCompile(`(?m)^pipelines:`)

func TestEveryPublishedConfigLoads(t *testing.T) {
	t.Parallel()
	var loaded []string
	for _, name := range listFiles(t, ".yaml", ".yml") {
		if text := readFile(t, name); wholeConfig.MatchString(text) {
			_, err := pipeline.Parse(name, []byte(text))
			assert.NoError(t, err)
			loaded = append(loaded, name)
		}
	}
	require.Contains(t, loaded, "deploy/compose/sqsflow.yaml")
}
