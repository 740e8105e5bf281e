package gorgoniaddp_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/internal/testing/ddptest"
	"github.com/goc10d/goc10d/tensor"
)

// watcher is an engine that lets the test stop the machine just before it adds to a gradient.
// The solver leaves an engine that it does not know in place.
type watcher struct {
	gt.StdEng
	before func()
}

func (w *watcher) Add(a, b gt.Tensor, opts ...gt.FuncOpt) (gt.Tensor, error) {
	w.before()
	return w.StdEng.Add(a, b, opts...)
}

func TestTheFirstBucketStartsBeforeTheLastGradientIsReady(t *testing.T) {
	started := make(chan struct{}, 100)
	g := ddptest.MockGroup(t, func(context.Context, tensor.Tensor) error {
		started <- struct{}{}
		return nil
	})
	p := newPerceptron(0, rankRows)
	solver := must(gorgoniaddp.Wrap(t.Context(), g, p.params, adam(), ddp.Config{BucketBytes: 1}))
	defer func() { assert.NoError(t, solver.Close()) }()
	step := func() {
		p.vm.Reset()
		require.NoError(t, p.vm.RunAll())
		require.NoError(t, solver.Step(G.NodesToValueGrads(p.params)))
		require.Len(t, started, len(p.params), "each gradient travels once")
		for range p.params {
			<-started
		}
	}
	step() // finds the gradients
	step() // finds their order

	for _, loseHooks := range []bool{false, true} {
		if loseHooks {
			require.NoError(t, G.NewTapeMachine(p.x.Graph()).Close())
			step()
		}
		overlapped := false
		w := &watcher{}
		w.before = func() {
			w.before = func() {}
			overlapped = assert.Eventually(t, func() bool { return len(started) > 0 }, time.Minute, time.Millisecond)
		}
		gt.WithEngine(w)(must(p.params[0].Grad()).(*gt.Dense)) // of the first layer
		step()
		assert.True(t, overlapped)
	}
}

func rerun(t *testing.T, vm G.VM) {
	vm.Reset()
	assert.NoError(t, vm.RunAll())
}

// In each case rank 1 alone does something unusual around the run before its third step.
func TestStepAveragesWhatTheGradientsHold(t *testing.T) {
	gradOfA := func(m *toy) *gt.Dense { return must(m.a.Grad()).(*gt.Dense) }
	for name, c := range map[string]struct {
		run  func(*toy, G.VM)
		want []any // two usual steps end at 8, 6 and 4
	}{
		"lost hooks": {func(m *toy, vm G.VM) {
			building.Lock()
			assert.NoError(t, G.NewTapeMachine(m.graph).Close())
			building.Unlock()
			rerun(t, vm)
		}, values([]float64{7, 4}, []float64{7, 4}, 1)},
		"a second run": {func(_ *toy, vm G.VM) {
			rerun(t, vm)
			rerun(t, vm)
		}, values([]float64{6, 2}, []float64{6, 2}, -2)},
		"an addition before the run": {func(m *toy, vm G.VM) {
			must(gt.Add(gradOfA(m), gt.New(gt.WithBacking([]float64{2, 2})), gt.UseUnsafe()))
			rerun(t, vm)
		}, values([]float64{6, 3}, []float64{7, 4}, 1)},
		"clipping after the run": {func(m *toy, vm G.VM) {
			rerun(t, vm)
			gradOfA(m).Float64s()[1] = 2
		}, values([]float64{7, 5}, []float64{7, 4}, 1)},
	} {
		for _, views := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
					vm := m.tape(m.params, G.BindDualValues(m.params...))
					solver := must(gorgoniaddp.Wrap(ctx, g, m.params, unitSGD(), ddp.Config{BucketBytes: 1, BucketViews: views}))
					for step := range 3 {
						if step == 2 && g.Rank() == 1 {
							c.run(m, vm)
						} else {
							rerun(t, vm)
						}
						assert.NoError(t, g.Barrier(ctx), "the group is the user's between a run and its step")
						assert.NoError(t, solver.StepContext(ctx, G.NodesToValueGrads(m.params)))
					}
					assert.Equal(t, c.want, m.values())
					rerun(t, vm)
					assert.NoError(t, solver.Close())
					assert.NoError(t, g.Barrier(ctx))
				})
			})
		}
	}
}

func TestAccumulationSendsOnce(t *testing.T) {
	for _, noSync := range []bool{false, true} {
		var sent atomic.Int64
		g := ddptest.MockGroup(t, func(context.Context, tensor.Tensor) error {
			sent.Add(1)
			return nil
		})
		m := newToy(1)
		vm, solver := m.tape(m.params, G.BindDualValues(m.params...)), wrap(t.Context(), t, g, m.params)
		for step := range 4 {
			sent.Store(0)
			for range 2 {
				if noSync {
					require.NoError(t, solver.NoSync(func() error { rerun(t, vm); return nil }))
				} else {
					rerun(t, vm)
				}
			}
			rerun(t, vm)
			require.NoError(t, solver.Step(G.NodesToValueGrads(m.params)))
			if noSync || step > 1 { // by then it has counted the runs
				assert.EqualValues(t, len(m.params), sent.Load())
			}
		}
	}
}

func TestJoinAfterARunWithoutAStep(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		vm := m.tape(m.params, G.BindDualValues(m.params...))
		solver := must(gorgoniaddp.Wrap(ctx, g, m.params, unitSGD(), ddp.Config{Uneven: true, BucketBytes: 1}))
		for range 4 - 2*g.Rank() {
			rerun(t, vm)
			assert.NoError(t, solver.StepContext(ctx, G.NodesToValueGrads(m.params)))
		}
		rerun(t, vm)
		assert.NoError(t, solver.Join(ctx))
		// Rank 0's gradients are zero, so only the two common steps count.
		assert.Equal(t, values([]float64{8, 6}, []float64{8, 6}, 4), m.values())
		assert.NoError(t, solver.Close())
	})
}

// newConvNet returns a convolution and a batch norm, on images that differ from seed to seed.
func newConvNet(seed int) (vm G.VM, params G.Nodes, norm *G.BatchNormOp) {
	building.Lock()
	defer building.Unlock()
	graph := G.NewGraph()
	node := func(name string, seed int, shape ...int) *G.Node {
		data := normal(rand.New(rand.NewPCG(uint64(seed), uint64(len(name)))), gt.Shape(shape).TotalSize())
		return G.NodeFromAny(graph, gt.New(gt.WithShape(shape...), gt.WithBacking(data)), G.WithName(name))
	}
	params = G.Nodes{node("filter", 0, 3, 2, 3, 3), node("scale", 0, 1, 3, 1, 1), node("bias", 0, 1, 3, 1, 1)}
	h := G.Must(G.Conv2d(node("x", seed, 4, 2, 5, 5), params[0], gt.Shape{3, 3}, []int{1, 1}, []int{1, 1}, []int{1, 1}))
	h, _, _, norm, err := G.BatchNorm(h, params[1], params[2], 0.9, 1e-5)
	must(G.Grad(G.Must(G.Mean(G.Must(G.Square(G.Must(G.Sub(must(h, err), node("yy", seed, 4, 3, 5, 5))))))), params...))
	return G.NewTapeMachine(graph, G.BindDualValues(params...)), params, norm
}

func floats(v G.Value) []float32 { return v.(*gt.Dense).Float32s() }

func TestConvolutionAndBatchNorm(t *testing.T) {
	const steps = 4
	// The reference averages the gradients of two plain models by hand.
	vm0, want, wantNorm := newConvNet(0)
	vm1, twin, _ := newConvNet(1)
	before := slices.Clone(floats(want[0].Value()))
	for range steps {
		rerun(t, vm0)
		rerun(t, vm1)
		for i := range want {
			a, b := floats(must(want[i].Grad())), floats(must(twin[i].Grad()))
			for j := range a {
				a[j] = (a[j] + b[j]) / 2
				b[j] = a[j]
			}
		}
		require.NoError(t, sgd().Step(G.NodesToValueGrads(slices.Concat(want, twin))))
	}
	require.NotEqual(t, before, floats(want[0].Value()))

	require.NoError(t, launch.Threads(t.Context(), 2, func(ctx context.Context, g *c10d.Group) error {
		vm, params, norm := newConvNet(g.Rank())
		solver := must(gorgoniaddp.Wrap(ctx, g, params, sgd(), ddp.Config{BucketBytes: 1}))
		for range steps {
			rerun(t, vm)
			assert.NoError(t, solver.StepContext(ctx, G.NodesToValueGrads(params)))
		}
		for i := range params {
			assert.Equal(t, floats(want[i].Value()), floats(params[i].Value()))
		}
		mean, variance := norm.Stats()
		wantMean, wantVariance := wantNorm.Stats()
		assert.NotZero(t, floats(mean)[0])
		assert.Equal(t, [][]float32{floats(wantMean), floats(wantVariance)}, [][]float32{floats(mean), floats(variance)})
		assert.Equal(t, "batchnorm0.variance", solver.Module().Buffers[1].Name)
		assert.NoError(t, ddp.CheckReplicas(ctx, g, solver.Module().Params))
		return solver.Close()
	}))
}

func TestIgnoredParametersTrainLocally(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		vm := m.tape(m.params, G.BindDualValues(m.params...))
		solver := must(gorgoniaddp.Wrap(ctx, g, m.params, unitSGD(), ddp.Config{Ignore: []string{"a"}}))
		rerun(t, vm)
		assert.NoError(t, solver.Step(G.NodesToValueGrads(m.params)))
		r := float64(g.Rank())
		assert.Equal(t, values([]float64{10 - r, 10 - 3*r}, []float64{9, 8}, 7), m.values())
		assert.NoError(t, solver.Close())
	})
}
