package gorgoniaddp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	G "gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
)

func TestLocalSGDTakesAModuleOfNodes(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		m := newToy(g.Rank())
		trained := G.Nodes{m.a, m.s}
		vm, solver := m.tape(trained, G.BindDualValues(trained...)), unitSGD()
		a := must(localsgd.New(t.Context(), g, must(gorgoniaddp.ModuleOf(m.params)), localsgd.Config{Every: 2}))
		defer a.Close()
		assert.NotContains(t, a.State(), "b.outer", "it is frozen")
		r, frozen := float64(g.Rank()), []float64{10, 10}
		for _, want := range [][]any{values([]float64{10 - 2*r, 10 - 4*r}, frozen, 10-6*r), values([]float64{8, 6}, frozen, 4)} {
			vm.Reset()
			require.NoError(t, vm.RunAll())
			require.NoError(t, solver.Step(G.NodesToValueGrads(trained)))
			require.NoError(t, a.Step(t.Context()))
			assert.Equal(t, want, m.values())
		}
	})
}
