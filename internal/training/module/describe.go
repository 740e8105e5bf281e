package module

import (
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Describe returns a line for each thing that the ranks must agree on. The end of a list has a line
// too, so that a shorter list differs at the point where it stops.
func (m Module) Describe() []string {
	values, groups := m.Values(), m.Groups()
	sameValue, sameGrad := tensorutil.Originals(values), tensorutil.Originals(m.Grads())
	// Ranks use different devices, but must spread their tensors alike, or their buckets differ.
	firstOn := map[tensor.Device]int{}

	entry := func(i int) string {
		if !tensorutil.IsSet(values[i]) {
			return m.Label(i) + ", ignored"
		}
		p := m.placement(i)
		line := fmt.Sprintf("%s %v%s%s", m.Label(i), values[i].DType(), DescribeShape(p, values[i].Shape()), DescribeGroup(groups, p))
		if _, seen := firstOn[values[i].Device()]; !seen {
			firstOn[values[i].Device()] = i
		}
		if first := firstOn[values[i].Device()]; first != slices.IndexFunc(values, tensorutil.IsSet) {
			line += ", on the device first used by " + m.Label(first)
		}
		if sameValue[i] != i {
			line += ", tied to " + m.Label(sameValue[i])
		}
		return line
	}

	var lines []string
	for i, p := range m.Params {
		line := entry(i)
		if tensorutil.IsSet(p.Value) && !tensorutil.IsSet(p.Grad) {
			line += ", frozen"
		} else if sameGrad[i] != i {
			line += ", sharing the gradient of " + m.Label(sameGrad[i])
		}
		lines = append(lines, line)
	}
	lines = append(lines, "no more parameters")
	for i := len(m.Params); i < len(values); i++ {
		lines = append(lines, entry(i))
	}
	return append(lines, "no more buffers")
}
