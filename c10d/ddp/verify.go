package ddp

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// A finding is one rank's reason why New must fail. The zero finding is none.
type finding struct {
	Problem  string
	Position int // of the first line that differs from rank 0's description, or localError
}

// localError sorts a rank's own bad arguments before the differences that they cause.
const localError = -1

// agree returns the same error on every rank if any has a local error or describes itself unlike rank 0.
// Only rank 0's description travels, so the cost does not grow with ranks times parameters.
func agree(ctx context.Context, g *c10d.Group, mine []string, localErr error) error {
	reference, err := c10d.BroadcastValue(ctx, g, mine, 0)
	if err != nil {
		return fmt.Errorf("ddp: %w", err)
	}
	own := firstDifference(reference, mine, g.Rank())
	if localErr != nil {
		own = finding{fmt.Sprintf("rank %d: %v", g.Rank(), localErr), localError}
	}
	findings, err := c10d.AllGatherValues(ctx, g, own)
	if err != nil {
		return fmt.Errorf("ddp: %w", err)
	}

	findings = slices.DeleteFunc(findings, func(f finding) bool { return f.Problem == "" })
	if len(findings) == 0 {
		return nil
	}
	first := slices.MinFunc(findings, func(a, b finding) int { return cmp.Compare(a.Position, b.Position) })
	if first.Position == localError {
		return fmt.Errorf("ddp: %w: %s", c10d.ErrInvalid, first.Problem)
	}
	return fmt.Errorf("ddp: %w: %s", c10d.ErrMismatch, first.Problem)
}

// describe returns a line for each thing that the ranks must agree on. The end of a list has a line
// too, so that a shorter list differs at the point where it stops.
func describe(m Module, cfg Config) []string {
	values := m.values()
	sameValue, sameGrad := originals(values), originals(m.grads())
	// Ranks use different devices, but must spread their tensors alike, or their buckets differ.
	firstOn := map[tensor.Device]int{}

	entry := func(i int) string {
		if !isSet(values[i]) {
			return m.label(i) + ", ignored"
		}
		line := fmt.Sprintf("%s %v%v", m.label(i), values[i].DType(), values[i].Shape())
		if _, seen := firstOn[values[i].Device()]; !seen {
			firstOn[values[i].Device()] = i
		}
		if first := firstOn[values[i].Device()]; first != slices.IndexFunc(values, isSet) {
			line += ", on the device first used by " + m.label(first)
		}
		if sameValue[i] != i {
			line += ", tied to " + m.label(sameValue[i])
		}
		return line
	}

	var lines []string
	for i, p := range m.Params {
		line := entry(i)
		if isSet(p.Value) && !isSet(p.Grad) {
			line += ", frozen"
		} else if sameGrad[i] != i {
			line += ", sharing the gradient of " + m.label(sameGrad[i])
		}
		lines = append(lines, line)
	}
	lines = append(lines, "no more parameters")
	for i := len(m.Params); i < len(values); i++ {
		lines = append(lines, entry(i))
	}
	return append(append(lines, "no more buffers"), cfg.describe()...)
}

func firstDifference(reference, mine []string, rank int) finding {
	for i := range min(len(reference), len(mine)) {
		if reference[i] != mine[i] {
			return finding{fmt.Sprintf("rank 0 has %s, where rank %d has %s", reference[i], rank, mine[i]), i}
		}
	}
	return finding{}
}
