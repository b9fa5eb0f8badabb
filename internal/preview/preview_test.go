package preview_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/action"
	"github.com/sqsflow/sqsflow/internal/preview"
)

var (
	secret   = strings.Repeat("Z", 3000)
	redactor = preview.Redactor(strings.NewReplacer(secret, "[env.KEY]").Replace)
)

func TestPreviewIsValidJSONWithinItsLimitAndHasNoPartOfASecret(t *testing.T) {
	wide, deep := map[string]any{}, any(1)
	for i := range 300 {
		wide[fmt.Sprint(strings.Repeat("<", i), i)], deep = "é", []any{deep, deep}
	}
	for _, value := range []any{
		strings.Repeat("<", 1<<20), strings.Repeat("é\xff\n", 500), json.Number(strings.Repeat("9", 5000)),
		"a" + strings.Repeat(secret, 10), map[string]any{secret: secret}, slices.Repeat([]any{1.5, nil, "text"}, 10_000), wide, deep,
	} {
		for limit := 32; limit < 2100; limit += 1 + limit/4 {
			rendered := redactor.Render(value, limit)
			stored, err := json.Marshal(rendered)
			require.NoError(t, err, "%s", rendered)
			require.LessOrEqual(t, len(stored), limit, "%s", stored)
			require.NotContains(t, string(stored), "Z")
		}
	}
}

func TestLargeMemberLeavesRoomForTheOthers(t *testing.T) {
	rendered := redactor.Render(map[string]any{
		"body": map[string]any{"items": slices.Repeat([]any{1}, 5000), "text": strings.Repeat("a", 5000)}, "method": "POST", "url": "http://localhost/a",
	}, 512)
	require.Regexp(t, `^\{"body":\{"items":\[1,1,[1,]*"… 4\d{3} more"\],"text":"a{50,}…"\},"method":"POST","url":"http://localhost/a"\}$`, string(rendered))
}

func TestCredentialsAreRedactedAndOtherValuesAreKept(t *testing.T) {
	request := map[string]any{
		"url":     "https://me:pw@example.com/a@b?page=2&api_key=k1&sig=k2",
		"headers": map[string]any{"X-Auth": action.Secret("k3"), "Accept": "text/csv"},
		"body":    map[string]any{"client_secret": "k4", "key": "a.pdf", "max_tokens": 5, "notes": []any{"is " + secret}, "empty": map[string]any{}},
	}
	const expected = `{"url":"https://[redacted]@example.com/a@b?page=2&api_key=[redacted]&sig=[redacted]","headers":{"X-Auth":"[redacted]","Accept":"text/csv"},
		"body":{"client_secret":"[redacted]","key":"a.pdf","max_tokens":5,"notes":["is [env.KEY]"],"empty":{}}}`
	whole, err := json.Marshal(redactor.Redact(request))
	require.NoError(t, err)
	require.JSONEq(t, expected, string(whole))
	require.JSONEq(t, expected, string(redactor.Render(request, 2048)))

	for _, size := range []int{10, 1 << 20} {
		rendered := string(redactor.RenderJSON([]byte(`{"access_token":"k5","text":"`+strings.Repeat("a", size)+`"}`), 256))
		require.NotContains(t, rendered, "k5")
		require.Contains(t, rendered, "aaaa")
	}
}
