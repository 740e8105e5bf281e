package gomlx

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/norm"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ml/train/optimizer/cosineschedule"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

func (r *rank) load(t *testing.T, dir string) {
	_, err := checkpoint.Build(r.store).Dir(dir).Done()
	require.NoError(t, err)
}

func TestScheduleByEpochsResumesWithTheSameBits(t *testing.T) {
	// The schedule asks the loop for its last step, which the loop estimates from the batches of an epoch.
	annealed := func(scope *model.Scope, x *graph.Node) *graph.Node {
		cosineschedule.New(scope, x.Graph(), x.DType()).LearningRate(0.05).NumCycles(1).Done()
		return line(0)(scope, x)
	}
	batches, errStopped := fixture.Batches{{0, 1}, {2, 3}, {4, 5}}, errors.New("stopped")
	// run trains for four epochs, unless it stops after so many steps.
	run := func(dir string, stop int) (state fixture.State) {
		onRanks(t, 2, func(r *rank) {
			r.load(t, dir)
			r.makeLoop(t, annealed, 0)
			first, steps := r.loop.LoopStep, recordLosses(r.loop)
			r.loop.OnStep("stop", 0, func(loop *train.Loop, _ []*tensors.Tensor) error {
				assert.Equal(t, loop.LoopStep/3, loop.Epoch)
				if loop.LoopStep+1 == stop {
					return errors.Join(errStopped, r.ddp.Save(dir, 1))
				}
				return nil
			})
			_, err := r.loop.RunEpochs(r.ddp.Shard(batches), 4)
			if stop > 0 {
				require.ErrorIs(t, err, errStopped)
				return
			}
			require.NoError(t, err)
			assert.Len(t, *steps, 12-first)
			if got := r.equalState(t); r.Rank() == 0 {
				state = got
			}
		})
		return state
	}
	want := run(t.TempDir(), 0)
	for _, stop := range []int{2, 3, 7} { // in the first epoch, at its end, and in a later one
		dir := t.TempDir()
		run(dir, stop)
		assert.Equal(t, want, run(dir, 0), "resumed after %d steps", stop)
	}
}

// A gan has a trainer for its discriminator and one for its generator, on one store.
type gan struct {
	ddps     []*gomlxddp.DDP
	trainers []*train.Trainer
	loops    []*train.Loop
	builds   int // of the model's graph
}

func (m *gan) graph(who string) func(*model.Scope, *graph.Node) *graph.Node {
	return func(scope *model.Scope, x *graph.Node) *graph.Node {
		m.builds++
		fake := layers.NewDense(scope.In("gen"), graph.Sin(x), 8).Done()
		scores := layers.NewDense(scope.In("disc"), graph.Stack([]*graph.Node{x, fake}, 1), 1).Done()
		for v := range scope.Store().IterVariables() {
			if strings.HasPrefix(v.Path(), "/gen/") || strings.HasPrefix(v.Path(), "/disc/") {
				v.SetTrainable(strings.HasPrefix(v.Path(), "/"+who))
			}
		}
		targets := map[string][][][]float32{"disc": {{{1}, {0}}}, "gen": {{{0}, {1}}}}
		return graph.ReduceAllMean(graph.Square(graph.Sub(scores, graph.Const(x.Graph(), targets[who]))))
	}
}

// newGAN is GoMLX alone if r has no group.
func newGAN(t *testing.T, r *rank, backend compute.Backend, accumulate int) *gan {
	m := new(gan)
	for _, who := range []string{"disc", "gen"} {
		opt := optimizer.Adam().Scope("Adam" + who).LearningRate(0.05).Epsilon(0.1).Done()
		d := gomlxddp.Wrap(opt, gomlxddp.Config{})
		if r.Group != nil {
			opt = d
		}
		trainer := train.NewTrainer(backend, r.store, m.graph(who), func(_, out []*graph.Node) *graph.Node { return out[0] }, opt, nil, nil)
		if accumulate > 0 {
			require.NoError(t, trainer.AccumulateGradients(accumulate))
		}
		m.ddps, m.trainers, m.loops = append(m.ddps, d), append(m.trainers, trainer), append(m.loops, train.NewLoop(trainer))
		if r.Group != nil {
			m.newLoop(t, r, len(m.loops)-1)
		}
	}
	return m
}

func (m *gan) newLoop(t *testing.T, r *rank, i int) {
	var err error
	m.loops[i], err = m.ddps[i].NewLoop(r.ctx, r.Group, m.trainers[i])
	require.NoError(t, err)
}

// ganBatches give two ranks the same shapes in each step, but not the same number of rows as each other.
var ganBatches = fixture.Batches{{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}, {12, 13, 14}}

// train takes two steps of the discriminator and one of the generator in each round.
func (m *gan) train(t *testing.T, r *rank, rounds int) {
	for range rounds {
		for _, i := range []int{0, 0, 1} {
			ds := m.ddps[i].Shard(ganBatches)
			if r.Group == nil {
				ds = ganBatches[m.loops[i].LoopStep%len(ganBatches):]
			}
			_, err := m.loops[i].RunSteps(ds, 1)
			require.NoError(t, err)
		}
	}
}

func TestTwoTrainersOnOneStore(t *testing.T) {
	for _, accumulate := range []int{0, 2} {
		t.Run(fmt.Sprint("accumulating ", accumulate), func(t *testing.T) {
			alone := &rank{store: fixture.NewStore(1)}
			want := newGAN(t, alone, newBackend(t), accumulate)
			want.train(t, alone, 6)
			dir, unbroken := t.TempDir(), fixture.State{}
			onRanks(t, 2, func(r *rank) {
				m := newGAN(t, r, newBackend(t), accumulate)
				m.train(t, r, 4)
				require.NoError(t, m.ddps[1].Save(dir, 1))
				assert.Equal(t, want.builds, m.builds, "a graph was compiled twice")
				m.newLoop(t, r, 0) // That must leave the other trainer as it is.
				m.train(t, r, 2)
				state := r.equalState(t)
				assertClose(t, fixture.StateOf(alone.store), state)
				if r.Rank() == 0 {
					maps.Copy(unbroken, state)
				}
			})
			onRanks(t, 2, func(r *rank) {
				if r.Rank() == 0 {
					r.load(t, dir)
				}
				m := newGAN(t, r, newBackend(t), accumulate)
				assert.Equal(t, []int{8, 4}, []int{m.loops[0].LoopStep, m.loops[1].LoopStep})
				m.train(t, r, 2)
				assert.Equal(t, unbroken, r.equalState(t))
			})
		})
	}
}

// A resumed program makes the loop of a phase that is over, and that trainer then takes no step.
func TestLaterTrainerResumesWithTheSameBits(t *testing.T) {
	dir, states := t.TempDir(), make([]fixture.State, 2)
	for i := range states {
		onRanks(t, 2, func(r *rank) {
			r.load(t, dir)
			backend := newBackend(t)
			for _, end := range []int{2, 4} {
				r.ddp = gomlxddp.Wrap(sgd(), gomlxddp.Config{})
				var err error
				r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, train.NewTrainer(backend, r.store, dropped, loss.MeanSquaredError, r.ddp, nil, nil))
				require.NoError(t, err)
				require.NoError(t, r.runSteps(min(end, 3)-r.loop.LoopStep))
			}
			require.NoError(t, r.ddp.Save(dir, -1))
			require.NoError(t, r.runSteps(1))
			if state := r.equalState(t); r.Rank() == 0 {
				states[i] = state
			}
		})
	}
	assert.Equal(t, states[0], states[1])
}

func dropped(scope *model.Scope, x *graph.Node) *graph.Node {
	return line(0)(scope, layers.DropoutStatic(scope, x, 0.5))
}

// A generation of an elastic job can end between the first loops of two trainers.
func TestTrainersTakeTurnsAfterALostGroup(t *testing.T) {
	store, backend := fixture.NewStore(1), newBackend(t)
	var ddps []*gomlxddp.DDP
	var trainers []*train.Trainer
	for i := range 2 {
		ddps = append(ddps, gomlxddp.Wrap(sgd(), gomlxddp.Config{}))
		trainers = append(trainers, train.NewTrainer(backend, store, line(0), loss.MeanSquaredError, ddps[i], nil, nil))
	}
	for _, made := range []int{1, 2} {
		onRanks(t, 1, func(r *rank) {
			for i := range made {
				loop, err := ddps[i].NewLoop(r.ctx, r.Group, trainers[i])
				require.NoError(t, err)
				r.loop = cmp.Or(r.loop, loop)
			}
			if r.ddp = ddps[0]; made == 2 {
				assert.NoError(t, r.runSteps(1))
			}
		})
	}
}

func TestLaterTrainerTakesOverTheStore(t *testing.T) {
	want, _ := trainAlone(t, line(0), sgd(), 0, epoch[:4])
	onRanks(t, 2, func(r *rank) {
		require.NoError(t, r.tryLoop(line(0), sgd(), gomlxddp.Config{}, 0))
		require.NoError(t, r.runSteps(2))
		first := *r
		r.ddp = gomlxddp.Wrap(sgd(), gomlxddp.Config{})
		r.trainer = train.NewTrainer(first.trainer.Backend(), r.store, line(0), loss.MeanSquaredError, r.ddp, nil, nil)
		var err error
		r.loop, err = r.ddp.NewLoop(r.ctx, r.Group, r.trainer)
		require.NoError(t, err)
		require.NoError(t, r.runSteps(2))
		assertClose(t, want, r.equalState(t))
		assertFails(t, first.runSteps(1), c10d.ErrInvalid, "call NewLoop for all of them before the first step")
	})
}

func TestBatchNorm(t *testing.T) {
	normalized := func(scope *model.Scope, x *graph.Node) *graph.Node {
		// The Go backend lacks the fused operation, which is GoMLX's default.
		fused := x.Graph().Backend().Capabilities().Operations[compute.OpTypeBatchNormForTraining]
		return line(0.1)(scope, norm.BatchNorm(scope, x, -1).UseBackendInference(fused).Done())
	}
	batches := fixture.Batches{{0, 1, 2, 3, 4, 5}, {6, 7, 8, 9, 10, 11}}
	isAverage := func(path string, _ []float64) bool {
		return slices.Contains([]string{"mean", "variance", "avg_weight"}, model.BasePath(path))
	}
	split := func(state fixture.State) (weights, averages fixture.State) {
		weights, averages = maps.Clone(state), maps.Clone(state)
		maps.DeleteFunc(weights, isAverage)
		maps.DeleteFunc(averages, func(path string, values []float64) bool { return !isAverage(path, values) })
		return weights, averages
	}
	alone := func(accumulate int, batches fixture.Batches) (weights, averages fixture.State) {
		state, _ := trainAlone(t, normalized, sgd(), accumulate, batches)
		return split(state)
	}
	// Each rank normalises its own rows, as each step of an accumulation does, and the averages are rank 0's.
	wantWeights, _ := alone(2, fixture.Batches{{0, 1, 2}, {3, 4, 5}, {6, 7, 8}, {9, 10, 11}})
	_, wantAverages := alone(0, fixture.Batches{{0, 1, 2}, {6, 7, 8}})
	_, wantOfWholeBatches := alone(0, batches)
	onRanks(t, 2, func(r *rank) {
		require.NoError(t, r.tryLoop(normalized, sgd(), gomlxddp.Config{}, 0))
		_, err := r.loop.RunSteps(r.ddp.Shard(batches), 2)
		require.NoError(t, err)
		weights, averages := split(r.equalState(t))
		assertClose(t, wantWeights, weights)
		assertClose(t, wantAverages, averages)

		_, err = norm.UpdateBatchNormAverages(r.trainer, batches)
		require.NoError(t, err)
		_, averages = split(r.equalState(t))
		delete(averages, "/batch_normalization/avg_weight") // GoMLX reads the data twice.
		for path, values := range averages {
			assert.InDeltaSlice(t, wantOfWholeBatches[path], values, rounding, path)
		}
	})
}

func TestTrainersThatTakeTurnsReadEachBatchOnce(t *testing.T) {
	onRanks(t, 2, func(r *rank) {
		m := newGAN(t, r, newBackend(t), 0)
		var read []int
		counted := edited{ganBatches, func(step int, _ *train.Batch) { read = append(read, step) }}
		datasets := []train.Dataset{m.ddps[0].Shard(counted), m.ddps[1].Shard(ganBatches)}
		for turn := range 14 {
			_, err := m.loops[turn%2].RunSteps(datasets[turn%2], 1)
			require.NoError(t, err)
		}
		assert.Equal(t, []int{0, 1, 2, 3, 4, 0, 1}, read)
	})
}
