package main

import (
	"iter"
	"math/rand/v2"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/compute/shapes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/activation"
	"github.com/gomlx/gomlx/ml/layers/attention"
	"github.com/gomlx/gomlx/ml/layers/norm"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/goc10d/goc10d/tests/gomlx/transformer"
)

// A language is a job's model and its data. It is plain GoMLX.
type language struct{ transformer.Model }

func adam() optimizer.Interface { return optimizer.Adam().LearningRate(1e-3).Epsilon(1e-6).Done() }

func (l language) newTrainer(backend compute.Backend, opt optimizer.Interface) *train.Trainer {
	store := model.NewStore()
	store.SetParam(model.ParamInitialSeed, int64(1))
	return train.NewTrainer(backend, store, l.scores, loss.SparseCategoricalCrossEntropyLogits, opt, nil, nil)
}

// scores are float32 whatever the weights are, and so are the loss and Adam's moments.
func (l language) scores(scope *model.Scope, tokens *graph.Node) *graph.Node {
	dtype := map[string]dtypes.DType{"float32": dtypes.Float32, "bfloat16": dtypes.BFloat16}[l.DType]
	x := layers.Embedding(scope.In("embedding"), tokens, dtype, l.Vocabulary, l.Width)
	positions := scope.VariableWithShape("positions", shapes.Make(dtype, l.Length, l.Width))
	x = graph.Add(x, graph.InsertAxes(positions.NodeValue(x), 0))
	for i := range l.Blocks {
		x = l.block(scope.In("block%d", i), x)
	}
	x = norm.LayerNorm(scope.In("norm"), x, -1).Done()
	return graph.ConvertDType(layers.NewDense(scope.In("scores"), x, l.Vocabulary).WithBias(false).Done(), dtypes.Float32)
}

func (l language) block(scope *model.Scope, x *graph.Node) *graph.Node {
	h := norm.LayerNorm(scope.In("attention_norm"), x, -1).Done()
	h = attention.SelfAttention(scope.In("attention"), h, l.Heads, l.Width/l.Heads).
		UseProjectionBias(false).WithCausalMask(true).WithFusion(l.Fused).Done()
	x = graph.Add(x, h)

	h = norm.LayerNorm(scope.In("feed_forward_norm"), x, -1).Done()
	h = activation.Swish(layers.NewDense(scope.In("up"), h, 4*l.Width).WithBias(false).Done())
	return graph.Add(x, layers.NewDense(scope.In("down"), h, l.Width).WithBias(false).Done())
}

// read makes rows that each count through the vocabulary, from a start and with a stride of their own.
func (l language) read(rows []int) (train.Batch, error) {
	var tokens, next []int32
	for _, row := range rows {
		random := rand.New(rand.NewPCG(1, uint64(row)))
		start, stride := random.IntN(l.Vocabulary), 1+random.IntN(3)
		for i := range l.Length {
			tokens = append(tokens, int32((start+i*stride)%l.Vocabulary))
			next = append(next, int32((start+(i+1)*stride)%l.Vocabulary))
		}
	}
	return train.Batch{
		Inputs: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(tokens, len(rows), l.Length)},
		Labels: []*tensors.Tensor{tensors.FromFlatDataAndDimensions(next, len(rows), l.Length, 1)},
	}, nil
}

// batches is a [train.Dataset] with a batch for each list of rows.
type batches struct {
	language
	rows [][]int
}

func (batches) Name() string { return "batches" }

func (b batches) Iter() iter.Seq2[train.Batch, error] {
	return func(yield func(train.Batch, error) bool) {
		for _, rows := range b.rows {
			if !yield(b.read(rows)) {
				return
			}
		}
	}
}
