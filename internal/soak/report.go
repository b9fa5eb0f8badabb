package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxExamples is the number of violations of each rule that String prints.
const maxExamples = 5

// Report has the counts of one soak or the totals of several, and the checker's findings.
type Report struct {
	Seeds []uint64 `json:"seeds"`
	// JobCounts is by kind, and FaultCounts by name.
	JobCounts    Counts `json:"jobs"`
	MessageCount int    `json:"messages"`
	FaultCounts  Counts `json:"faults"`
	// QueueFaultCounts has the deliveries and requests that the SQS server's own faults affected.
	QueueFaultCounts Counts `json:"queue_faults"`
	ProcessCount     int    `json:"processes"`
	// HandoffCount is a lower bound from the processes' metrics. The checker does not read it.
	HandoffCount int     `json:"handoffs"`
	Seconds      float64 `json:"seconds"`
	Findings
}

// NewReport returns a report with no counts.
func NewReport() *Report {
	return &Report{JobCounts: Counts{}, FaultCounts: Counts{}, QueueFaultCounts: Counts{}, Tallies: Counts{}}
}

// Counts maps names to counts.
type Counts map[string]int

// Sum returns the total of the counts.
func (c Counts) Sum() (total int) {
	for _, count := range c {
		total += count
	}
	return total
}

func (c Counts) add(other Counts) {
	for name, count := range other {
		c[name] += count
	}
}

// String lists the counts in order of name.
func (c Counts) String() string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(c)) {
		entries = append(entries, fmt.Sprintf("%s %d", name, c[name]))
	}
	return strings.Join(entries, ", ")
}

// Add adds the report of a soak with another seed.
func (r *Report) Add(part *Report) {
	r.Seeds = append(r.Seeds, part.Seeds...)
	r.JobCounts.add(part.JobCounts)
	r.FaultCounts.add(part.FaultCounts)
	r.QueueFaultCounts.add(part.QueueFaultCounts)
	r.Tallies.add(part.Tallies)
	r.MessageCount += part.MessageCount
	r.ProcessCount += part.ProcessCount
	r.HandoffCount += part.HandoffCount
	r.Seconds += part.Seconds
	for total, violations := range map[*[]Violation][]Violation{&r.Violations: part.Violations, &r.Frozen: part.Frozen, &r.Raced: part.Raced, &r.Crashed: part.Crashed} {
		for _, v := range violations {
			*total = append(*total, Violation{v.Rule, fmt.Sprintf("seeds %v: %s", part.Seeds, v.Detail)})
		}
	}
}

// String summarizes the report as text.
func (r *Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "seeds %v: %d messages, %d processes, at least %d handoffs, %.0f s\n", r.Seeds, r.MessageCount, r.ProcessCount, r.HandoffCount, r.Seconds)
	fmt.Fprintf(&b, "%d jobs: %s\n%d faults: %s\n", r.JobCounts.Sum(), r.JobCounts, r.FaultCounts.Sum(), r.FaultCounts)
	fmt.Fprintf(&b, "SQS: %s\nObserved: %s\n\n", r.QueueFaultCounts, r.Tallies)
	for _, rule := range allRules {
		writeViolations(&b, string(rule), slices.DeleteFunc(slices.Clone(r.Violations), func(v Violation) bool { return v.Rule != rule }))
	}
	b.WriteString("\nOutside the promises:\n")
	writeViolations(&b, "by a frozen process", r.Frozen)
	writeViolations(&b, "raced with a delayed write", r.Raced)
	writeViolations(&b, "failed by three worker deaths", r.Crashed)
	return b.String()
}

func writeViolations(b *strings.Builder, title string, violations []Violation) {
	fmt.Fprintf(b, "%6d  %s\n", len(violations), title)
	for _, v := range violations[:min(len(violations), maxExamples)] {
		fmt.Fprintf(b, "          %s\n", v.Detail)
	}
}
