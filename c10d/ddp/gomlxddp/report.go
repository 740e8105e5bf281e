package gomlxddp

import (
	"math"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/autodiff"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train/metric"
)

// A reporter wraps a training metric, of which the first is the loss. Metrics are the only hook that GoMLX
// calls in every graph of a step, also in those that only accumulate.
//
// Unless the metric is a plain mean over this step's rows, the graph gives a report in its place. The loop's
// first hook turns the ranks' reports back into a scalar.
type reporter struct {
	metric.Interface
	ddp    *DDP
	isLoss bool
	dtype  dtypes.DType // of the metric, if that is a scalar float
	last   float64      // the metric after the last step
}

// A report is one rank's account of a metric in one step.
type report []float64

const (
	valueAt  = iota // the metric, as GoMLX has it on this rank
	lastAt          // the reporter's last value
	batchAt         // the metric for this step's rows alone
	rateAt          // the part of the way that a running metric moves towards that
	flawAt          // a flaw, or 0
	byRowsAt        // 1 if any term is a mean over the rows
	countsAt        // the denominators of the other terms, up to the end

	reportLength = countsAt + maxCounts
)

// wrapMetrics puts a reporter around each training metric that has none.
func (r *run) wrapMetrics() {
	metrics := r.trainer.TrainMetrics()
	for i, m := range metrics {
		if _, isWrapped := m.(*reporter); !isWrapped {
			metrics[i] = &reporter{Interface: m, ddp: r.ddp, isLoss: i == 0}
		}
	}
}

// UpdateGraph implements [metric.Interface].
func (m *reporter) UpdateGraph(scope *model.Scope, labels, predictions []*graph.Node) *graph.Node {
	value, r := m.Interface.UpdateGraph(scope, labels, predictions), m.ddp.run
	if !value.IsScalar() || !value.DType().IsFloat() {
		return value
	}
	m.dtype = value.DType()
	if r.current == nil || r.group.Size() == 1 || m.ddp.cfg.LossPerRank {
		return value
	}
	g := value.Graph()
	reader := newReader(r.store, g, r.current)
	batch := reader.batchValue(value)
	if batch == nil {
		return value
	}
	t := reader.termsOf(batch)
	if t.flaw == 0 && len(t.counts) == 0 && batch == value {
		return value
	}
	r.weights.vary = r.weights.vary || m.isLoss

	dtype := dtypes.Float32
	if m.dtype == dtypes.Float64 {
		dtype = m.dtype
	}
	fields := append(slices.Repeat([]*graph.Node{graph.ScalarZero(g, dtype)}, countsAt), t.counts...)
	fields[valueAt], fields[batchAt], fields[rateAt] = value, batch, autodiff.Gradient(value, batch)[0]
	fields[flawAt] = graph.Scalar(g, dtype, int(t.flaw))
	for _, isLow := range t.isLow {
		fields[flawAt] = graph.Where(isLow, graph.Scalar(g, dtype, int(belowFloor)), fields[flawAt])
	}
	if t.byRows {
		fields[byRowsAt] = graph.ScalarOne(g, dtype)
	}
	for i, field := range fields {
		fields[i] = graph.ConvertDType(field, dtype)
	}
	return graph.Stack(fields, 0)
}

// read returns the report of this rank, given the values that the graph gave for the metric.
func (m *reporter) read(values []float64) report {
	rep := make(report, reportLength)
	copy(rep, values)
	rep[lastAt] = m.last
	if len(values) == 1 {
		rep[batchAt], rep[rateAt], rep[byRowsAt] = values[0], 1, 1
	}
	return rep
}

// combine returns the metric of the whole batch, if the ranks' values have the given weights.
func (m *reporter) combine(reports []report, weights, rowWeights []float64) *tensors.Tensor {
	batch := weightedSum(weights, func(rank int) float64 { return reports[rank][batchAt] })
	// GoMLX's running value has only seen the rank's own rows, and stays NaN once they had nothing to count.
	m.last = weightedSum(rowWeights, func(rank int) float64 {
		if rate := reports[rank][rateAt]; math.Abs(1-rate) > 1e-6 {
			return (1-rate)*reports[rank][lastAt] + rate*batch
		}
		return batch
	})
	return m.scalar()
}

// average returns the mean of the ranks' own values of a metric that has a flaw.
func (m *reporter) average(reports []report, rowWeights []float64) *tensors.Tensor {
	m.last = weightedSum(rowWeights, func(rank int) float64 { return reports[rank][valueAt] })
	return m.scalar()
}

func (m *reporter) scalar() *tensors.Tensor {
	return tensors.MustFromAnyValue(shapes.CastAsDType(m.last, m.dtype))
}

// weightedSum leaves out the ranks without weight, whose values may be 0 divided by 0.
func weightedSum(weights []float64, value func(rank int) float64) (sum float64) {
	for rank, weight := range weights {
		if weight != 0 {
			sum += weight * value(rank)
		}
	}
	return sum
}

// weigh returns the weight of each rank's value in the batch's. One gradient has one weight, so all terms must
// agree on it. The weights add up to 1, which keeps the terms that all ranks share as they are.
//
// A rank's portion is the part of its counts that is its own: less than 1 if others have the same row.
func weigh(reports []report, rowWeights, portions []float64) (weights []float64, _ flaw) {
	for _, rep := range reports {
		if rep[flawAt] != 0 {
			return nil, flaw(rep[flawAt])
		}
		if rep[byRowsAt] != 0 {
			weights = rowWeights
		}
	}
	for at := countsAt; at < reportLength; at++ {
		total := weightedSum(portions, func(rank int) float64 { return reports[rank][at] })
		if total == 0 {
			continue
		}
		term := make([]float64, len(reports))
		for rank, rep := range reports {
			term[rank] = portions[rank] * rep[at] / total
		}
		if weights == nil {
			weights = term
		} else if !slices.EqualFunc(weights, term, func(a, b float64) bool { return math.Abs(a-b) <= 1e-6 }) {
			return nil, unequalCounts
		}
	}
	if weights == nil {
		return rowWeights, 0
	}
	return weights, 0
}
