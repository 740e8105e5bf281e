package gomlxddp

// A rank computes a mean over its own rows, and the whole batch's mean weighs that by the rank's denominator.
// GoMLX's trainer does not say what a loss divides by, so this file reads it from the graph.

import (
	"math"
	"slices"
	"strings"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train/metric"
)

const (
	// maxCounts limits the counts of one scalar, so that all ranks gather as many numbers.
	maxCounts = 32
	// epsilon is the largest constant that is taken to be in a denominator only to keep it from zero.
	epsilon = 1e-4
)

// A flaw is why no weights turn the ranks' values of a scalar into its value for the whole batch.
type flaw int

const (
	notMean flaw = iota + 1
	notCount
	normalized
	belowFloor
	tooManyCounts
	unequalCounts
)

func (f flaw) String() string {
	return [...]string{
		notMean:       "has a term that is not a mean over the rows, such as a sum, a sum over a fixed number, or a function of a mean",
		notCount:      "divides by something other than a count or a sum of fixed weights",
		normalized:    "divides each row by a number that comes from all rows",
		belowFloor:    "divides by the larger of a sum of weights and a constant, and a rank's sum is the smaller",
		tooManyCounts: "adds too many means that each divide by a count",
		unequalCounts: "adds means over different things, such as rows and tokens, or tokens under two masks",
	}[f]
}

// sources is a set of the things from which a node is computed.
type sources uint8

const (
	fromRows    sources = 1 << iota // the batch, without its scalars
	fromShape                       // the length of a dynamic axis
	fromRandom                      // random numbers
	fromWeights                     // trainable variables, by a path that has a gradient
	fromMetric                      // the running state of a metric
	fromTotal                       // rows that were divided by a scalar from the rows

	perRank = fromRows | fromShape | fromRandom
)

// A reader finds the means in one graph of a training step.
type reader struct {
	rows    int // zero if no tensor of the batch has an axis of rows
	inputs  int // the number of the graph's first parameters that are the batch
	sources map[*graph.Node]sources
	layouts map[*graph.Node]layout
}

func newReader(store *model.Store, g *graph.Graph, batch *share) *reader {
	r := &reader{inputs: len(batch.shapes), sources: map[*graph.Node]sources{}, layouts: map[*graph.Node]layout{}}
	if slices.ContainsFunc(batch.shapes, func(s shapes.Shape) bool { return !s.IsScalar() && s.Dim(0) == batch.rows }) {
		r.rows = batch.rows
	}
	for v := range store.IterVariables() {
		if v.Trainable && v.InUseByGraph(g) && !v.ChangedInGraph(g) {
			r.sources[v.NodeValue(g)] = fromWeights
		}
	}
	return r
}

func (r *reader) has(n *graph.Node, some sources) bool { return r.sourcesOf(n)&some != 0 }

func (r *reader) sourcesOf(n *graph.Node) sources {
	s, known := r.sources[n]
	if known {
		return s
	}
	in := n.Inputs()
	for _, input := range in {
		s |= r.sourcesOf(input)
	}
	switch n.Type() {
	case graph.NodeTypeParameter:
		switch name := n.GetParameterName(); {
		case int(n.GetParameterHandle()) < r.inputs && !n.IsScalar():
			s = fromRows
		case strings.Contains(name, randomPrefix):
			s = fromRandom
		case strings.Contains(name, "/"+metric.Scope+"/"):
			s = fromMetric
		}
	case graph.NodeTypeDynamicDimensionSize:
		s = fromShape
	case graph.NodeTypeDiv:
		if by := bare(in[1]); !n.IsScalar() && by.IsScalar() && r.has(by, fromRows) && r.rows != 1 {
			s |= fromTotal
		}
	}
	if n.StopGradient() || n.NumOutputs() == 1 && (n.DType().IsInt() || n.DType() == dtypes.Bool) {
		s &^= fromWeights
	}
	r.sources[n] = s
	return s
}

// varying returns the one input of n that differs between ranks, and another. It returns nil unless there is just one.
func (r *reader) varying(inputs []*graph.Node) (varying, fixed *graph.Node) {
	switch a, b := r.has(inputs[0], perRank), r.has(inputs[1], perRank); {
	case a && !b:
		return inputs[0], inputs[1]
	case b && !a:
		return inputs[1], inputs[0]
	}
	return nil, nil
}

// scaled returns x and the factor or divisor if n is x times or over something that all ranks share.
func (r *reader) scaled(n *graph.Node) (x, by *graph.Node) {
	if n.Type() == graph.NodeTypeMul || n.Type() == graph.NodeTypeDiv && !r.has(n.Inputs()[1], perRank) {
		return r.varying(n.Inputs())
	}
	return nil, nil
}

// batchValue returns what a running metric, such as a moving average, takes from this step's batch.
func (r *reader) batchValue(n *graph.Node) *graph.Node {
	for n != nil && r.has(n, fromMetric) {
		if n.Type() == graph.NodeTypeAdd {
			n, _ = r.varying(n.Inputs())
		} else {
			n, _ = r.scaled(n)
		}
	}
	return n
}

// terms describes a scalar as a sum of means, and of terms that all ranks share, such as a regulariser.
type terms struct {
	*reader
	byRows bool          // whether any mean is over the rows
	counts []*graph.Node // the denominators of the others
	isLow  []*graph.Node // whether a count is above zero and below its floor
	flaw   flaw
	seen   map[visit]bool
}

// A divisor is what a sum is divided by on its way to the scalar.
type divisor int

const (
	byNothing divisor = iota
	byRows
	byCount
)

type visit struct {
	node    *graph.Node
	divisor divisor
}

func (r *reader) termsOf(scalar *graph.Node) *terms {
	t := &terms{reader: r, seen: map[visit]bool{}}
	t.add(scalar, byNothing)
	if len(t.counts) > maxCounts {
		t.counts, t.flaw = nil, tooManyCounts
	}
	return t
}

// add follows linear operations down from n, until it meets the values that they sum.
func (t *terms) add(n *graph.Node, d divisor) {
	if n = bare(n); !t.has(n, perRank) || t.seen[visit{n, d}] {
		return
	}
	t.seen[visit{n, d}] = true
	in := n.Inputs()
	x, by := t.scaled(n)
	switch kind := n.Type(); {
	case kind == graph.NodeTypeAdd, kind == graph.NodeTypeSub, kind == graph.NodeTypeNeg,
		kind == graph.NodeTypeReduceSum, kind == graph.NodeTypeConcatenate:
		for _, input := range in {
			t.add(input, d)
		}
	case x != nil:
		if d == byNothing && t.dividesByRows(n, x, by) {
			d = byRows
		}
		t.add(x, d)
	case kind == graph.NodeTypeMul && slices.ContainsFunc(in, t.isRandomScalar):
		for _, input := range in {
			if !t.isRandomScalar(input) {
				t.add(input, d)
			}
		}
	case kind == graph.NodeTypeDiv && n.IsScalar() && d != byCount:
		if count := t.countOf(in[1]); count == nil || t.has(count, fromWeights) {
			t.flaw = notCount
		} else {
			t.counts = append(t.counts, count)
			t.add(in[0], byCount)
		}
	case n.IsScalar() && unguarded(n) != nil && bare(unguarded(n)).Type() == graph.NodeTypeDiv:
		t.add(unguarded(n), d)
	case t.has(n, fromTotal):
		t.flaw = normalized
	case t.layoutOf(n) == rowsSummed:
		t.flaw = notMean
	case d == byCount && !n.IsScalar():
	case d == byRows && (n.Shape().IsDynamic() || n.Shape().Size()%t.rows == 0), !t.has(n, fromRows):
		t.byRows = true
	default:
		t.flaw = notMean
	}
}

// isRandomScalar reports whether n is a random factor for the whole batch, as in mixup, which each rank draws for itself.
func (t *terms) isRandomScalar(n *graph.Node) bool {
	return bare(n).IsScalar() && t.sourcesOf(n)&(perRank|fromWeights) == fromRandom
}

// dividesByRows reports whether n, which is x scaled by a constant, divides by this rank's rows, or by the
// elements that x has summed of them. Any other constant might be the same for the whole batch.
func (t *terms) dividesByRows(n, x, by *graph.Node) bool {
	if t.rows == 0 {
		return false
	}
	value, ok := constant(by)
	if !ok {
		return n.Type() == graph.NodeTypeDiv && t.countsFixedMask(x, by)
	}
	if n.Type() == graph.NodeTypeMul {
		value = 1 / value
	}
	tolerance := 1e-6
	if by.DType().Size() == 2 {
		tolerance = 1e-2
	}
	is := func(count int) bool {
		return count%t.rows == 0 && math.Abs(math.Abs(value)/float64(count)-1) <= tolerance
	}
	if is(t.rows) {
		// The mean within each row has the same factor if a row has as many elements as there are rows.
		sum := bare(x)
		return sum.Type() != graph.NodeTypeReduceSum || t.layoutOf(sum) != rowsFirst || sum.Shape().IsDynamic() ||
			sum.Inputs()[0].Shape().Size() != t.rows*sum.Shape().Size()
	}
	if n.Shape().IsDynamic() || !n.IsScalar() && n.Shape().Dim(0) == t.rows && t.rows > 1 {
		return false // What still has a value for each row is a mean over other axes.
	}
	for x = bare(x); x.Type() == graph.NodeTypeReduceSum; x = bare(x.Inputs()[0]) {
		if summed := x.Inputs()[0].Shape(); !summed.IsDynamic() && is(summed.Size()/max(1, n.Shape().Size())) {
			return true
		}
	}
	return false
}

// countsFixedMask reports whether count is the sum of a mask that is no part of the batch, and covers what sum adds up.
func (t *terms) countsFixedMask(sum, count *graph.Node) bool {
	if sum, count = bare(sum), bare(count); count.Type() == graph.NodeTypeMax {
		count = bare(count.Inputs()[0])
	}
	if sum.Type() != graph.NodeTypeReduceSum || count.Type() != graph.NodeTypeReduceSum || !count.IsScalar() || t.has(count, fromWeights) {
		return false
	}
	return sum.IsScalar() && sum.Inputs()[0].Shape().EqualDimensions(count.Inputs()[0].Shape())
}

// countOf returns the sum over the rows in a denominator, without constant factors and without what keeps
// it from zero. It returns nil if the ranks' denominators do not add up to the batch's.
func (t *terms) countOf(n *graph.Node) *graph.Node {
	n = bare(n)
	if x, _ := t.scaled(n); x != nil {
		return t.countOf(x)
	}
	if x := unguarded(n); x != nil {
		return t.countOf(x)
	}
	switch kind := n.Type(); {
	case kind == graph.NodeTypeReduceSum, t.sourcesOf(n) == fromShape:
		return n
	case kind == graph.NodeTypeAdd, kind == graph.NodeTypeMax:
		x, fixed := t.varying(n.Inputs())
		if x == nil {
			if kind == graph.NodeTypeAdd && t.countOf(n.Inputs()[0]) != nil && t.countOf(n.Inputs()[1]) != nil {
				return n
			}
			return nil
		}
		value, ok := constant(fixed)
		if !ok || kind == graph.NodeTypeAdd && math.Abs(value) > epsilon {
			return nil
		}
		if value > epsilon {
			t.isLow = append(t.isLow, graph.LogicalAnd(graph.IsPositive(x), graph.LessThan(x, fixed)))
		}
		return t.countOf(x)
	}
	return nil
}

// unguarded returns x if n chooses between x and a constant by comparing something with zero.
func unguarded(n *graph.Node) *graph.Node {
	if n.Type() != graph.NodeTypeWhere {
		return nil
	}
	in := n.Inputs()
	if !slices.ContainsFunc(in[0].Inputs(), func(n *graph.Node) bool { value, ok := constant(n); return ok && value == 0 }) {
		return nil
	}
	for i, branch := range in[1:] {
		if _, ok := constant(branch); ok {
			return in[2-i]
		}
	}
	return nil
}

// bare returns n without the operations that only change its type or shape.
func bare(n *graph.Node) *graph.Node {
	for slices.Contains([]graph.NodeType{
		graph.NodeTypeIdentity, graph.NodeTypeConvertDType, graph.NodeTypeReshape, graph.NodeTypeBroadcastInDim,
	}, n.Type()) {
		n = n.Inputs()[0]
	}
	return n
}

func constant(n *graph.Node) (value float64, ok bool) {
	t := bare(n).ConstantValue()
	if t == nil || !t.IsScalar() || !t.DType().IsFloat() && !t.DType().IsInt() {
		return 0, false
	}
	return shapes.ConvertTo[float64](t.Value()), true
}
