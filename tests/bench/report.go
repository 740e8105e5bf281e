package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/goc10d/goc10d/internal/bench"
)

// summary returns a Markdown table of all targets.
func summary(tables []table, rounds int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "### Targets\n\nA ratio is one of times, each the median of %d rounds.\n\n", rounds)
	if rounds < minRounds {
		fmt.Fprintf(&b, "**Fewer than %d rounds: not fit to compare.**\n\n", minRounds)
	}
	b.WriteString("| Case | Figure | Measured | Target | Verdict |\n| --- | --- | ---: | ---: | --- |\n")
	for _, t := range tables {
		for _, g := range t.targets {
			relation, figure := "≥", g.figure(t)
			if g.atMost {
				relation = "≤"
			}
			fmt.Fprintf(&b, "| %s | %s | %s | %s %g | %s |\n", t.title, g.what, formatNumber(figure), relation, g.bound, g.verdict(figure))
		}
	}
	return b.String()
}

// overview returns a Markdown table with a row for each call that was compared with MPI, or nothing.
func overview(tables []table) string {
	var b strings.Builder
	for _, t := range tables {
		if t.group != everyCall {
			continue
		}
		fmt.Fprintf(&b, "| %s |", t.title)
		ours := *t.targets[0].ratio
		for _, r := range []ratio{ours, {ours.fastestOf, bareOnSlices, 0}} {
			long := ratio{r.fastestOf, r.over, kib}
			for _, g := range []target{r.oddMeanAtLeast(0), long.eachAtLeast(0), r.eachBelowAtLeast(kib, 0)} {
				fmt.Fprintf(&b, " %s |", formatNumber(g.figure(t)))
			}
		}
		b.WriteByte('\n')
	}
	if b.Len() == 0 {
		return ""
	}
	return "### The fastest MPI's time over ours, and over the bare loop's\n\n" +
		"| Call | Mean at odd sizes | Lowest from 1 KiB | Lowest below | Bare loop's mean | Lowest from 1 KiB | Lowest below |\n" +
		"| ---" + strings.Repeat(" | ---:", 6) + " |\n" + b.String()
}

// report returns a Markdown table of times and ratios, with a column per size.
func report(t table) string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n", t.title)
	row := func(name string, cell func(size int) string) {
		fmt.Fprintf(&b, "| %s |", name)
		for _, size := range t.sizes {
			fmt.Fprintf(&b, " %s |", cell(size))
		}
		b.WriteByte('\n')
	}
	row("", func(size int) string {
		if size == 0 {
			return "Time"
		}
		return bench.FormatSize(size)
	})
	row("---", func(int) string { return "---:" })
	for _, c := range t.contenders {
		row(t.entries[c.name].label+" (µs)", func(size int) string { return formatNumber(t.micros(c, size)) })
	}
	shown := map[string]bool{}
	for _, g := range t.targets {
		if r := g.ratio; r != nil && !shown[r.String()] {
			shown[r.String()] = true
			row(r.String(), func(size int) string { return formatNumber(r.at(t, size)) })
		}
	}
	return b.String()
}

func formatNumber(x float64) string {
	switch {
	case math.IsNaN(x):
		return "–"
	case x < 10:
		return fmt.Sprintf("%.2f", x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	default:
		return fmt.Sprintf("%.0f", x)
	}
}
