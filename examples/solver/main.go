// Solver solves Poisson's equation on the unit square by conjugate gradients, on plain slices.
// Each rank owns a strip of the grid: it swaps edge rows with its neighbours, and all-reduces
// its part of each dot product.
//
//	go run ./examples/solver -n 4 -grid 256
package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

// tolerance is the share of the first residual at which the solver stops.
const tolerance = 1e-10

// exact is zero on the border, and source is minus its Laplacian. The five-point stencil makes no
// error on it, so whatever error is left is the solver's.
func exact(x, y float64) float64  { return x * (1 - x) * y * (1 - y) }
func source(x, y float64) float64 { return 2 * (x*(1-x) + y*(1-y)) }

func main() {
	ranks := flag.Int("n", 2, "ranks to start")
	grid := flag.Int("grid", 64, "points along each side of the square")
	flag.Parse()

	launch.Main(*ranks, func(ctx context.Context, g *c10d.Group) error {
		s, err := newStrip(g, *grid)
		if err != nil {
			return err
		}
		u, iterations, err := solve(ctx, s, s.sample(source))
		if err != nil {
			return err
		}

		worst := []float64{0}
		for i, want := range s.sample(exact) {
			worst[0] = max(worst[0], math.Abs(u[i]-want))
		}
		if err := g.Reduce(ctx, tensor.Of(worst), c10d.Max, 0); err != nil {
			return err
		}
		if g.Rank() == 0 {
			fmt.Printf("%d iterations on %d rank(s), largest error %.1e\n", iterations, g.Size(), worst[0])
		}
		return nil
	})
}

// solve returns this rank's strip of the u for which minus the Laplacian is f.
func solve(ctx context.Context, s *strip, f []float64) (u []float64, iterations int, err error) {
	u = make([]float64, len(f))
	residual, direction, response := slices.Clone(f), slices.Clone(f), make([]float64, len(f))
	squared, err := s.dot(ctx, residual, residual)
	if err != nil {
		return nil, 0, err
	}
	// An all-reduce gives every rank the same bits, so all leave this loop together.
	for goal := squared * tolerance * tolerance; squared > goal; iterations++ {
		if err := s.minusLaplacian(ctx, response, direction); err != nil {
			return nil, 0, err
		}
		curvature, err := s.dot(ctx, direction, response)
		if err != nil {
			return nil, 0, err
		}
		step, previous := squared/curvature, squared
		for i := range u {
			u[i] += step * direction[i]
			residual[i] -= step * response[i]
		}
		if squared, err = s.dot(ctx, residual, residual); err != nil {
			return nil, 0, err
		}
		for i := range direction {
			direction[i] = residual[i] + squared/previous*direction[i]
		}
	}
	return u, iterations, nil
}
