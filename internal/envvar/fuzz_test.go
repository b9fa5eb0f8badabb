package envvar

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// FuzzPastedValue checks that trimming only removes the ends of a value, and that it restores a token however that was pasted.
func FuzzPastedValue(f *testing.F) {
	for _, seed := range []string{"sk-a/b+c=", `"a", "b"`, "line\nline\n", "bearer  Bearer x", "“\u200b"} {
		f.Add(seed)
	}
	tokenPattern := regexp.MustCompile(`^[!#-&(-~]+$`)
	f.Fuzz(func(t *testing.T, value string) {
		require.Contains(t, value, TrimToken(value))
		require.True(t, strings.HasSuffix(value, TrimRepeatedBearer(value)))
		trimmed := TrimLineEnd(value)
		require.Equal(t, strings.TrimRight(value, "\r\n"), strings.TrimRight(trimmed, "\r\n"))
		require.Equal(t, trimmed, TrimLineEnd(trimmed))
		if tokenPattern.MatchString(value) {
			for _, pasted := range []string{value, value + "\r\n", "\ufeff '" + value + "'\u00a0", "“" + value + "”", `"Bearer ` + value + `"`} {
				require.Equal(t, value, TrimBearer(TrimToken(pasted)))
			}
			require.Equal(t, "Bearer "+value, TrimRepeatedBearer("Bearer Bearer "+value))
		}
	})
}
