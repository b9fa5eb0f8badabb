package testrun

import (
	"bytes"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sqsflow/sqsflow/internal/jsonvalue"
	"github.com/sqsflow/sqsflow/internal/truncate"
)

const (
	maxMismatches = 20
	maxValueBytes = 300
)

// matchMode says whether a map may have members that are not expected.
type matchMode int

const (
	matchExactly matchMode = iota
	matchSubset
)

// absent stands for a member that a map or a list lacks.
type absent struct {
	// hint follows it in a message.
	hint string
}

// findDifferences compares users' JSON, and returns a line for each value that differs. Numbers are compared by value.
func findDifferences(path string, expected, actual any, mode matchMode) (differences []string) {
	expectedMap, isExpectedMap := expected.(map[string]any)
	actualMap, isActualMap := actual.(map[string]any)
	expectedList, isExpectedList := expected.([]any)
	actualList, isActualList := actual.([]any)
	_, isAbsent := actual.(absent)
	switch {
	case isExpectedMap && isActualMap:
		names := slices.Collect(maps.Keys(expectedMap))
		if mode == matchExactly {
			names = slices.AppendSeq(names, maps.Keys(actualMap))
		}
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			differences = append(differences, findDifferences(path+formatMemberPath(name), getMember(expectedMap, name), getMember(actualMap, name), mode)...)
		}
	case isExpectedList && isActualList:
		for i := range max(len(expectedList), len(actualList)) {
			differences = append(differences, findDifferences(fmt.Sprintf("%s[%d]", path, i), getItem(expectedList, i), getItem(actualList, i), mode)...)
		}
	case mode == matchSubset && expected == nil && isAbsent:
	case !isEqualValue(expected, actual):
		expectedText, actualText := formatValues(expected, actual)
		differences = []string{fmt.Sprintf("%s:\n  expected: %s\n  actual:   %s", path, expectedText, actualText)}
	}
	return differences
}

func isEqualValue(a, b any) bool {
	encodedA, errA := jsonvalue.EncodeCanonical(a)
	encodedB, errB := jsonvalue.EncodeCanonical(b)
	return errA == nil && errB == nil && bytes.Equal(encodedA, encodedB)
}

func getMember(members map[string]any, name string) any {
	if value, ok := members[name]; ok {
		return value
	}
	if len(members) == 0 {
		return absent{}
	}
	return absent{"; the fields are " + strings.Join(slices.Sorted(maps.Keys(members)), ", ")}
}

func getItem(items []any, index int) any {
	if index < len(items) {
		return items[index]
	}
	return absent{}
}

var identifierPattern = regexp.MustCompile(`^[A-Za-z_][\w-]*$`)

func formatMemberPath(name string) string {
	if identifierPattern.MatchString(name) {
		return "." + name
	}
	return fmt.Sprintf("[%q]", name)
}

// formatValues returns two values as JSON. Of long ones it keeps the part around their first difference.
func formatValues(expected, actual any) (expectedText, actualText string) {
	formatValue := func(value any) string {
		if missing, ok := value.(absent); ok {
			return "(absent" + missing.hint + ")"
		}
		data, _ := jsonvalue.Encode(value) // it was decoded from JSON or YAML
		return string(data)
	}
	expectedText, actualText = formatValue(expected), formatValue(actual)
	commonBytes := 0
	for commonBytes < min(len(expectedText), len(actualText)) && expectedText[commonBytes] == actualText[commonBytes] {
		commonBytes++
	}
	if start := commonBytes - maxValueBytes/4; start > 0 && max(len(expectedText), len(actualText)) > maxValueBytes {
		expectedText, actualText = truncate.Ellipsis+strings.ToValidUTF8(expectedText[start:], ""), truncate.Ellipsis+strings.ToValidUTF8(actualText[start:], "")
	}
	return truncate.Text(expectedText, maxValueBytes), truncate.Text(actualText, maxValueBytes)
}

// addMismatches adds the results of findDifferences for subject, without repeats and up to maxMismatches in all.
func (r *Result) addMismatches(line int, subject string, differences []string) {
	for _, difference := range differences {
		if strings.HasPrefix(difference, ".") || strings.HasPrefix(difference, "[") {
			difference = " at " + difference
		}
		if mismatch := (Mismatch{line, subject + difference}); len(r.Mismatches) < maxMismatches && !slices.Contains(r.Mismatches, mismatch) {
			r.Mismatches = append(r.Mismatches, mismatch)
		}
	}
}
