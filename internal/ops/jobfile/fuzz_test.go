package jobfile_test

import (
	"encoding/json"
	"encoding/json/jsontext"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/sqsflow/sqsflow/internal/ops/jobfile"
)

// FuzzRead checks that any file gives JSON jobs in the order of their lines, or an error with one of its lines.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{
		"Title\n\nid;text\r\n007;\"a \"\"b\"\"\"\n1.0;c\nTotal;2", "sep=|\nid|text\n1|a\n", "id, text\r1, a\r", "\xff\xfei\x00d\x00\n\x001\x00",
		"[{\"id\": 1},\n {\"id\": 2}]", "{\"id\": 1}\n[2]\n{'id': NaN}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		lineCount := 1 + strings.Count(text, "\n") + strings.Count(text, "\r")
		for _, format := range []jobfile.Format{jobfile.JSON, jobfile.JSONLines, jobfile.CSV, jobfile.Text} {
			line := 1
			identify := func(job json.RawMessage) jobfile.Identity { return jobfile.Identity{WorkID: string(job)} }
			err := jobfile.Read(strings.NewReader(text), jobfile.Options{Format: format, Fields: []string{"id"}, Identify: identify}, func(row jobfile.Row) error {
				require.True(t, json.Valid(row.JSON) && utf8.Valid(row.JSON), "%s: %s", format, row.JSON)
				require.True(t, line <= row.Line && row.Line <= lineCount, "%s: line %d", format, row.Line)
				line = row.Line
				return nil
			})
			if err != nil {
				var lineErr *jobfile.Error
				require.ErrorAs(t, err, &lineErr, format)
				require.True(t, 1 <= lineErr.Line && lineErr.Line <= lineCount, "%s: %v", format, err)
			}
		}
	})
}

// FuzzReadJSON checks that a valid array gives its items, and that no truncation of it is accepted.
func FuzzReadJSON(f *testing.F) {
	f.Add("{\"id\": 1},\n[2, \"]\"], 3e0", uint16(11))
	f.Fuzz(func(t *testing.T, items string, cutOffset uint16) {
		text, values := "["+items+"]", []jsontext.Value{}
		if !utf8.ValidString(text) || json.Unmarshal([]byte(text), &values) != nil {
			t.Skip("the array is not valid")
		}
		actual, err := readAll(strings.NewReader(text), jobfile.JSON)
		require.NoError(t, err)
		require.Len(t, actual.jobs, len(values))
		for i, value := range values {
			require.NoError(t, value.Compact())
			require.Equal(t, string(value), actual.jobs[i])
		}
		_, err = readAll(strings.NewReader(text[:max(int(cutOffset)%len(text), 1)]), jobfile.JSON)
		require.Error(t, err)
	})
}
