package expr

import (
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// FuzzURLTemplate checks that, between any two literals, a job's text changes neither the host, the
// depth of the path nor the number of parameters, and that ListNamedURLs names that host.
func FuzzURLTemplate(f *testing.F) {
	f.Add("https://user:secret@host:1/a/", ".json?b=1", "../@other/?c=2&d")
	f.Add("http://host?q=", "#top", "a&b=c#")
	f.Add("https://host", "/a", ".other")
	f.Fuzz(func(t *testing.T, prefix, suffix, input string) {
		if strings.TrimSpace(prefix) == "" || strings.Contains(prefix+suffix, "$") {
			t.Skip("the template must have a literal base and one expression")
		}
		template := mustCompile(t, prefix+"${ .input }"+suffix)
		text, err := template.URL(t.Context(), &Scope{Input: input})
		if err != nil || template.CheckURL() != nil { // a config that fails CheckURL does not load
			return
		}
		describeStructure := func(text string) []any {
			u, err := url.Parse(strings.ReplaceAll(strings.TrimSpace(text), " ", "%20"))
			require.NoError(t, err)
			return []any{u.Scheme, u.User, u.Host, strings.Count(text, "/"), strings.Count(text, "?"), strings.Count(text, "#"), strings.Count(u.RawQuery, "&")}
		}
		require.Equal(t, describeStructure(template.ListNamedURLs()[0]), describeStructure(text))
	})
}

// FuzzSplitChunks checks that the chunks fit in size, and cover all of the text but white space, in order.
func FuzzSplitChunks(f *testing.F) {
	f.Add("One. Two!\n\r\nThree\tfour  一二。三四五 \u00a0 abcdefghijklmnop", uint8(8), uint8(3))
	f.Fuzz(func(t *testing.T, text string, sizeSeed, overlapSeed uint8) {
		text = strings.ToValidUTF8(text, "")
		size := int(sizeSeed)%40 + 1
		overlap := int(overlapSeed) % (size/2 + 1)
		removeSpaces := func(text string) string { return strings.Join(strings.Fields(text), "") }
		expected := removeSpaces(text)
		// ends has each offset in expected at which the chunks so far can end, since repeated text makes an overlap ambiguous.
		ends := map[int]bool{0: true}
		for _, item := range splitChunks(text, []any{size, overlap}).([]any) {
			chunk := item.(string)
			require.True(t, utf8.ValidString(chunk) && utf8.RuneCountInString(chunk) <= size && strings.Contains(text, chunk), "%q", chunk)
			visible, nextEnds := removeSpaces(chunk), map[int]bool{}
			for end := range ends {
				for sharedBytes := range min(len(visible), end+1, skipRunes(visible, 0, overlap)+1) {
					if strings.HasPrefix(expected[end-sharedBytes:], visible) {
						nextEnds[end-sharedBytes+len(visible)] = true
					}
				}
			}
			require.NotEmpty(t, nextEnds, "%q does not continue the text", chunk)
			ends = nextEnds
		}
		require.True(t, ends[len(expected)], "the end of the text is in no chunk")
	})
}
