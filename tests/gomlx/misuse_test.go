package gomlx

import (
	"math"
	"testing"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

func TestBareTrainStepIsRefused(t *testing.T) {
	for _, accumulate := range []int{0, 2} {
		want, _ := trainAlone(t, line(0), fixture.Adam(), accumulate, epoch[:4])
		onRanks(t, 2, func(r *rank) {
			expectRefusal := func(rows ...int) {
				before := fixture.StateOf(r.store)
				batch, _ := fixture.Read(rows)
				_, err := r.trainer.TrainStep(batch)
				assertFails(t, err, c10d.ErrInvalid, "outside a loop from DDP.NewLoop")
				assert.Equal(t, before, fixture.StateOf(r.store))
				assertFails(t, r.runSteps(1), c10d.ErrInvalid, "call NewLoop again")
				r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
				require.NoError(t, err)
			}
			r.makeLoop(t, line(0), accumulate)
			expectRefusal(0, 1, 2)
			require.NoError(t, r.runSteps(2))
			expectRefusal(0, 1, 2) // The loop has compiled this shape.
			require.NoError(t, r.runSteps(2))
			expectRefusal(0, 1, 2, 3, 4, 5, 6)
			assertClose(t, want, r.equalState(t))
		})
	}
}

func TestPlainLoopIsRefused(t *testing.T) {
	for _, accumulate := range []int{0, 2} {
		trainer, err := fixture.NewTrainer(model.NewStore(), line(0), gomlxddp.Wrap(sgd(), gomlxddp.Config{}), accumulate)
		require.NoError(t, err)
		_, err = train.NewLoop(trainer).RunSteps(epoch, 2)
		assertFails(t, err, c10d.ErrInvalid, "do not call train.NewLoop")
	}
}

// lossOnly is an optimiser that cannot be given gradients.
type lossOnly struct{ optimizer.Interface }

// uncounted is an optimiser that does not count its steps.
type uncounted struct{ optimizer.Interface }

func (uncounted) UpdateGraphWithGradients(scope *model.Scope, grads []*graph.Node, _ dtypes.DType) {
	scope.GetVariable("w").SetNodeValue(graph.Neg(grads[0]))
}

func TestMisuse(t *testing.T) {
	var none gomlxddp.Config
	capturing := func(fn func(w *model.Variable, old *graph.Node, g *graph.Graph)) func(*rank) error {
		return func(r *rank) error {
			r.makeLoop(t, func(scope *model.Scope, x *graph.Node) *graph.Node {
				y := line(0)(scope, x)
				w := scope.GetVariable("w")
				old := graph.Neg(w.NodeValue(x))
				train.AddPerStepUpdateGraphFn(scope, x.Graph(), func(_ *model.Scope, g *graph.Graph) { fn(w, old, g) })
				return y
			}, 0)
			return r.runSteps(1)
		}
	}
	for text, misuse := range map[string]func(r *rank) error{
		"lacks UpdateGraphWithGradients": func(r *rank) error { return r.tryLoop(line(0), lossOnly{sgd()}, none, 0) },
		"wrapped twice":                  func(r *rank) error { return r.tryLoop(line(0), gomlxddp.Wrap(sgd(), none), none, 0) },
		"ClipNorm is -1":                 func(r *rank) error { return r.tryLoop(line(0), sgd(), gomlxddp.Config{ClipNorm: -1}, 0) },
		"ClipNorm is NaN": func(r *rank) error {
			return r.tryLoop(line(0), sgd(), gomlxddp.Config{ClipNorm: math.NaN()}, 0)
		},
		"must call optimizer.IncrementGlobalStep": func(r *rank) error {
			require.NoError(t, r.tryLoop(line(0), uncounted{sgd()}, none, 0))
			return r.runSteps(1)
		},
		"pass the DDP to train.NewTrainer": func(r *rank) error {
			trainer, err := fixture.NewTrainer(r.store, line(0), sgd(), 0)
			require.NoError(t, err)
			r.ddp = gomlxddp.Wrap(sgd(), none)
			r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, trainer)
			require.NoError(t, err)
			return r.runSteps(1)
		},
		"already serves another trainer": func(r *rank) error {
			r.makeLoop(t, line(0), 0)
			other, err := fixture.NewTrainer(r.store, line(0), r.ddp, 0)
			require.NoError(t, err)
			_, err = r.ddp.NewLoop(r.ctx, r.Group, other)
			return err
		},
		"AccumulateGradients must come before NewLoop": func(r *rank) error {
			r.makeLoop(t, line(0), 0)
			require.NoError(t, r.trainer.AccumulateGradients(2))
			return r.runSteps(1)
		},
		"a checkpoint must be loaded before NewLoop": func(r *rank) error {
			r.makeLoop(t, line(0), 0)
			require.NoError(t, optimizer.GetGlobalStepVar(r.store).SetValue(tensors.FromScalar(int64(100))))
			return r.runSteps(1)
		},
		"has replaced this loop": func(r *rank) error {
			r.makeLoop(t, line(0), 0)
			_, err := r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
			require.NoError(t, err)
			return r.runSteps(1)
		},
		"it sets a variable to a node of the model's graph": capturing(func(w *model.Variable, old *graph.Node, _ *graph.Graph) {
			w.SetNodeValue(old)
		}),
		"none of the model's nodes": capturing(func(w *model.Variable, old *graph.Node, g *graph.Graph) {
			w.SetNodeValue(graph.Add(w.NodeValue(g), old))
		}),
	} {
		t.Run(text, func(t *testing.T) {
			onRanks(t, 2, func(r *rank) { assertFails(t, misuse(r), c10d.ErrInvalid, text) })
		})
	}
}

func TestRanksThatDifferAllLearnWhy(t *testing.T) {
	var none gomlxddp.Config
	for text, differ := range map[string]func(r *rank) error{
		"Config.ClipNorm is 0 on rank 0 and 1 on rank 1": func(r *rank) error {
			return r.tryLoop(line(0), sgd(), gomlxddp.Config{ClipNorm: float64(r.Rank())}, 0)
		},
		"accumulated steps is 1 on rank 0 and 2 on rank 1": func(r *rank) error { return r.tryLoop(line(0), sgd(), none, 2*r.Rank()) },
		`"/learning_rate" is 1 on rank 0 and 2 on rank 1`: func(r *rank) error {
			r.store.SetParam(optimizer.ParamLearningRate, float64(1+r.Rank()))
			return r.tryLoop(line(0), sgd(), none, 0)
		},
		`"/v" is (Float32)[1] on rank 0 and (Float32)[2] on rank 1`: func(r *rank) error {
			r.store.VariableWithValue("/v", make([]float32, 1+r.Rank()))
			return r.tryLoop(line(0), sgd(), none, 0)
		},
		`"/0/w" is (Float32)[8, 1] on rank 0 and missing on rank 1`: func(r *rank) error {
			r.makeLoop(t, func(scope *model.Scope, x *graph.Node) *graph.Node { return line(0)(scope.In("%d", r.Rank()), x) }, 0)
			return r.runSteps(1)
		},
	} {
		t.Run(text, func(t *testing.T) {
			onRanks(t, 2, func(r *rank) { assertFails(t, differ(r), c10d.ErrMismatch, text) })
		})
	}
}

func TestJobWhoseVariablesAreGoneDoesNotStartAgain(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		d := gomlxddp.Wrap(sgd(), gomlxddp.Config{})
		trainer, err := fixture.NewTrainer(r.store, line(0), d, 0)
		require.NoError(t, err)
		d.State().Step = 5 // as elastic leaves it in a process that has just joined
		_, err = d.NewLoop(r.ctx, r.Group, trainer)
		assertFails(t, err, elastic.ErrStateLost, "had made 5 updates")
	})
}
