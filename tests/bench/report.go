package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/bench"
)

// report returns a Markdown table with a column per size. all[0] is ours.
func report(title string, p plan, all []timings) string {
	var b strings.Builder
	fmt.Fprintf(&b, "### %s\n\n`%s` of float32, %d ranks, median of %d rounds. A ratio above 1 means that %s is faster.\n\n",
		title, p.op, p.ranks, p.rounds, all[0].name)
	if p.rounds < minRounds {
		fmt.Fprintf(&b, "**Fewer than %d rounds: not fit to compare.**\n\n", minRounds)
	}
	row := func(name string, cell func(size int) string, last string) {
		fmt.Fprintf(&b, "| %s |", name)
		for _, size := range p.sizes {
			fmt.Fprintf(&b, " %s |", cell(size))
		}
		fmt.Fprintf(&b, " %s |\n", last)
	}
	numbers := func(name string, value func(size int) float64) {
		var logSum float64
		for _, size := range p.sizes {
			logSum += math.Log(value(size))
		}
		geometricMean := math.Exp(logSum / float64(len(p.sizes)))
		row(name, func(size int) string { return formatNumber(value(size)) }, formatNumber(geometricMean))
	}

	row("", bench.FormatSize, "Geometric mean")
	row("---", func(int) string { return "---:" }, "---:")
	for _, t := range all {
		numbers(t.name+" (µs)", t.medianMicros)
	}
	ours := all[0]
	for _, peer := range all[1:] {
		numbers(peer.name+" ÷ "+ours.name, func(size int) float64 { return peer.medianMicros(size) / ours.medianMicros(size) })
	}
	row(ours.name+" allocations per call", func(size int) string { return strconv.Itoa(ours.mostAllocs(size)) }, "")
	return b.String()
}

func (t timings) medianMicros(size int) float64 {
	var times []float64
	for _, s := range t.bySize[size] {
		times = append(times, s.Micros)
	}
	slices.Sort(times)
	return (times[(len(times)-1)/2] + times[len(times)/2]) / 2
}

func (t timings) mostAllocs(size int) (most int) {
	for _, s := range t.bySize[size] {
		most = max(most, s.Allocs)
	}
	return most
}

func formatNumber(x float64) string {
	switch {
	case x < 10:
		return fmt.Sprintf("%.2f", x)
	case x < 100:
		return fmt.Sprintf("%.1f", x)
	default:
		return fmt.Sprintf("%.0f", x)
	}
}
