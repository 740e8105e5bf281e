package main

import (
	"math"
	"slices"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

// A target bounds a figure, which is NaN if it was not measured.
type target struct {
	what   string
	figure func(table) float64
	bound  float64
	atMost bool
	ratio  *ratio // from which the figure comes, if any
}

// A finding is a line of the summary: a figure, which is NaN if it was not measured, beside its bound.
type finding struct {
	title, what   string
	figure, bound float64
	atMost        bool
}

func (t table) findings() (all []finding) {
	for _, g := range t.targets {
		all = append(all, finding{t.title, g.what, g.figure(t), g.bound, g.atMost})
	}
	return all
}

func (f finding) verdict() string {
	switch {
	case math.IsNaN(f.figure):
		return "not measured"
	case f.atMost && f.figure <= f.bound, !f.atMost && f.figure >= f.bound:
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

func (r ratio) target(which string, fold func([]float64) float64, bound float64, atMost bool) target {
	what := r.String() + ", " + which
	if r.from > 0 {
		what += " from " + bench.FormatSize(r.from)
	}
	return target{what: what, bound: bound, atMost: atMost, ratio: &r, figure: func(t table) float64 {
		var values []float64
		for _, size := range t.sizes {
			if size >= r.from {
				values = append(values, r.at(t, size))
			}
		}
		if len(values) == 0 {
			return math.NaN()
		}
		return fold(values)
	}}
}

func (r ratio) meanAtLeast(bound float64) target {
	return r.target("geometric mean", geometricMean, bound, false)
}

func (r ratio) eachAtLeast(bound float64) target {
	return r.target("lowest", slices.Min, bound, false)
}

func (r ratio) eachAtMost(bound float64) target {
	return r.target("highest", slices.Max, bound, true)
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
