package jobfile

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// sampleRows is how many rows are examined to find the separator and the header.
const sampleRows = 30

// layout is a candidate separator and header for a CSV file.
type layout struct {
	separator rune
	// rows are the first non-empty rows; header indexes them.
	rows   []record
	header int
	// matchedFields counts the header's cells that name an expected field, and fullWidthRows
	// the rows from the header on that are as wide as it is.
	matchedFields, fullWidthRows int
}

var separatorLine = regexp.MustCompile(`^"?(?i:sep)=([^\r\n"])"?[,;\t]*\r?\n`)

// findLayout selects the separator under which the file best fits a table with
// the expected fields. It returns a layout with no rows for an empty file.
func findLayout(head string, fields []string) (layout, error) {
	separators := []rune{',', ';', '\t', '|'}
	if m := separatorLine.FindStringSubmatch(head); m != nil {
		if strings.ContainsRune(m[1], utf8.RuneError) { // encoding/csv would read no row
			return layout{}, newLineError(1, notUTF8Message)
		}
		separators, head = []rune(m[1]), "\n"+head[len(m[0]):]
	}
	var layouts []layout
	for _, separator := range separators {
		layouts = append(layouts, scoreLayout(head, separator, fields))
	}
	compareLayouts := func(a, b layout) int { return cmp.Or(b.matchedFields-a.matchedFields, b.fullWidthRows-a.fullWidthRows) }
	slices.SortStableFunc(layouts, compareLayouts)
	best := layouts[0]
	if len(layouts) > 1 && best.fullWidthRows > 0 && compareLayouts(best, layouts[1]) == 0 {
		return layout{}, newLineError(best.rows[best.header].line, "both %q and %q could separate the columns; add a first line such as sep=%c to say which",
			best.separator, layouts[1].separator, best.separator)
	}
	return best, nil
}

func scoreLayout(head string, separator rune, fields []string) layout {
	l := layout{separator: separator}
	r := newRecordReader(strings.NewReader(head), separator)
	r.TrimLeadingSpace = !unicode.IsSpace(separator)
	for len(l.rows) < sampleRows {
		row, err := r.readRecord()
		if err != nil {
			break
		}
		l.rows = append(l.rows, row)
	}
	for i, row := range l.rows {
		matchedFields := 0
		for _, field := range fields {
			if slices.ContainsFunc(row.cells, func(cell string) bool { return normalizeName(cell) == normalizeName(field) }) {
				matchedFields++
			}
		}
		if matchedFields > l.matchedFields {
			l.header, l.matchedFields = i, matchedFields
		}
	}
	if l.matchedFields == 0 {
		// If no field name matches, only single cells above a wider row are a title.
		l.header = max(slices.IndexFunc(l.rows, func(row record) bool { return row.countNonEmpty() > 1 }), 0)
	}
	for _, row := range l.rows[l.header:] {
		if len(row.cells) > 1 && len(row.cells) == len(l.rows[l.header].cells) {
			l.fullWidthRows++
		}
	}
	return l
}

// trimInvisible removes the spaces and format characters around s.
func trimInvisible(s string) string {
	return strings.TrimFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) })
}

// normalizeName maps "Order ID", "order-id" and "orderId" to the same string.
func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '-' {
			return -1
		}
		return unicode.ToLower(r)
	}, trimInvisible(name))
}
