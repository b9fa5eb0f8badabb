package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
)

const kib, mib = 1 << 10, 1 << 20

// computeQuantile uses the nearest-rank method.
func computeQuantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[max(int(math.Ceil(q*float64(len(sorted))))-1, 0)]
}

// table aligns rows whose cells are separated by tabs.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer, header string) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)}
	t.addRow("%s", header)
	return t
}

func (t table) addRow(format string, args ...any) { fmt.Fprintf(t, format+"\n", args...) }

// measurementsByVariant has each variant's measurements, one per round.
type measurementsByVariant map[string][]measurement

func (ms measurementsByVariant) computeQuantile(name string, c column, q float64) float64 {
	var values []float64
	for _, m := range ms[name] {
		values = append(values, m[c])
	}
	return computeQuantile(values, q)
}

// formatRatio divides one variant's sum of medians by another's, if both were measured.
func (ms measurementsByVariant) formatRatio(numerator, denominator string, columns ...column) string {
	if ms[numerator] == nil || ms[denominator] == nil {
		return "-"
	}
	var numeratorSum, denominatorSum float64
	for _, c := range columns {
		numeratorSum += ms.computeQuantile(numerator, c, 0.5)
		denominatorSum += ms.computeQuantile(denominator, c, 0.5)
	}
	return fmt.Sprintf("%.2fx", numeratorSum/denominatorSum)
}

func (ms measurementsByVariant) printTable(w io.Writer, variants []variant) error {
	t := newTable(w, "\tjobs/s\trange\tsingle job ms\tActions\tSQS/job\tS3/job\tTemporal/job\tCPU ms/job: consumer\tTemporal\tSQS and S3\tdownstream")
	for _, v := range variants {
		fmt.Fprintf(t, "%s\t%.0f\t%.0f-%.0f", v.name, ms.computeQuantile(v.name, jobsPerSecond, 0.5), ms.computeQuantile(v.name, jobsPerSecond, 0), ms.computeQuantile(v.name, jobsPerSecond, 1))
		for c := latencyMillis; c < columnCount; c++ {
			if value := ms.computeQuantile(v.name, c, 0.5); value == 0 {
				fmt.Fprint(t, "\t-")
			} else {
				fmt.Fprintf(t, "\t%.3g", value)
			}
		}
		t.addRow("")
	}
	t.addRow("\nAgainst the textbook bridge\tjobs/s\tceiling\tsingle job is faster by\tceiling")
	for _, stepMix := range append(slices.Clip(stepMixes), withUndos) {
		name, ceilingName := formatSqsflowName(stepMix), formatCeilingName(stepMix)
		t.addRow("%s\t%s\t%s\t%s\t%s", stepMix.name, ms.formatRatio(name, textbookName, jobsPerSecond), ms.formatRatio(ceilingName, textbookName, jobsPerSecond),
			ms.formatRatio(textbookName, name, latencyMillis), ms.formatRatio(textbookName, ceilingName, latencyMillis))
	}
	t.addRow("\nAgainst the textbook in the same conditions\tjobs/s\tof loopback\tsingle job is faster by\tCPU of consumer and Temporal")
	for _, c := range conditions {
		name, baseline := formatSqsflowName(defaultSteps)+c.suffix, textbookName+c.suffix
		t.addRow("%s\t%s\t%s\t%s\t%s", defaultSteps.name+c.suffix, ms.formatRatio(name, baseline, jobsPerSecond), ms.formatRatio(name, formatSqsflowName(defaultSteps), jobsPerSecond),
			ms.formatRatio(baseline, name, latencyMillis), ms.formatRatio(name, baseline, consumerMillis, temporalMillis))
	}
	t.addRow("\nAgainst the same YAML pipeline\tjobs/s\t\tsingle job is faster by")
	for _, suffix := range []string{"", splitSuffix} {
		name, yamlName := goName+suffix, formatSqsflowName(defaultSteps)+suffix
		t.addRow("%s\t%s\t\t%s", name, ms.formatRatio(name, yamlName, jobsPerSecond), ms.formatRatio(yamlName, name, latencyMillis))
	}
	return t.Flush()
}
