package gomlxddp

// Shapes alone do not say which axis has the rows, since another can be as long. So this file follows that axis through the graph.

import (
	"regexp"

	"github.com/gomlx/gomlx/core/graph"
)

// A layout says what has become of the axis of rows in a node.
type layout int

const (
	unknownLayout layout = iota
	rowsFirst            // it is axis 0, as in the batch
	rowsSummed           // it has been summed away in all that the node takes from the batch
)

// sumsFirstAxis matches the description of a ReduceSum, which is the only place where GoMLX shows its axes.
var sumsFirstAxis = regexp.MustCompile(`axes=\[(\d+ )*0[ \]]`)

func (r *reader) layoutOf(n *graph.Node) layout {
	l, known := r.layouts[n]
	if !known {
		l = r.findLayout(n)
		r.layouts[n] = l
	}
	return l
}

func (r *reader) findLayout(n *graph.Node) layout {
	if r.rows < 2 || n.NumOutputs() != 1 || !r.has(n, fromRows) {
		return unknownLayout
	}
	common, isFirst := rowsFirst, true
	for _, input := range n.Inputs() {
		if r.has(input, fromRows) {
			if l := r.layoutOf(input); isFirst {
				common, isFirst = l, false
			} else if l != common {
				return unknownLayout
			}
		}
	}
	switch {
	case common != rowsFirst:
		return common
	case n.Type() == graph.NodeTypeReduceSum && (n.IsScalar() || sumsFirstAxis.MatchString(n.String())):
		return rowsSummed
	case n.Type() == graph.NodeTypeTranspose || n.IsScalar() || n.Shape().Dim(0) != r.rows:
		return unknownLayout
	}
	return rowsFirst
}
