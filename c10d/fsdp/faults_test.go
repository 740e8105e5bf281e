package fsdp_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/shardtest"
	"github.com/goc10d/goc10d/tensor"
)

// These are faults that users of PyTorch have reported. Those of pipelines and of indexes are tested with those.

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

type vectors = [][]float64

var sharded = []shardtest.Way{shardtest.Wrap, shardtest.New}

// plain describes vectors that each step moves by minus their gradient.
func plain(cfg fsdp.Config, init vectors, names ...string) shardtest.Spec {
	s := shardtest.Spec{DType: tensor.Float64, Init: init, Names: names, Rule: optim.SGD{LR: 1}, Config: cfg}
	for _, values := range init {
		s.Shapes = append(s.Shapes, []int{len(values)})
	}
	return s
}

func TestATiedParameterInTwoUnitsTrainsInEveryRow(t *testing.T) {
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		x := shardtest.Start(t, g, shardtest.New, plain(fsdp.Config{}, vectors{{9, 9, 9, 9, 9}, {1}, {5, 5, 5, 5, 5}}, "tokens", "w", "tokens"))
		require.NoError(t, x.Step(vectors{{1, 1, 1, 1, 1}, {1}, {1, 2, 3, 4, 5}}))
		assert.Equal(t, vectors{{7, 6, 5, 4, 3}, {0}, {7, 6, 5, 4, 3}}, x.Values())
		assert.ElementsMatch(t, []string{"tokens", "tokens.scheduled_lr", "w", "w.scheduled_lr"}, slices.Collect(maps.Keys(x.State())))
	})
}

func TestRanksThatUseDifferentParametersDoNotMixThem(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, way := range sharded {
			s := plain(fsdp.Config{}, vectors{{8, 8}, {8, 8}, {8, 8}})
			s.Rule = optim.SGD{LR: 1, WeightDecay: 0.5}
			x := shardtest.Start(t, g, way, s)
			require.NoError(t, x.Step([]vectors{{{2, 2}, nil, nil}, {nil, {4, 4}, nil}}[g.Rank()]))
			assert.Equal(t, vectors{{3, 3}, {2, 2}, {8, 8}}, x.Values())
		}
	})
}

func groupsOf(t testing.TB, g *c10d.Group, names ...string) (groups []*c10d.Group) {
	var dims []mesh.Dim
	for _, name := range names {
		dims = append(dims, mesh.Dim{Name: name, Size: 2})
	}
	m := must(mesh.New(t.Context(), g, dims...))
	for _, name := range names {
		groups = append(groups, must(m.Group(t.Context(), name)))
	}
	return groups
}

func TestReplicasWithDifferentSeedsStartEqual(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		groups, seed := groupsOf(t, g, "replicas", "shards"), float64(1+g.Rank())
		for _, way := range sharded {
			assert.Equal(t, vectors{{1, 1, 1}}, shardtest.Start(t, groups[1], way, plain(fsdp.Config{Replicas: groups[0]}, vectors{{seed, seed, seed}})).Values())
		}
	})
}

func TestTheNormCountsEachElementOnceAcrossShardsReplicasTiesAndStages(t *testing.T) {
	c10dtest.Run(t, 8, func(t testing.TB, g *c10d.Group) {
		m := must(mesh.New(t.Context(), g, mesh.Dim{Name: "stages", Size: 2}, mesh.Dim{Name: "replicas", Size: 2}, mesh.Dim{Name: "shards", Size: 2}))
		group := func(names ...string) *c10d.Group { return must(m.Group(t.Context(), names...)) }
		stage := group("stages").Rank()
		for _, way := range append(sharded, shardtest.DDP) {
			cfg, own := fsdp.Config{MaxNorm: 6.5, Stages: group("stages"), Replicas: group("replicas"), Tied: []string{"tied"}}, group("shards")
			if way == shardtest.DDP {
				own = group("replicas", "shards")
			}
			start := float64(10 + 5*stage)
			x := shardtest.Start(t, own, way, plain(cfg, vectors{{start, start, start}, {10}}, "tied", []string{"first", "last"}[stage]))
			// The tied gradient sums to (0, 0, 12), and the others are 3 and 4.
			require.NoError(t, x.Step([]vectors{{{1, 0, 5}, {3}}, {{-1, 0, 7}, {4}}}[stage]))
			assert.Equal(t, 13.0, x.Stats().GradNorm, way)
			assert.InDeltaSlice(t, []float64{10, 10, 4}, x.Values()[0], 1e-5, way)
			assert.InDelta(t, []float64{8.5, 8}[stage], x.Values()[1][0], 1e-5, way)
		}
	})
}

func TestOneRanksInfiniteGradientStopsTheStepOnAll(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		groups := groupsOf(t, g, "stages", "shards")
		for _, way := range append(sharded, shardtest.DDP) {
			for _, skips := range []bool{true, false} {
				s := plain(fsdp.Config{Stages: groups[0], MaxNorm: 100, SkipNonFinite: skips}, vectors{{1, 1}}, fmt.Sprint("stage ", groups[0].Rank()))
				s.Rule = optim.Adam{LR: 1}
				x := shardtest.Start(t, groups[1], way, s)
				err := x.Step(vectors{{1, []float64{1, 1, math.Inf(1), 1}[g.Rank()]}})
				assert.Equal(t, !skips, errors.Is(err, optim.ErrNotFinite), err)
				assert.True(t, x.Stats().Skipped)
				assert.Equal(t, vectors{{1, 1}}, x.Values())
				require.NoError(t, x.Step(vectors{{1, -1}}))
				assert.InDeltaSlice(t, []float64{0, 2}, x.Values()[0], 1e-7)
			}
		}
	})
}

// The state is saved before any step too, with fewer rows than ranks, and in the background while training goes on.
func TestEachWayResumesFromEachOtherOnOtherRanks(t *testing.T) {
	s := shardtest.Spec{
		DType: tensor.Float32, Shapes: [][]int{{1, 2}, {}, {5}}, Init: vectors{{1, 2}, {3}, {4, 5, 6, 7, 8}}, Rule: optim.AdamW{LR: 0.1, WeightDecay: 0.1},
	}
	grads := []vectors{{{1, -2}, {4}, {1, 2, 3, 4, 5}}, {{-3, 1}, {-1}, {5, 4, -3, 2, 1}}}
	ways := append(slices.Clone(sharded), shardtest.DDP)
	for _, saving := range ways {
		dir := t.TempDir()
		var want vectors
		c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
			x, saver := shardtest.Start(t, g, saving, s), must(checkpoint.NewSaver(t.Context(), g))
			assert.Contains(t, x.State(), "0.exp_avg_sq")
			for _, step := range grads {
				require.NoError(t, saver.Save(t.Context(), dir, x.State(), nil))
				require.NoError(t, x.Step(step))
			}
			require.NoError(t, saver.Close())
			if values := x.Values(); g.Rank() == 0 {
				want = values
			}
		})
		c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
			for _, loading := range ways {
				x := shardtest.Start(t, g, loading, s)
				must(checkpoint.LoadSharded(t.Context(), g, dir, x.State()))
				require.NoError(t, x.Step(grads[1]))
				assert.Equal(t, want, x.Values(), "%s after %s", loading, saving)
			}
		})
	}
}

func TestAParameterTiedAcrossStagesStartsAsRankZerosAndCanBeSkipped(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		groups, seed := groupsOf(t, g, "stages", "shards"), float64(1+g.Rank())
		for _, way := range sharded {
			s := plain(fsdp.Config{Stages: groups[0], Tied: []string{"0"}}, vectors{{seed, seed}})
			s.Rule = optim.SGD{LR: 1, WeightDecay: 0.5}
			x := shardtest.Start(t, groups[1], way, s)
			require.NoError(t, x.Step(vectors{nil}))
			assert.Equal(t, vectors{{1, 1}}, x.Values(), way)
			require.NoError(t, x.Step([]vectors{{nil}, {{2, 2}}}[groups[0].Rank()]))
			assert.Equal(t, vectors{{-1.5, -1.5}}, x.Values(), way)
		}
	})
}

func TestOneRanksFailureEndsTheStepOfTheWholeMesh(t *testing.T) {
	for _, inPass := range []bool{true, false} {
		c10dtest.RunConfig(t, c10d.Config{Size: 8}, func(t testing.TB, g *c10d.Group) {
			groups := groupsOf(t, g, "stages", "replicas", "shards")
			m := shardtest.Start(t, groups[2], shardtest.New, plain(fsdp.Config{Stages: groups[0], Replicas: groups[1], Tied: []string{"0"}}, vectors{{1, 1}})).Model
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.NoError(t, g.Barrier(ctx))
			err := m.Backward(ctx, 0, func(_, _ []tensor.Tensor) error {
				if inPass && g.Rank() == 0 {
					return errors.New("bad batch")
				}
				return nil
			})
			if !inPass && g.Rank() == 0 {
				cancel()
			}
			err = cmp.Or(err, m.Step(ctx))
			assert.Error(t, err)
			assert.NotErrorIs(t, err, context.DeadlineExceeded)
			require.NoError(t, g.Barrier(t.Context()))
		})
	}
}
