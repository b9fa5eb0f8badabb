package failure

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryDeclaredReasonIsReserved(t *testing.T) {
	t.Parallel()
	declarationPattern := regexp.MustCompile(`\bReason[A-Z]\w* += "(\w+)"`)
	for _, directory := range []string{".", "../envelope", "../../results", "../../bridge", "../../pipeline"} {
		paths, err := filepath.Glob(directory + "/*.go")
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			for _, match := range declarationPattern.FindAllSubmatch(source, -1) {
				assert.ErrorContains(t, CheckCustomReason(string(match[1])), "reserved", "add %s of %s to builtinReasons", match[1], path)
			}
		}
	}
}
