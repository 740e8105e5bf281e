package main

import (
	"fmt"
	"log"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/internal/programs/bench"
)

const (
	sweepName  = "sweep"
	sweptSizes = 200
	mostSwept  = 24e6
	// steepest is the greatest ratio between the times of neighbouring sizes that passes unreported.
	steepest = 1.5
	// retimings outlasts the drift of the machine, which makes steps of its own.
	retimings = 7
)

// A step is a jump in time between two neighbouring sizes.
type step struct {
	from, to int
	ratio    float64
}

// timer returns the microseconds that each of the sizes takes.
type timer func(sizes []int) ([]float64, error)

// findSteps times all sizes, and then times the two sides of each step in turns to confirm it.
func findSteps(sizes []int, measure timer) (steps []step, _ error) {
	times, err := measure(sizes)
	if err != nil {
		return nil, err
	}
	var suspects []int
	for i := 1; i < len(sizes); i++ {
		if isSteep(times[i] / times[i-1]) {
			suspects = append(suspects, slices.Repeat(sizes[i-1:i+1], retimings)...)
		}
	}
	if len(suspects) == 0 {
		return nil, nil
	}
	if times, err = measure(suspects); err != nil {
		return nil, err
	}
	for first := 0; first < len(suspects); first += 2 * retimings {
		var ratios []float64
		for i := first; i < first+2*retimings; i += 2 {
			ratios = append(ratios, times[i+1]/times[i])
		}
		if r := median(ratios); isSteep(r) {
			steps = append(steps, step{suspects[first], suspects[first+1], r})
		}
	}
	return steps, nil
}

func isSteep(ratio float64) bool { return max(ratio, 1/ratio) > steepest }

// sweep returns a Markdown table of the steps in our own time, for each call.
func sweep(seed uint64, wrapper []string) (string, error) {
	if _, err := (outputs{}).of(onSlices.build); err != nil {
		return "", err
	}
	var b strings.Builder
	fmt.Fprintf(&b, "### Steps of more than %g× between neighbouring sizes\n\n| Call | Sizes | Steps |\n| --- | ---: | --- |\n", steepest)
	random := rand.New(rand.NewPCG(seed, 1))
	for _, c := range sizedCalls {
		log.Print("sweeping ", c.name())
		sizes := drawSizes(random, leastDrawn, mostSwept, sweptSizes, 2*float32Bytes)
		steps, err := findSteps(sizes, func(sizes []int) (times []float64, _ error) {
			text, err := outputs{}.of(slices.Concat(wrapper, onSlices.command(task{op: c.op, ranks: 2}, sizes)))
			if err != nil {
				return nil, err
			}
			samples, err := onSlices.parse(text, sizes)
			for _, s := range samples {
				times = append(times, s.Micros)
			}
			return times, err
		})
		if err != nil {
			return "", fmt.Errorf("sweep %s: %w", c.op, err)
		}
		found := []string{"none"}
		for i, s := range steps {
			found = append(found[:i], fmt.Sprintf("**%.2f×** from %s to %s", s.ratio, bench.FormatSize(s.from), bench.FormatSize(s.to)))
		}
		fmt.Fprintf(&b, "| %s | %d | %s |\n", c.title, len(sizes), strings.Join(found, "; "))
	}
	return b.String(), nil
}
