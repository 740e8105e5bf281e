package integration_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

type localSGDRecord struct {
	Every            int
	DiLoCo           bool
	Init             []float64
	Targets, Weights [][][]float64 // by rank and step
}

func (r localSGDRecord) play(t testing.TB, g *c10d.Group) {
	weights, grads := slices.Clone(r.Init), make([]float64, len(r.Init))
	m := ddp.Module{Params: []ddp.Param{{Name: "w", Value: tensor.Of(weights), Grad: tensor.Of(grads)}}}
	cfg := localsgd.Config{Every: r.Every}
	if r.DiLoCo {
		cfg.Outer = optim.SGD{LR: 0.7, Momentum: 0.9, Nesterov: true}
	}
	inner, a := must(optim.New(m.Params, optim.AdamW{LR: 0.1, WeightDecay: 0.1})), must(localsgd.New(t.Context(), g, m, cfg))
	defer a.Close()
	for step, target := range r.Targets[g.Rank()] {
		for i := range grads {
			grads[i] = weights[i] - target[i]
		}
		require.NoError(t, inner.Step(t.Context()))
		require.NoError(t, a.Step(t.Context()))
		require.InDeltaSlice(t, r.Weights[g.Rank()][step], weights, 1e-12, "step %d of %+v", step, cfg)
	}
}

func TestOracleLocalSGD(t *testing.T) {
	byWorld := map[int][]localSGDRecord{}
	for _, r := range readOracle[localSGDRecord](t, "localsgd.jsonl") {
		byWorld[len(r.Targets)] = append(byWorld[len(r.Targets)], r)
	}
	onEach(t, func(t *testing.T, p platform) {
		for _, world := range []int{2, 3} {
			require.NotEmpty(t, byWorld[world])
			t.Run(fmt.Sprint("ranks=", world), func(t *testing.T) {
				p.run(t, world, func(t testing.TB, g *c10d.Group) {
					for _, r := range byWorld[world] {
						r.play(t, g)
					}
				})
			})
		}
	})
}
