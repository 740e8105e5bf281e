package gorgoniaddp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"
	gt "gorgonia.org/tensor"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
)

func TestBothSolversOnOptimAgreeToTheBit(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		for _, rule := range []optim.Rule{optim.SGD{LR: 1}, optim.AdamW{LR: 0.1, WeightDecay: 0.1}} {
			replicated, sharded := newToy(g.Rank()), newToy(g.Rank())
			inner := must(gorgoniaddp.NewSolver(ctx, replicated.params, rule, optim.Config{}))
			outer := must(gorgoniaddp.Wrap(ctx, g, replicated.params, inner, ddp.Config{}))
			zero := must(gorgoniaddp.WrapSharded(ctx, g, sharded.params, rule, fsdp.Config{}))
			for i, solver := range []G.Solver{outer, zero} {
				m := []*toy{replicated, sharded}[i]
				vm := m.tape(m.params, G.BindDualValues(m.params...))
				for _, stepped := range []G.Nodes{m.params, m.params, m.params[:2]} {
					vm.Reset()
					require.NoError(t, vm.RunAll())
					require.NoError(t, solver.Step(G.NodesToValueGrads(stepped)))
				}
			}
			assert.Equal(t, replicated.values(), sharded.values())
			if _, isSGD := rule.(optim.SGD); isSGD {
				assert.Equal(t, values([]float64{7, 4}, []float64{7, 4}, 4), sharded.values())
			} else {
				assert.Contains(t, inner.Optimizer.State(), "s.exp_avg")
				assert.Equal(t, []int{1}, zero.Model.State()["a.exp_avg_sq"].Tensor.Shape())
			}
			require.NoError(t, outer.Close())
			require.NoError(t, zero.Close())
		}
	})
}

func TestOneRanksBadNodeFailsWrapShardedOnAll(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		params := newToy(g.Rank()).params
		if g.Rank() == 1 {
			params[1] = nil
		}
		_, err := gorgoniaddp.WrapSharded(t.Context(), g, params, optim.SGD{}, fsdp.Config{})
		assert.Error(t, err)
		assert.NoError(t, g.Barrier(t.Context()))
	})
}

func TestAValueThatLetHasReplacedIsNoticed(t *testing.T) {
	m := newToy(1)
	vm, solver := m.tape(m.params, G.BindDualValues(m.params...)), must(gorgoniaddp.NewSolver(t.Context(), m.params, optim.SGD{LR: 1}, optim.Config{}))
	require.NoError(t, G.Let(m.a, gt.New(gt.WithBacking([]float64{5, 5}))))
	require.NoError(t, vm.RunAll())
	assert.ErrorContains(t, solver.Step(G.NodesToValueGrads(m.params)), `parameter "a": its value has moved`)
}

func TestJoinSendsTheStateOfAnOptimSolver(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, m := t.Context(), newToy(g.Rank())
		inner := must(gorgoniaddp.NewSolver(ctx, m.params, optim.Adam{LR: 0.1}, optim.Config{}))
		solver := must(gorgoniaddp.Wrap(ctx, g, m.params, inner, ddp.Config{Uneven: true}))
		vm := m.tape(m.params, G.BindDualValues(m.params...))
		for _, steps := range []int{1 + 3*g.Rank(), 4 - 3*g.Rank(), 2} {
			for range steps {
				vm.Reset()
				require.NoError(t, vm.RunAll())
				require.NoError(t, solver.StepContext(ctx, G.NodesToValueGrads(m.params)))
			}
			require.NoError(t, solver.Join(ctx))
		}
		assert.NoError(t, ddp.CheckReplicas(ctx, g, solver.Module().Params))
		assert.NoError(t, solver.Close())
	})
}
