package yamlfield

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sqsflow/sqsflow/internal/truncate"
)

// Text returns a scalar that holds no expression, as it was written. The default is "".
func (f Field) Text() string {
	f.recordReading(reading{newSchema: newTextSchema})
	switch {
	case !f.IsSet():
	case !f.IsScalar():
		f.Report("must be one value", "remove the list or map, or quote the text")
	case f.node.value == nil || f.node.text == "":
		f.Report("is empty", "give it a value")
	case strings.Contains(f.node.text, "${"):
		f.Report("cannot hold an expression", "write the value itself")
	default:
		return f.node.text
	}
	return ""
}

// TextMatching is Text for a value that must match pattern.
func (f Field) TextMatching(pattern *regexp.Regexp, fix string) string {
	text := f.Text()
	if text != "" && !pattern.MatchString(text) {
		f.Report(fmt.Sprintf("cannot be %q", truncate.Text(text, 100)), fix)
	}
	return text
}

// ListMatching is TextMatching for each item of a list.
func (f Field) ListMatching(pattern *regexp.Regexp, fix string) []string {
	var texts []string
	for _, item := range f.Items() {
		texts = append(texts, item.TextMatching(pattern, fix))
	}
	return texts
}

// Enum returns one of the choices. The default is the first.
func (f Field) Enum(choices ...string) string {
	f.recordReading(reading{newSchema: func() Schema { return newEnumSchema(choices) }})
	text := cmp.Or(f.Text(), choices[0])
	if !slices.Contains(choices, text) {
		f.Report(fmt.Sprintf("cannot be %q", text), SuggestName(text, choices))
	}
	return text
}

// Bool returns a boolean. The default is false.
func (f Field) Bool() bool {
	f.recordReading(reading{newSchema: newBoolSchema})
	return strings.EqualFold(f.Enum("false", "true", "False", "True", "FALSE", "TRUE"), "true")
}

// Int returns an integer from minimum to maximum.
func (f Field) Int(defaultValue, minimum, maximum int) int {
	f.recordReading(reading{newSchema: func() Schema { return newIntSchema(minimum, maximum) }})
	text := f.Text()
	if text == "" {
		return defaultValue
	}
	n, err := strconv.Atoi(strings.ReplaceAll(text, "_", ""))
	if err != nil || n < minimum || n > maximum {
		f.Report("cannot be "+text, fmt.Sprintf("use a whole number from %d to %d", minimum, maximum))
		return defaultValue
	}
	return n
}

var daysPattern = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// ParseDuration parses a Go duration, which may start with a number of days.
func ParseDuration(text string) (time.Duration, error) {
	days := 0
	if m := daysPattern.FindStringSubmatch(text); m != nil {
		days, _ = strconv.Atoi(m[1]) // four digits at most
		text = cmp.Or(m[2], "0")
	}
	d, err := time.ParseDuration(text)
	return d + time.Duration(days)*24*time.Hour, err
}

// Duration returns a value that ParseDuration accepts.
func (f Field) Duration(defaultValue, minimum time.Duration) time.Duration {
	f.recordReading(reading{newSchema: newDurationSchema})
	text := f.Text()
	if text == "" {
		return defaultValue
	}
	d, err := ParseDuration(text)
	switch {
	case err != nil && decimalPattern.MatchString(text):
		f.Report("has no unit", fmt.Sprintf("for seconds, write `%s: %ss`", f.Name, text))
	case err != nil:
		f.Report(fmt.Sprintf("cannot be %q", text), "write a duration such as 500ms, 30s, 10m, 1h30m or 7d")
	case d < minimum:
		f.Report("cannot be "+text, fmt.Sprintf("use at least %s", minimum))
	default:
		return d
	}
	return defaultValue
}

var secondsByUnit = map[string]float64{"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "hour": 3600}

// Rate returns a rate such as 600/m as a number per second. The default is 0.
func (f Field) Rate() float64 {
	text := f.Text()
	if text == "" {
		return 0
	}
	count, unit, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "/")
	n, err := strconv.ParseFloat(count, 64)
	seconds, known := secondsByUnit[unit]
	if err != nil || !known || !(n > 0) || math.IsInf(n, 0) {
		f.Report(fmt.Sprintf("cannot be %q", text), "write a rate such as 20/s, 600/m or 1000/h")
		return 0
	}
	return n / seconds
}

// TemporalName returns the name of a workflow type, an activity type or a task queue.
func (f Field) TemporalName() string {
	text := f.Text()
	if err := CheckTemporalName(text); err != nil {
		f.Report("cannot be used: "+err.Error(), "choose another name")
	}
	return text
}

// ExternalTaskQueue returns the task queue of a user's own worker. On a shared
// task queue, sqsflow's workers would receive tasks that they cannot run.
func (f Field) ExternalTaskQueue() string {
	name := f.Require("my-workers").TemporalName()
	if slices.Contains(f.ReservedTaskQueues, name) {
		f.Report(fmt.Sprintf("%q is polled by sqsflow's own workers", name), "name a task queue that only your worker polls")
	}
	return name
}

// maxTemporalNameBytes is the width of Temporal's SQL columns for IDs, types and
// task queues. A development server does not enforce it.
const maxTemporalNameBytes = 255

// CheckTemporalName returns an error for an ID, type or task queue that Temporal cannot store.
func CheckTemporalName(name string) error {
	switch {
	case len(name) > maxTemporalNameBytes:
		return fmt.Errorf("length is %d bytes, exceeding Temporal's limit of %d", len(name), maxTemporalNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("the value has a control character or is not UTF-8")
	}
	return nil
}
