package gomlx

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers/regularizer"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// padded gives each row four tokens, of which a mask keeps row%5. So rows 0, 5 and 10 have none that counts.
func padded(batches fixture.Batches) train.Dataset {
	return edited{batches, func(step int, batch *train.Batch) {
		var labels [][][]int32
		var mask [][]bool
		for _, row := range batches[step] {
			labels = append(labels, [][]int32{{int32(row % 2)}, {1}, {0}, {int32(row / 2 % 2)}})
			mask = append(mask, []bool{row%5 > 0, row%5 > 1, row%5 > 2, row%5 > 3})
		}
		batch.Labels = []*tensors.Tensor{tensors.FromValue(labels), tensors.FromValue(mask)}
	}}
}

// tagger gives two logits for each of four tokens, and has a regulariser.
func tagger(scope *model.Scope, x *graph.Node) *graph.Node {
	w := scope.VariableWithValue("w", slices.Repeat([][]float32{{.1, -.2, .3, .4, -.5, .6, .7, -.8}}, 8))
	regularizer.L2(0.05)(x.Graph(), w)
	return graph.Reshape(graph.MatMul(x, w.NodeValue(x)), -1, 4, 2)
}

// tokenLoss makes a loss from one value for each token, and the mask as floats.
func tokenLoss(reduce func(x, mask *graph.Node) *graph.Node) loss.LossFn {
	return func(labels, logits []*graph.Node) *graph.Node {
		return reduce(graph.ReduceSum(graph.Square(graph.OnePlus(logits[0])), -1), graph.ConvertDType(labels[1], dtypes.Float32))
	}
}

func weightedMean(x, w *graph.Node) *graph.Node {
	return graph.Div(graph.ReduceAllSum(graph.Mul(x, w)), graph.ReduceAllSum(w))
}

// A tagging is a way to train the tagger.
type tagging struct {
	loss       loss.LossFn
	accumulate int
	batches    fixture.Batches
	cfg        gomlxddp.Config
}

// run returns the metrics of all steps. Without a group it is GoMLX alone.
func (c tagging) run(t *testing.T, r *rank) (metrics []float32, err error) {
	opt, ds := sgd(), padded(c.batches)
	if r.Group != nil {
		r.ddp = gomlxddp.Wrap(opt, c.cfg)
		opt, ds = optimizer.Interface(r.ddp), r.ddp.Shard(ds)
	}
	accuracy := []metric.Interface{metric.NewMovingAverageSparseCategoricalAccuracy("accuracy", "acc", 0.3)}
	trainer := train.NewTrainer(newBackend(t), r.store, tagger, c.loss, opt, accuracy, nil)
	if c.accumulate > 0 {
		require.NoError(t, trainer.AccumulateGradients(c.accumulate))
	}
	loop := train.NewLoop(trainer)
	if r.Group != nil {
		loop, err = r.ddp.NewLoop(r.ctx, r.Group, trainer)
		require.NoError(t, err)
	}
	loop.OnStep("metrics", 0, func(_ *train.Loop, values []*tensors.Tensor) error {
		for _, value := range values {
			metrics = append(metrics, tensors.ToScalar[float32](value))
		}
		return nil
	})
	_, err = loop.RunSteps(ds, len(c.batches))
	return metrics, err
}

func (c tagging) matchesOneTrainer(t *testing.T, ranks int) {
	alone := &rank{store: fixture.NewStore(1)}
	want, err := c.run(t, alone)
	require.NoError(t, err)
	onRanks(t, ranks, func(r *rank) {
		got, err := c.run(t, r)
		require.NoError(t, err)
		assertClose(t, fixture.StateOf(alone.store), r.equalState(t))
		assert.InDeltaSlice(t, want, got, 5*rounding)
	})
}

// sparse has ranks without a token, at the start of an accumulation and at its end, and ranks that share a row.
var sparse = fixture.Batches{{0, 1, 4}, {2, 3, 9}, {4, 1, 5}, {3, 1}, {10, 4}, {7, 8, 9, 1}}

// square gives each of two ranks as many rows as a row has tokens, so that shapes do not tell the axes apart.
var square = []int{1, 2, 3, 4, 6, 7, 8, 9}

func TestMaskedLossMatchesOneTrainer(t *testing.T) {
	for _, accumulate := range []int{0, 3} {
		t.Run(fmt.Sprint("accumulating ", accumulate), func(t *testing.T) {
			// In the last three steps only the regulariser has a gradient, and GoMLX's accuracy is NaN.
			batches := slices.Concat(sparse, slices.Repeat(fixture.Batches{{0, 5, 10}}, 3))
			tagging{loss: loss.SparseCategoricalCrossEntropyLogits, accumulate: accumulate, batches: batches}.matchesOneTrainer(t, 3)
		})
	}
}

func TestHandWrittenMeansMatchOneTrainer(t *testing.T) {
	sum := graph.ReduceAllSum
	for name, reduce := range map[string]func(x, mask *graph.Node) *graph.Node{
		"0 by 0 on a rank": weightedMean,
		"weights and an epsilon": func(x, mask *graph.Node) *graph.Node {
			w := graph.AddScalar(mask, 0.01)
			return graph.Div(sum(graph.Mul(x, w)), graph.AddScalar(sum(w), 1e-8))
		},
		"two terms under one mask": func(x, mask *graph.Node) *graph.Node {
			return graph.Sub(weightedMean(x, mask), graph.MulScalar(weightedMean(graph.Tanh(x), mask), 0.5))
		},
		"a ratio of means": func(x, mask *graph.Node) *graph.Node {
			return graph.Div(graph.ReduceAllMean(graph.Mul(x, mask)), graph.ReduceAllMean(mask))
		},
		"a mean of each row's mean": func(x, mask *graph.Node) *graph.Node {
			return graph.MaskedReduceMean(x, graph.IsPositive(mask), -1)
		},
		"a sum over the rank's rows": func(x, _ *graph.Node) *graph.Node { return graph.DivScalar(sum(x), x.Shape().Dim(0)) },
		"a choice in place of 0 by 0": func(x, mask *graph.Node) *graph.Node {
			count := sum(mask)
			return graph.Div(sum(graph.Mul(x, mask)), graph.Where(graph.IsZero(count), graph.OnesLike(count), count))
		},
		"a sum of means over the rows": func(x, _ *graph.Node) *graph.Node { return sum(graph.ReduceMean(x, 0)) },
		"a mask that is no input": func(x, _ *graph.Node) *graph.Node {
			return graph.MaskedReduceAllMean(x, graph.IsPositive(graph.Iota(x.Graph(), x.Shape(), 1)))
		},
		"means with random factors, as in mixup": func(x, _ *graph.Node) *graph.Node {
			random := model.GetStore(x.Graph()).RootScope().RandomUniform(x.Graph(), shapes.Make(x.DType()))
			share := graph.AddScalar(graph.MulScalar(random, 1e-9), 0.3)
			return graph.Add(graph.Mul(share, graph.ReduceAllMean(x)), graph.Mul(graph.OneMinus(share), graph.ReduceAllMean(graph.Tanh(x))))
		},
		"a mean over time that comes before the rows": func(x, _ *graph.Node) *graph.Node {
			return graph.Square(graph.ReduceMean(graph.Transpose(graph.Tanh(x), 0, 1), 0))
		},
	} {
		t.Run(name, func(t *testing.T) {
			tagging{loss: tokenLoss(reduce), batches: append(sparse[:3:3], square)}.matchesOneTrainer(t, 2)
		})
	}
}

func TestLossThatRanksCannotCombineIsRefused(t *testing.T) {
	sum, mean := graph.ReduceAllSum, graph.ReduceAllMean
	for _, c := range []struct {
		text   string
		reduce func(x, mask *graph.Node) *graph.Node
	}{
		{"such as a sum", func(x, _ *graph.Node) *graph.Node { return sum(x) }},
		{"a sum over a fixed number", func(x, _ *graph.Node) *graph.Node { return graph.DivScalar(sum(x), 64) }},
		{"a sum over a fixed number", func(x, _ *graph.Node) *graph.Node { return sum(graph.ReduceMean(x, -1)) }},
		{"a sum over a fixed number", func(x, mask *graph.Node) *graph.Node { return sum(graph.Mul(x, graph.DivScalar(mask, 4))) }},
		{"function of a mean", func(x, _ *graph.Node) *graph.Node { return graph.Sqrt(mean(x)) }},
		{"function of a mean", func(x, _ *graph.Node) *graph.Node { return graph.Square(graph.ReduceMean(x, 0)) }},
		{"rows and tokens", func(x, mask *graph.Node) *graph.Node { return graph.Add(mean(x), weightedMean(x, mask)) }},
		{"other than a count", func(x, mask *graph.Node) *graph.Node { return weightedMean(mask, x) }},
		{"comes from all rows", func(x, mask *graph.Node) *graph.Node { return graph.Mul(x, graph.Div(mask, mean(mask))) }},
		{"a rank's sum is the smaller", func(x, mask *graph.Node) *graph.Node {
			return graph.Div(sum(x), graph.MaxScalar(sum(mask), 50))
		}},
	} {
		t.Run(c.text, func(t *testing.T) {
			onRanks(t, 2, func(r *rank) {
				steps, err := tagging{loss: tokenLoss(c.reduce), batches: fixture.Batches{{1, 2, 3, 4, 6, 7, 8, 11}}}.run(t, r)
				assertFails(t, err, c10d.ErrInvalid, c.text)
				assert.Empty(t, steps)
			})
		})
	}
}

func TestLossPerRankIsTheMeanOfTheRanksLosses(t *testing.T) {
	root := tokenLoss(func(x, _ *graph.Node) *graph.Node { return graph.Sqrt(graph.ReduceAllMean(x)) })
	// Accumulation takes the same mean.
	alone := &rank{store: fixture.NewStore(1)}
	_, err := tagging{loss: root, accumulate: 2, batches: fixture.Batches{{1, 2}, {3, 4}}}.run(t, alone)
	require.NoError(t, err)
	onRanks(t, 2, func(r *rank) {
		_, err := tagging{loss: root, batches: fixture.Batches{{1, 2, 3, 4}}, cfg: gomlxddp.Config{LossPerRank: true}}.run(t, r)
		require.NoError(t, err)
		assert.InDeltaSlice(t, fixture.StateOf(alone.store)["/w"], r.equalState(t)["/w"], rounding)
	})
}
