package ddp_test

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

// Training with parts on whole meshes is tested in tests/training.

func vector(name string, value, grad []float64) ddp.Param {
	return ddp.Param{Name: name, Value: tensor.Of(value), Grad: tensor.Of(grad)}
}

func TestAPartIsAveragedOnlyAmongItsHolders(t *testing.T) {
	for _, cfg := range []ddp.Config{{}, {BucketViews: true}, {Hook: ddp.CompressFloat16}, {FindUnused: true}} {
		c10dtest.RunConfig(t, c10d.Config{Size: 4, Backend: "shm"}, func(t testing.TB, g *c10d.Group) {
			ctx, r := t.Context(), float64(g.Rank())
			pair, err := g.Split(ctx, g.Rank()/2, 0)
			require.NoError(t, err)
			values := [][]float64{slices.Repeat([]float64{r}, 2-pair.Rank()), {r}}
			m := ddp.Module{Params: []ddp.Param{vector("expert", values[0], slices.Clone(values[0])), vector("router", values[1], []float64{0})}}
			m.Params[0].Placement = mesh.Placement{Group: pair, Length: 3}
			d, err := ddp.New(ctx, g, m, cfg)
			require.NoError(t, err)
			defer d.Close()
			assert.Equal(t, [][][]float64{{{0, 0}, {0}}, {{1}, {0}}}[pair.Rank()], values)

			var grads [2][]float64
			for i := range grads {
				grad, err := d.Grad(i)
				require.NoError(t, err)
				grads[i], err = tensor.Data[float64](grad)
				require.NoError(t, err)
				grads[i][0] = r
				require.NoError(t, d.Ready(i))
			}
			require.NoError(t, d.Sync(ctx))
			assert.Equal(t, []float64{float64(1 + pair.Rank()), 1.5}, []float64{grads[0][0], grads[1][0]})

			require.NoError(t, ddp.CheckReplicas(ctx, g, m.Params))
			if g.Rank() == 3 {
				values[0][0]++
			}
			assert.ErrorContains(t, ddp.CheckReplicas(ctx, g, m.Params), `parameter 0 ("expert") with checksum`)
			_, err = m.State()
			assert.ErrorContains(t, err, "use Shards")
		})
	}
}

func TestBadPlacementsAreNamedOnEveryRank(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, c := range []struct {
			want      string
			placement mesh.Placement
			cfg       ddp.Config
		}{
			{"has no Group", mesh.Placement{Length: 4}, ddp.Config{}},
			{"has Dim 1, but it has 1 dimensions", mesh.Placement{Group: g, Dim: 1, Length: 4}, ddp.Config{}},
			{"negative Length", mesh.Placement{Group: g, Length: -4}, ddp.Config{}},
			{"mesh.Chunk gives", mesh.Placement{Group: g, Length: 3}, ddp.Config{}},
			{"with Uneven", mesh.Placement{Group: g, Length: 4}, ddp.Config{Uneven: true}},
			{"placed in 2 parts", []mesh.Placement{{}, {Group: g, Length: 4}}[g.Rank()], ddp.Config{}},
		} {
			p := vector("w", make([]float64, 2), make([]float64, 2))
			p.Placement = c.placement
			_, err := ddp.New(t.Context(), g, ddp.Module{Params: []ddp.Param{p}}, c.cfg)
			assert.ErrorContains(t, err, c.want)
			require.NoError(t, g.Err())
		}
	})
}

// train makes steps with constant gradients.
func train(ctx context.Context, d *ddp.DDP, o *optim.Optimizer, steps int) (err error) {
	for step := 0; step < steps && err == nil; step++ {
		if err = d.Sync(ctx); err == nil {
			err = o.Step(ctx)
		}
	}
	return err
}

func TestSyncReportsReplicasThatClipByIgnoredGradients(t *testing.T) {
	for _, mayDiffer := range []bool{false, true} {
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			params := []ddp.Param{vector("own", []float64{0}, []float64{float64(g.Rank())}), vector("w", []float64{0}, []float64{3})}
			d, err := ddp.New(t.Context(), g, ddp.Module{Params: params}, ddp.Config{Ignore: []string{"own"}, MayDiffer: mayDiffer})
			require.NoError(t, err)
			o, err := optim.NewWithConfig(t.Context(), params, optim.SGD{LR: 1}, optim.Config{MaxNorm: 1})
			require.NoError(t, err)
			if err := train(t.Context(), d, o, 2); mayDiffer {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, `differ in step 2: ranks disagree: rank 0 has parameter 1 ("w")`)
				assert.Error(t, g.Err())
			}
		})
	}
}

func TestSyncReportsARateThatOneReplicaSetsLate(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		params := []ddp.Param{vector("w", make([]float64, 1000), slices.Repeat([]float64{1}, 1000))}
		d, err := ddp.New(t.Context(), g, ddp.Module{Params: params}, ddp.Config{})
		require.NoError(t, err)
		o, err := optim.New(params, optim.SGD{LR: 1})
		require.NoError(t, errors.Join(err, train(t.Context(), d, o, 70), o.SetLR(float64(1+g.Rank()))))
		assert.ErrorContains(t, train(t.Context(), d, o, 32), "differ in step 96")
	})
}

func TestTheOptimisersStateFollowsJoinOrItsLackIsReported(t *testing.T) {
	for _, isListed := range []bool{true, false} {
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			ctx, m := t.Context(), ddp.Module{Params: []ddp.Param{vector("w", []float64{0}, []float64{1})}}
			o, err := optim.New(m.Params, optim.SGD{LR: 1, Momentum: 0.5})
			require.NoError(t, err)
			for _, name := range slices.Sorted(maps.Keys(o.State())) {
				if isListed {
					m.Buffers = append(m.Buffers, ddp.Buffer{Name: name, Value: o.State()[name]})
				}
			}
			d, err := ddp.New(ctx, g, m, ddp.Config{Uneven: true, LocalBuffers: true})
			require.NoError(t, err)
			require.NoError(t, errors.Join(train(ctx, d, o, 1+8*g.Rank()), d.Join(ctx)))
			if err := train(ctx, d, o, 7); isListed {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, "set Config.MayDiffer")
			}
		})
	}
}

func TestSaveRefusesParametersAndMomentsThatDiffer(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.safetensors")
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, r := t.Context(), float64(g.Rank())
		m := ddp.Module{Params: []ddp.Param{vector("w", []float64{0}, []float64{r})}, Buffers: []ddp.Buffer{{Name: "mean", Value: tensor.Of([]float64{r})}}}
		state, err := m.State()
		require.NoError(t, errors.Join(err, checkpoint.Save(ctx, g, path, state, nil)))
		o, err := optim.New(m.Params, optim.SGD{LR: 1, Momentum: 0.5})
		require.NoError(t, errors.Join(err, o.Step(ctx)))
		assert.ErrorContains(t, checkpoint.Save(ctx, g, path, state, nil), `rank 1: its tensor "w" differs`)
		assert.ErrorContains(t, checkpoint.Save(ctx, g, path, o.State(), nil), `"w.momentum_buffer" differs`)
		assert.NoError(t, checkpoint.Save(ctx, g, path, []map[string]tensor.Tensor{state, nil}[g.Rank()], nil))
	})
}

func TestDriftInOnePartEndsTheStepOfTheOthers(t *testing.T) {
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		pair, err := g.Split(t.Context(), g.Rank()/2, 0)
		require.NoError(t, err)
		value := make([]float64, 1000)
		p := vector("w", value, make([]float64, 1000))
		p.Placement = mesh.Placement{Group: pair, Length: 2000}
		d, err := ddp.New(t.Context(), g, ddp.Module{Params: []ddp.Param{p}}, ddp.Config{})
		require.NoError(t, err)
		o, err := optim.New([]ddp.Param{p}, optim.SGD{})
		require.NoError(t, err)
		if g.Rank() == 3 {
			copy(value[500:], slices.Repeat([]float64{1}, 100))
		}
		assert.ErrorContains(t, train(t.Context(), d, o, 1), "differ in step 1")
		assert.NotErrorIs(t, pair.Barrier(t.Context()), c10d.ErrPeerLost)
	})
}
