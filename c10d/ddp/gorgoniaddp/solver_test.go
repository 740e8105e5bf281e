package gorgoniaddp_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/launch"
)

// A toy has the cost a·x + b·x + s·sum(x), so its gradients are x, x and sum(x). On rank r, x is
// (2r, 4r), which averages (1, 2) over two ranks, and the parameters start at 10 + r.
type toy struct {
	graph         *G.ExprGraph
	a, b, s, cost *G.Node
	params        G.Nodes
}

func newToy(rank int) *toy {
	building.Lock()
	defer building.Unlock()
	graph, r := G.NewGraph(), float64(rank)
	vector := func(name string, values ...float64) *G.Node {
		return G.NodeFromAny(graph, gt.New(gt.WithBacking(values)), G.WithName(name))
	}
	m := &toy{graph: graph, a: vector("a", 10+r, 10+r), b: vector("b", 10+r, 10+r)}
	m.s = G.NewScalar(graph, G.Float64, G.WithName("s"), G.WithValue(10+r))
	m.params = G.Nodes{m.a, m.b, m.s}
	sum := G.Must(G.Add(G.Must(G.Add(m.a, m.b)), m.s))
	m.cost = G.Must(G.Sum(G.Must(G.HadamardProd(sum, vector("x", 2*r, 4*r)))))
	return m
}

// tape differentiates with respect to wrt, and makes a machine.
func (m *toy) tape(wrt G.Nodes, opts ...G.VMOpt) G.VM {
	building.Lock()
	defer building.Unlock()
	must(G.Grad(m.cost, wrt...))
	return G.NewTapeMachine(m.graph, opts...)
}

func (m *toy) values() []any {
	return []any{m.a.Value().Data(), m.b.Value().Data(), m.s.Value().Data()}
}

func values(a, b []float64, s float64) []any { return []any{a, b, s} }

var (
	unchanged    = values([]float64{10, 10}, []float64{10, 10}, 10)
	afterOneStep = values([]float64{9, 8}, []float64{9, 8}, 7)
)

func unitSGD() G.Solver { return G.NewVanillaSolver(G.WithLearnRate(1)) }

func wrap(ctx context.Context, t *testing.T, g *c10d.Group, params G.Nodes) *gorgoniaddp.Solver {
	solver := must(gorgoniaddp.Wrap(ctx, g, params, unitSGD(), ddp.Config{}))
	t.Cleanup(func() { assert.NoError(t, solver.Close()) })
	return solver
}

func onTwoRanks(t *testing.T, fn func(context.Context, *c10d.Group, *toy)) {
	t.Helper()
	require.NoError(t, launch.Threads(t.Context(), 2, func(ctx context.Context, g *c10d.Group) error {
		fn(ctx, g, newToy(g.Rank()))
		return nil
	}))
}

func TestWrapBeforeGradientsExist(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		solver := wrap(ctx, t, g, append(m.params, m.a))
		assert.Equal(t, unchanged, m.values())
		assert.NoError(t, m.tape(m.params, G.BindDualValues()).RunAll())
		assert.NoError(t, solver.StepContext(ctx, G.NodesToValueGrads(m.params)))
		assert.Equal(t, afterOneStep, m.values())
	})
}

func TestGradientsAccumulateUntilStep(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		vm, solver := m.tape(m.params, G.BindDualValues(m.params...)), wrap(ctx, t, g, m.params)
		for range 2 {
			vm.Reset()
			assert.NoError(t, vm.RunAll())
		}
		assert.NoError(t, solver.Step(G.NodesToValueGrads(m.params)))
		assert.Equal(t, values([]float64{8, 6}, []float64{8, 6}, 4), m.values())
	})
}

func TestLispMachine(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		solver := wrap(ctx, t, g, m.params)
		building.Lock()
		assert.NoError(t, G.NewLispMachine(m.graph).RunAll())
		building.Unlock()
		assert.NoError(t, solver.Step(G.NodesToValueGrads(m.params)))
		assert.Equal(t, afterOneStep, m.values())
	})
}

func TestFrozenParametersAreOnlyBroadcast(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		vm, solver := m.tape(G.Nodes{m.a}, G.BindDualValues(m.a)), wrap(ctx, t, g, m.params)
		assert.NoError(t, vm.RunAll())
		assert.NoError(t, solver.Step(G.NodesToValueGrads(m.params)))
		assert.Equal(t, values([]float64{9, 8}, []float64{10, 10}, 10), m.values())
	})
}

func TestStepRefuses(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(m *toy) error
		want    string
	}{
		"no Grad": {func(*toy) error { return nil }, `"a": it has no gradient`},
		"no run": {func(m *toy) error { return m.tape(m.params, G.BindDualValues()).Close() },
			`"a": it has no gradient`},
		"no BindDualValues": {func(m *toy) error { return m.tape(m.params).RunAll() },
			`"a": its gradient is not bound; make the machine with gorgonia.BindDualValues`},
		"too few in BindDualValues": {func(m *toy) error { return m.tape(m.params, G.BindDualValues(m.a, m.b)).RunAll() },
			`"s": its gradient is not bound`},
	} {
		t.Run(name, func(t *testing.T) {
			onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
				solver := wrap(ctx, t, g, m.params)
				assert.NoError(t, c.prepare(m))
				err := solver.Step(G.NodesToValueGrads(m.params))
				assert.ErrorIs(t, err, c10d.ErrInvalid)
				assert.ErrorContains(t, err, c.want)
				assert.Equal(t, unchanged, m.values())
			})
		})
	}
}

func TestStepRefusesWhatWasNotWrapped(t *testing.T) {
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		solver := wrap(ctx, t, g, G.Nodes{m.a})
		assert.NoError(t, m.tape(m.params, G.BindDualValues()).RunAll())
		assert.ErrorContains(t, solver.Step(G.NodesToValueGrads(m.params)), `"b" was not passed to Wrap`)
		assert.ErrorContains(t, solver.Step([]G.ValueGrad{nil}), "entry 0 of the model is not a node")
	})
}

func TestFailedStepChangesNoParameter(t *testing.T) {
	ready := make(chan struct{})
	onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
		vm, solver := m.tape(m.params, G.BindDualValues()), wrap(ctx, t, g, m.params)
		assert.NoError(t, vm.RunAll())
		want := c10d.ErrAborted
		if g.Rank() == 0 {
			close(ready)
		} else {
			<-ready
			cancelled, cancel := context.WithCancel(ctx)
			cancel()
			ctx, want = cancelled, context.Canceled
		}
		assert.ErrorIs(t, solver.StepContext(ctx, G.NodesToValueGrads(m.params)), want)
		assert.Equal(t, unchanged, m.values())

		assert.NoError(t, solver.Close())
		assert.ErrorIs(t, solver.Step(G.NodesToValueGrads(m.params)), c10d.ErrClosed)
	})
}

func TestBadArgumentsOnOneRankFailWrapOnAll(t *testing.T) {
	for want, spoil := range map[string]func(*toy, *G.Solver){
		"the inner solver is nil": func(_ *toy, inner *G.Solver) { *inner = nil },
		"parameter 1 is nil":      func(m *toy, _ *G.Solver) { m.params[1] = nil },
		"not a variable":          func(m *toy, _ *G.Solver) { m.params[1] = m.cost },
		`"blank": it has no value`: func(m *toy, _ *G.Solver) {
			m.params[1] = G.NewScalar(m.graph, G.Float64, G.WithName("blank"))
		},
		"values of type *gorgonia.I are not supported": func(m *toy, _ *G.Solver) {
			m.params[1] = G.NodeFromAny(m.graph, 1, G.WithName("count"))
		},
	} {
		onTwoRanks(t, func(ctx context.Context, g *c10d.Group, m *toy) {
			inner, want := unitSGD(), want
			if g.Rank() == 1 {
				building.Lock()
				spoil(m, &inner)
				building.Unlock()
			} else {
				want = "rank 1"
			}
			_, err := gorgoniaddp.Wrap(ctx, g, m.params, inner, ddp.Config{})
			assert.ErrorIs(t, err, c10d.ErrInvalid)
			assert.ErrorContains(t, err, want)
		})
	}
}

// Gorgonia treats these shapes as interchangeable in some places and as scalars in others.
func TestShapesWithOnes(t *testing.T) {
	for _, shape := range []gt.Shape{{1}, {1, 1}, {2, 1}, {1, 2}, {2, 1, 1, 2}} {
		onTwoRanks(t, func(ctx context.Context, g *c10d.Group, _ *toy) {
			building.Lock()
			m := &toy{graph: G.NewGraph()}
			filled := func(name string, v float64) *G.Node {
				data := slices.Repeat([]float64{v}, shape.TotalSize())
				return G.NodeFromAny(m.graph, gt.New(gt.WithShape(shape...), gt.WithBacking(data)), G.WithName(name))
			}
			w := filled("w", 10+float64(g.Rank()))
			m.cost = G.Must(G.Sum(G.Must(G.HadamardProd(w, filled("x", 1+2*float64(g.Rank()))))))
			building.Unlock()

			vm, solver := m.tape(G.Nodes{w}, G.BindDualValues(w)), wrap(ctx, t, g, G.Nodes{w})
			for range 2 {
				vm.Reset()
				assert.NoError(t, vm.RunAll(), shape)
				assert.NoError(t, solver.Step([]G.ValueGrad{w}), shape)
			}
			assert.Equal(t, slices.Repeat([]float64{6}, shape.TotalSize()), w.Value().(*gt.Dense).Float64s(), shape)
		})
	}
}
