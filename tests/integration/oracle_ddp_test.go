package integration_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/internal/testing/ddptest"
	"github.com/goc10d/goc10d/tensor"
)

// A ddpRecord is a training run under PyTorch's DDP. UseExtra and the fields after it are by rank.
type ddpRecord struct {
	Scenario          string
	World, Accumulate int
	LR                float64
	WeightDecay       float64 `json:"weight_decay"`
	FindUnused        bool    `json:"find_unused"`
	Join              bool
	DivideByAll       bool   `json:"divide_by_initial_world_size"`
	UseExtra          []bool `json:"use_extra"`
	Init              []ddptest.Named
	Batches           [][]struct{ X, Y []float64 }
	Losses            [][]float64
	FirstGrads        []ddptest.Named `json:"first_grads"`
	Final             []ddptest.Named
}

func TestOracleDDP(t *testing.T) {
	byWorld := map[int][]ddpRecord{}
	for _, r := range readOracle[ddpRecord](t, "ddp.jsonl") {
		byWorld[r.World] = append(byWorld[r.World], r)
	}
	onEach(t, func(t *testing.T, p platform) {
		for _, world := range slices.Sorted(maps.Keys(byWorld)) {
			t.Run(fmt.Sprint("ranks=", world), func(t *testing.T) {
				p.run(t, world, func(t testing.TB, g *c10d.Group) {
					for _, r := range byWorld[world] {
						for _, cfg := range []ddp.Config{{}, {BucketBytes: 40}, {BucketBytes: 40, BucketViews: true}} {
							t.Logf("%s with %+v", r.Scenario, cfg)
							r.replay(t, g, cfg, p.device(g))
						}
					}
				})
			})
		}
	})
}

func (r ddpRecord) replay(t testing.TB, g *c10d.Group, cfg ddp.Config, device tensor.Device) {
	rank := g.Rank()
	m := ddptest.NewModel(t, r.Init[rank], device, device)
	m.UseExtra = r.UseExtra[rank]
	cfg.FindUnused, cfg.Uneven, cfg.DivideByActive = r.FindUnused, r.Join, r.Join && !r.DivideByAll
	d, err := ddp.New(t.Context(), g, m.Module, cfg)
	require.NoError(t, err)

	for i, batch := range r.Batches[rank] {
		pass := func() error {
			require.InDelta(t, r.Losses[rank][i], m.Pass(d, batch.X, batch.Y), 1e-12)
			return nil
		}
		if (i+1)%r.Accumulate != 0 {
			require.NoError(t, d.NoSync(pass))
			continue
		}
		require.NoError(t, pass())
		if grads := m.Step(d, r.LR, r.WeightDecay); i+1 == r.Accumulate {
			present := maps.Clone(r.FirstGrads[rank])
			maps.DeleteFunc(present, func(_ string, grad []float64) bool { return grad == nil })
			ddptest.RequireClose(t, present, grads)
		}
	}
	if r.Join {
		require.NoError(t, d.Join(t.Context()))
	}
	ddptest.RequireClose(t, r.Final[rank], m.State())
	require.NoError(t, d.Close())
}

func TestOracleSampler(t *testing.T) {
	type record struct {
		Size, World int
		DropLast    bool `json:"drop_last"`
		Indices     [][]int
	}
	for _, r := range readOracle[record](t, "sampler.jsonl") {
		for rank := range r.World {
			s := ddp.Sampler{Rows: r.Size, Rank: rank, Size: r.World}
			if r.DropLast {
				s.Remainder = ddp.Drop
			}
			indices, err := s.Indices(0)
			require.NoError(t, err)
			require.Equal(t, r.Indices[rank], indices, "%+v", s)
		}
	}
}
