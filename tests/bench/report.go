package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

// summary returns a Markdown table of all targets.
func summary(findings []finding, rounds int) string {
	var b strings.Builder
	fmt.Fprintf(&b, "### Targets\n\nA ratio is one of times: the median of the paired turns' ratios, or else that of the medians of %d rounds.\n\n", rounds)
	if rounds < minRounds {
		fmt.Fprintf(&b, "**Fewer than %d rounds: not fit to compare.**\n\n", minRounds)
	}
	b.WriteString("| Case | Figure | Measured | Target | Verdict |\n| --- | --- | ---: | ---: | --- |\n")
	for _, f := range findings {
		relation := "≥"
		if f.atMost {
			relation = "≤"
		}
		fmt.Fprintf(&b, "| %s | %s | %s | %s %g | %s |\n", f.title, f.what, formatNumber(f.figure), relation, f.bound, f.verdict())
	}
	return b.String()
}

// A sizeTable is Markdown with a column per size.
type sizeTable struct {
	strings.Builder
	sizes []int
}

func newSizeTable(title string, sizes []int) *sizeTable {
	t := &sizeTable{sizes: sizes}
	fmt.Fprintf(t, "### %s\n\n|  |", title)
	for _, size := range sizes {
		if size == 0 {
			t.WriteString(" Time |")
		} else {
			fmt.Fprintf(t, " %s |", bench.FormatSize(size))
		}
	}
	t.WriteString("\n| --- |" + strings.Repeat(" ---: |", len(sizes)) + "\n")
	return t
}

func (t *sizeTable) row(name string, cell func(size int) float64) {
	fmt.Fprintf(t, "| %s |", name)
	for _, size := range t.sizes {
		fmt.Fprintf(t, " %s |", formatNumber(cell(size)))
	}
	t.WriteByte('\n')
}

// report returns a table of times and ratios.
func report(t table) string {
	b := newSizeTable(t.title, t.sizes)
	for _, c := range t.contenders {
		b.row(t.entries[c.name].label+" (µs)", func(size int) float64 { return t.micros(c, size) })
	}
	ratios := slices.Clone(t.ratios)
	for _, g := range t.targets {
		if g.ratio != nil {
			ratios = append(ratios, *g.ratio)
		}
	}
	shown := map[string]bool{}
	for _, r := range ratios {
		if !shown[r.String()] {
			shown[r.String()] = true
			b.row(r.String(), func(size int) float64 { return r.at(t, size) })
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
