package stepkind_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLLMCountsTokensOfEveryResponse(t *testing.T) {
	t.Parallel()
	const (
		choices = `"choices":[{"finish_reason":"stop","message":{"content":"ok"}}]`
		delta   = `data: {"choices":[{"delta":{"content":"0123456789012345678"}}]}` + "\n\n"
	)
	for name, test := range map[string]struct {
		body                 string
		expectedOutputTokens int64
		isEstimated          bool
	}{
		"reasoning only in the total": {`{` + choices + `,"usage":{"prompt_tokens":3,"completion_tokens":5,"total_tokens":108}}`, 105, false},
		"no usage":                    {`{` + choices + `}`, 1, true},
		"an error in a 200":           {`{"error":{"message":"overloaded"}}`, 0, false},
		"a broken stream":             {delta, 5, true},
		"a broken stream with usage":  {delta + `data: {"usage":{"prompt_tokens":3,"completion_tokens":40}}` + "\n\n", 40, true},
	} {
		base := startServer(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, test.body) })
		output, _ := newLLMStep(t, base).execute(t.Context())
		require.Equal(t, test.expectedOutputTokens, output.OutputTokens, name)
		require.Equal(t, test.expectedOutputTokens > 0, output.InputTokens > 0, name)
		require.Equal(t, test.isEstimated, output.IsUsageEstimated, name)
	}
}
