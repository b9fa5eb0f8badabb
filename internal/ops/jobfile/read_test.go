package jobfile_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/sqsflow/sqsflow/internal/ops/jobfile"
)

type readResult struct {
	jobs  []string
	lines []int
	notes []string
}

func readAll(r io.Reader, format jobfile.Format, fields ...string) (readResult, error) {
	var p readResult
	opts := jobfile.Options{Format: format, Fields: fields, Note: func(note string) { p.notes = append(p.notes, note) }}
	err := jobfile.Read(r, opts, func(row jobfile.Row) error {
		p.jobs, p.lines = append(p.jobs, string(row.JSON)), append(p.lines, row.Line)
		return nil
	})
	return p, err
}

func TestEquivalentFilesGiveSameJobs(t *testing.T) {
	t.Parallel()
	expected := []string{`{"id":"007","text":"a, <b>; é"}`, `{"id":"2","text":"c"}`}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("id\ttext\r\n007\ta, <b>; é\r\n2\tc\r\n")
	require.NoError(t, err)
	for name, tc := range map[string]struct {
		text  string
		lines []int
	}{
		"comma":             {"id,text\n007,\"a, <b>; é\"\n2,c\n", []int{2, 3}},
		"BOM and CRLF":      {"\ufeffid,text\r\n007,\"a, <b>; é\"\r\n2,c", []int{2, 3}},
		"CR":                {"id,text\r007,\"a, <b>; é\"\r2,c\r", []int{2, 3}},
		"semicolon":         {"id;text\n007;\"a, <b>; é\"\n2;c\n", []int{2, 3}},
		"UTF-16 with tabs":  {utf16, []int{2, 3}},
		"sep line":          {"sep=:\nid:text\n007:a, <b>; é\n2:c\n", []int{3, 4}},
		"empty rows":        {"\n,\nid,text\n\n007,\"a, <b>; é\"\n,\n2,c\n , \n", []int{5, 7}},
		"title":             {"The 5\" jobs,\n\nid,text\n007,\"a, <b>; é\"\n2,c\n", []int{4, 5}},
		"header spelling":   {" ID ,Text\u00a0\n007,\"a, <b>; é\"\n2,c\n", []int{2, 3}},
		"spaces":            {"id, text\n007, \"a, <b>; é\"\n2, c\n", []int{2, 3}},
		"empty columns":     {",id,text,,\n,007,\"a, <b>; é\",,\n,2,c,,\n", []int{2, 3}},
		"two files joined":  {"id,text\n007,\"a, <b>; é\"\n\ufeffid,text\n2,c\n", []int{2, 4}},
		"joined, respelled": {"id,text\n007,\"a, <b>; é\"\nID,Text,\n2,c\n", []int{2, 4}},
		"spaces and tabs":   {"id\t \t text\n007\t\t a, <b>; é\n2\t \t c\n", []int{2, 3}},
		"JSON Lines":        {expected[0] + "\r\n\r\n" + expected[1], []int{1, 3}},
		"JSON run together": {expected[0] + expected[1], []int{1, 1}},
		"JSON array":        {"\ufeff\n[\n {\n \"id\": \"007\",\n \"text\": \"a, <b>; é\"},\n " + expected[1] + "\n]\n", []int{3, 6}},
		"two JSON arrays":   {"[" + expected[0] + "]\n[" + expected[1] + "]", []int{1, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			actual, err := readAll(strings.NewReader(tc.text), "", "id", "text")
			require.NoError(t, err)
			require.Equal(t, expected, actual.jobs)
			require.Equal(t, tc.lines, actual.lines)
		})
	}
}

func TestErrorsNameTheirLine(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ text, expected string }{
		"short row":          {"id,text\n1,a\nTotal\n", "line 3: the row has 1 of the 2 cells"},
		"unquoted separator": {"id,text\n1,a,b\n", `line 2: column 3 contains "b"`},
		"shifted cells":      {"id,text,note\n1,a,\n2,b,c,\n", "line 3: the row has 4 cells but line 2 has 3"},
		"duplicate column":   {"id,text,id\n1,a,2\n", `line 1: columns 1 and 3 are both named "id"`},
		"duplicate spelling": {"ID,text,Id\n1,a,2\n", `line 1: columns 1 and 3 are both named "id"`},
		"totals":             {"id,text\n1,a\nTotal,\n", "line 3: the last row starts with"},
		"open quote":         {"id,text\n1,\"a\n2,b\n", "line 2: cell 2 opens a quote"},
		"text after a quote": {"id,text\n1,\"a\" b\n2,\"c\"\n", "line 2: cell 2 opens a quote"},
		"space before quote": {"id,text\n1, \"a\"\n", "line 2: cell 2 opens a quote"},
		"code fence":         {"```csv\nid,text\n1,a\n```\n", "line 1: the file starts with a Markdown code fence"},
		"NaN":                {`{"a": NaN}`, "no NaN"},
		"comment":            {"{}\n// note", "JSON has no comments"},
		"single quotes":      {"{'a': 1}", "only quote"},
		"comma after list":   {"[{},\n]", "a comma after the last item"},
		"header sorted down": {"1,a\nid,text\n2,b\n", "line 1: this row looks like data"},
		"joined, reordered":  {"text,id\na,1\nID,text\n2,b\n", "line 3: this row repeats the header on line 1 with its columns in another order"},
		"joined, shifted":    {",id,text\n,1,a\nid,text,\n2,b,\n", "line 3: this row repeats the header"},
		"Mac Roman":          {"id,text\r1,caf\x8e\r", "line 2: the text is not UTF-8"},
		"two separators":     {"a,b;c\n1,2;3\n", "line 1: both ',' and ';' could separate"},
		"Windows-1252":       {"id,text\n1,caf\xe9\n", "line 2: the text is not UTF-8"},
		"sep not UTF-8":      {"sep=\xa7\nid\xa7text\n1\xa7a\n", "line 1: the text is not UTF-8"},
		"workbook":           {"PK\x03\x04\x14\x00", "line 1: this is not a text file"},
		"JSON not UTF-8":     {"{}\n{\"a\":\"\xe9\"}", "line 2: the text is not UTF-8"},
		"truncated JSON":     {"{}\n{\"a\":", "line 2: the file ends in the middle"},
		"truncated array":    {"[{},\n{}", "line 2: the file ends in the middle"},
		"trailing comma":     {"[{},\n{\"a\":1,\n}]", "line 3: not valid JSON"},
		"missing comma":      {"[{}\n{}]", "line 2: not valid JSON"},
		"stray bracket":      {"{}\n\n]", "line 3: not valid JSON"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, err := readAll(strings.NewReader(tc.text), "", "id", "text")
			require.ErrorContains(t, err, tc.expected)
		})
	}
}

func TestNotesReportSkippedRowsAndMissingColumns(t *testing.T) {
	t.Parallel()
	actual, err := readAll(strings.NewReader("Orders\nOrder ID,colour\n1,a \n"), jobfile.CSV, "order_id", "text")
	require.NoError(t, err)
	require.Equal(t, []string{`{"order_id":"1","colour":"a "}`}, actual.jobs)
	require.Len(t, actual.notes, 3)
	require.Contains(t, actual.notes[0], "line 1 is above the header")
	require.Contains(t, actual.notes[1], `reads "text"`)
	require.Contains(t, actual.notes[2], "line 3 has spaces around its colour")
}

func TestLineFeedInCellIsKeptWithCRLineEndings(t *testing.T) {
	t.Parallel()
	actual, err := readAll(strings.NewReader("id,text\r1,\"a\nb\"\r2,c\r"), jobfile.CSV, "id", "text")
	require.NoError(t, err)
	require.Equal(t, []string{`{"id":"1","text":"a\nb"}`, `{"id":"2","text":"c"}`}, actual.jobs)
}

func TestQuoteInsideUnquotedCellIsText(t *testing.T) {
	t.Parallel()
	actual, err := readAll(strings.NewReader("id,item\r\n1,5\" nail\r\n\r\n2,2\" x 4\" plank\r\n3\",\"a\r\n\"\"b\"\"\""), jobfile.CSV, "id")
	require.NoError(t, err)
	require.Equal(t, []string{`{"id":"1","item":"5\" nail"}`, `{"id":"2","item":"2\" x 4\" plank"}`, `{"id":"3\"","item":"a\n\"b\""}`}, actual.jobs)
}

func TestExplicitFormatOverridesDetection(t *testing.T) {
	t.Parallel()
	actual, err := readAll(strings.NewReader("[1, 12345678901234567890]\n[3]\n"), jobfile.JSONLines)
	require.NoError(t, err)
	require.Equal(t, []string{"[1,12345678901234567890]", "[3]"}, actual.jobs)

	actual, err = readAll(strings.NewReader("one, two\r\n\n{three\n"), jobfile.Text)
	require.NoError(t, err)
	require.Equal(t, readResult{jobs: []string{`"one, two"`, `"{three"`}, lines: []int{1, 3}}, actual)
}

type infiniteReader struct{}

func (infiniteReader) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte("x"), len(p))), nil
}

func TestUnboundedRowIsRejected(t *testing.T) {
	t.Parallel()
	for format, start := range map[jobfile.Format]string{jobfile.JSON: "{}\n\"", jobfile.CSV: "id,text\n1,\"", jobfile.Text: "a\n"} {
		_, err := readAll(io.MultiReader(strings.NewReader(start), infiniteReader{}), format, "id")
		require.ErrorContains(t, err, "line 2: the job that starts here exceeds 16 MiB", format)
	}
}

func TestRandomTablesRoundTrip(t *testing.T) {
	t.Parallel()
	cell := rapid.StringOf(rapid.RuneFrom([]rune("a1 ,;\t|\"\né=")))
	rapid.Check(t, func(t *rapid.T) {
		var file bytes.Buffer
		w := csv.NewWriter(&file)
		w.Comma = rapid.SampledFrom([]rune(",;\t")).Draw(t, "separator")
		rows := [][]string{{"id", "text"}}
		for _, text := range rapid.SliceOfN(cell, 1, 40).Draw(t, "cells") {
			rows = append(rows, []string{"1", text})
		}
		require.NoError(t, w.WriteAll(rows))

		actual, err := readAll(&file, jobfile.CSV, "id", "text")
		require.NoError(t, err)
		require.Len(t, actual.jobs, len(rows)-1)
		for i, job := range actual.jobs {
			var fields map[string]string
			require.NoError(t, json.Unmarshal([]byte(job), &fields))
			require.Equal(t, map[string]string{"id": "1", "text": rows[i+1][1]}, fields)
		}
	})
}
