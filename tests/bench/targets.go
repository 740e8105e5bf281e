package main

import (
	"math"
	"slices"

	"github.com/goc10d/goc10d/internal/bench"
)

// A target bounds a figure, which is NaN if it was not measured.
type target struct {
	what   string
	figure func(table) float64
	bound  float64
	atMost bool
	ratio  *ratio // from which the figure comes, if any
}

func (g target) verdict(figure float64) string {
	switch {
	case math.IsNaN(figure):
		return "not measured"
	case g.atMost && figure <= g.bound, !g.atMost && figure >= g.bound:
		return "met"
	}
	return "**missed**"
}

// A ratio divides the time of the fastest of some contenders by another's, from a size up.
type ratio struct {
	fastestOf []contender
	over      contender
	from      int
}

func (r ratio) String() string {
	if len(r.fastestOf) > 1 {
		return "fastest peer ÷ " + r.over.name
	}
	return r.fastestOf[0].name + " ÷ " + r.over.name
}

func (r ratio) at(t table, size int) float64 {
	if size < r.from {
		return math.NaN()
	}
	return t.fastest(r.fastestOf, size) / t.micros(r.over, size)
}

func (r ratio) target(which string, counts func(size int) bool, fold func([]float64) float64, bound float64, atMost bool) target {
	what := r.String() + ", " + which
	if r.from > 0 {
		what += " from " + bench.FormatSize(r.from)
	}
	return target{what: what, bound: bound, atMost: atMost, ratio: &r, figure: func(t table) float64 {
		var values []float64
		for _, size := range t.sizes {
			if size >= r.from && counts(size) {
				values = append(values, r.at(t, size))
			}
		}
		if len(values) == 0 {
			return math.NaN()
		}
		return fold(values)
	}}
}

func anySize(int) bool { return true }

func (r ratio) meanAtLeast(bound float64) target {
	return r.target("geometric mean", anySize, geometricMean, bound, false)
}

func (r ratio) oddMeanAtLeast(bound float64) target {
	return r.target("geometric mean at odd sizes", func(size int) bool { return !isPowerOfTwo(size) }, geometricMean, bound, false)
}

func (r ratio) eachAtLeast(bound float64) target {
	return r.target("lowest", anySize, slices.Min, bound, false)
}

func (r ratio) eachBelowAtLeast(limit int, bound float64) target {
	return r.target("lowest below "+bench.FormatSize(limit), func(size int) bool { return size < limit }, slices.Min, bound, false)
}

func (r ratio) eachAtMost(bound float64) target {
	return r.target("highest", anySize, slices.Max, bound, true)
}

// most bounds a field of a contender's samples, at every size and in every round.
func most(what string, c contender, field func(sample) float64, bound float64) target {
	return target{what: what, bound: bound, atMost: true, figure: func(t table) (worst float64) {
		for _, size := range t.sizes {
			for _, s := range t.entries[c.name].samples[size] {
				worst = max(worst, field(s))
			}
		}
		return worst
	}}
}

func geometricMean(values []float64) float64 {
	var logSum float64
	for _, value := range values {
		logSum += math.Log(value)
	}
	return math.Exp(logSum / float64(len(values)))
}
