package main

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// A strip is one rank's rows of the grid. A field on it is a slice of those rows, end to end.
type strip struct {
	g                 *c10d.Group
	side, first, rows int
	spacing           float64
	above, below      []float64 // the halo: the neighbours' nearest rows, or zeros at the border
}

func newStrip(g *c10d.Group, side int) (*strip, error) {
	if side < g.Size() {
		return nil, fmt.Errorf("-grid is %d, but each of the %d ranks needs a row", side, g.Size())
	}
	first, end := side*g.Rank()/g.Size(), side*(g.Rank()+1)/g.Size()
	return &strip{
		g: g, side: side, first: first, rows: end - first, spacing: 1 / float64(side+1),
		above: make([]float64, side), below: make([]float64, side),
	}, nil
}

func (s *strip) sample(f func(x, y float64) float64) []float64 {
	field := make([]float64, s.rows*s.side)
	for i := range field {
		field[i] = f(float64(i%s.side+1)*s.spacing, float64(s.first+i/s.side+1)*s.spacing)
	}
	return field
}

// row returns a row of the field, or the halo for the two just outside it.
func (s *strip) row(field []float64, i int) []float64 {
	switch i {
	case -1:
		return s.above
	case s.rows:
		return s.below
	}
	return field[i*s.side:][:s.side]
}

// exchangeHalo starts all transfers before it waits for any: a blocking Send may wait for its
// receive, so two neighbours that both sent first could wait for each other.
func (s *strip) exchangeHalo(ctx context.Context, field []float64) error {
	var works []*c10d.Work
	swap := func(peer int, edge, halo []float64) {
		if peer >= 0 && peer < s.g.Size() {
			works = append(works,
				s.g.SendAsync(ctx, tensor.Of(edge), peer, 0),
				s.g.RecvAsync(ctx, tensor.Of(halo), peer, 0))
		}
	}
	swap(s.g.Rank()-1, s.row(field, 0), s.above)
	swap(s.g.Rank()+1, s.row(field, s.rows-1), s.below)
	return c10d.WaitAll(works...)
}

// minusLaplacian applies the five-point stencil to src.
func (s *strip) minusLaplacian(ctx context.Context, dst, src []float64) error {
	if err := s.exchangeHalo(ctx, src); err != nil {
		return err
	}
	for i := range s.rows {
		up, here, down, out := s.row(src, i-1), s.row(src, i), s.row(src, i+1), s.row(dst, i)
		for j := range here {
			around := up[j] + down[j]
			if j > 0 {
				around += here[j-1]
			}
			if j < s.side-1 {
				around += here[j+1]
			}
			out[j] = (4*here[j] - around) / (s.spacing * s.spacing)
		}
	}
	return nil
}

// dot returns the dot product of two fields over the whole grid.
func (s *strip) dot(ctx context.Context, a, b []float64) (float64, error) {
	sum := []float64{0}
	for i := range a {
		sum[0] += a[i] * b[i]
	}
	err := s.g.AllReduce(ctx, tensor.Of(sum), c10d.Sum)
	return sum[0], err
}
