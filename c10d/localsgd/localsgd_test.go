package localsgd_test

import (
	"context"
	"errors"
	"maps"
	"math"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

var diloco = optim.SGD{LR: 0.7, Momentum: 0.9, Nesterov: true}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func moduleOf(weights []float64) ddp.Module {
	return ddp.Module{Params: []ddp.Param{{Name: "w", Value: tensor.Of(weights)}}}
}

// A replica has gradients that depend on its weights, its buffer, its rank and the step.
type replica struct {
	weights, grads, mean []float32
	module               ddp.Module
	inner                *optim.Optimizer
	*localsgd.Averager
}

func newReplica(t testing.TB, g *c10d.Group, cfg localsgd.Config) *replica {
	r := &replica{weights: []float32{1, 2, float32(g.Rank())}, grads: make([]float32, 3), mean: []float32{0}}
	r.module.Params = []ddp.Param{{Name: "w", Value: tensor.Of(r.weights), Grad: tensor.Of(r.grads)}}
	r.module.Buffers = []ddp.Buffer{{Name: "mean", Value: tensor.Of(r.mean)}}
	r.inner = must(optim.New(r.module.Params, optim.AdamW{LR: 0.1, WeightDecay: 0.1}))
	r.Averager = must(localsgd.New(t.Context(), g, r.module, cfg))
	return r
}

func (r *replica) train(t testing.TB, g *c10d.Group, from, to int) {
	for step := from; step < to; step++ {
		for i, w := range r.weights {
			r.grads[i] = w + r.mean[0] + 3*float32(math.Sin(float64(step*(i+1)+5*g.Rank())))
		}
		r.mean[0] = (r.mean[0] + r.grads[0]) / 2
		require.NoError(t, r.inner.Step(t.Context()))
		require.NoError(t, r.Step(t.Context()))
	}
}

func (r *replica) shards() map[string]checkpoint.Shard { return must(r.Shards(must(r.inner.Shards()))) }

func TestOnlyTheEndOfARoundCommunicates(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		for _, device := range []tensor.Device{tensor.CPU, tensor.Virtual(g.Rank())} {
			rank := float64(g.Rank())
			w, frozen, buffer := must(tensor.New(device, tensor.Float64, 1)), []float64{5 + rank}, []int{7 + g.Rank()}
			t.Cleanup(func() { assert.NoError(t, w.Free()) })
			add := func(x float64) float64 {
				value := []float64{0}
				require.NoError(t, tensor.Copy(tensor.Of(value), w))
				value[0] += x
				require.NoError(t, tensor.Copy(w, tensor.Of(value)))
				return value[0]
			}
			add(10 + rank)
			frozenThere := must(tensor.New(device, tensor.Float64, 1))
			t.Cleanup(func() { assert.NoError(t, frozenThere.Free()) })
			require.NoError(t, tensor.Copy(frozenThere, tensor.Of(frozen)))
			a := must(localsgd.New(t.Context(), g, ddp.Module{
				Params:  []ddp.Param{{Name: "w", Value: w, Grad: w}, {Name: "tied", Value: w, Grad: w}, {Name: "frozen", Value: frozenThere}},
				Buffers: []ddp.Buffer{{Name: "buffer", Value: tensor.Of(buffer)}},
			}, localsgd.Config{Every: 2, Outer: optim.SGD{LR: 0.5, Momentum: 0.5}}))
			require.NoError(t, tensor.Copy(tensor.Of(frozen), frozenThere))
			assert.Equal(t, []any{10.0, 5.0, 7}, []any{add(0), frozen[0], buffer[0]})
			assert.NotContains(t, a.State(), "frozen.outer")
			assert.NotContains(t, a.State(), "tied.outer")

			ended, cancel := context.WithCancel(t.Context())
			cancel()
			// A round adds 4 on average, so the momentum is 4 and then 6.
			for _, want := range []float64{12, 15} {
				buffer[0] = g.Rank()
				own := add(1 + 2*rank)
				require.NoError(t, a.Step(ended))
				assert.Equal(t, own, add(0))
				add(1 + 2*rank)
				require.NoError(t, a.Step(t.Context()))
				assert.Equal(t, []any{want, g.Rank()}, []any{add(0), buffer[0]})
			}
			require.NoError(t, a.Close())
			require.NoError(t, a.Close())
			assert.ErrorIs(t, a.Step(t.Context()), c10d.ErrClosed)
			assert.ErrorIs(t, a.Start(t.Context(), g), c10d.ErrClosed)
		}
	})
}

func TestInt8RoundsTheChangeAndNotTheWeight(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		weights := []float64{1000, 0.001}
		a := must(localsgd.New(t.Context(), g, moduleOf(weights), localsgd.Config{Every: 1, Hook: ddp.CompressInt8}))
		weights[0] += 127.0 / 1024
		weights[1] += (2*float64(g.Rank()) + 0.25) / 1024
		require.NoError(t, a.Step(t.Context()))
		assert.InDeltaSlice(t, []float64{1000 + 127.0/1024, 0.001 + 1.0/1024}, weights, 1e-8)
	})
}

func TestShardsResumeToTheBitAtAnyStep(t *testing.T) {
	const steps = 9
	for _, cfg := range []localsgd.Config{{Every: 3}, {Every: 3, Outer: diloco, Hook: ddp.CompressInt8}, {Every: 2, Outer: optim.Adam{LR: 0.1}}} {
		dir := t.TempDir()
		c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
			want := newReplica(t, g, cfg)
			want.train(t, g, 0, steps)
			for _, stop := range []int{0, 1, 3, 4, 5} {
				first, second := newReplica(t, g, cfg), newReplica(t, g, cfg)
				first.train(t, g, 0, stop)
				require.NoError(t, checkpoint.SaveSharded(t.Context(), g, dir, first.shards(), nil))
				must(checkpoint.LoadSharded(t.Context(), g, dir, second.shards()))
				second.train(t, g, stop, steps)
				require.Equal(t, want.weights, second.weights, stop)
			}
		})
		for _, size := range []int{2, 4} {
			c10dtest.Run(t, size, func(t testing.TB, g *c10d.Group) {
				_, err := checkpoint.LoadSharded(t.Context(), g, dir, newReplica(t, g, cfg).shards())
				assert.ErrorIs(t, err, c10d.ErrMismatch)
				assert.ErrorContains(t, err, "replica")
			})
		}
	}
}

func TestRanksWithNoCommonFolderResumeFromTheirOwn(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		cfg, alone := localsgd.Config{Every: 3, Outer: diloco}, must(g.Split(t.Context(), g.Rank(), 0))
		older, newer := t.TempDir(), t.TempDir()
		first, second := newReplica(t, g, cfg), newReplica(t, g, cfg)
		first.train(t, g, 0, 1)
		require.NoError(t, checkpoint.SaveSharded(t.Context(), alone, older, first.shards(), nil))
		first.train(t, g, 1, 4)
		require.NoError(t, checkpoint.SaveSharded(t.Context(), alone, newer, first.shards(), nil))
		first.train(t, g, 4, 6)
		must(checkpoint.LoadSharded(t.Context(), alone, newer, second.shards()))
		second.train(t, g, 4, 6)
		assert.Equal(t, first.weights, second.weights)

		must(checkpoint.LoadSharded(t.Context(), alone, []string{older, newer}[g.Rank()], second.shards()))
		require.NoError(t, second.Step(t.Context()))
		assert.ErrorContains(t, second.Step(t.Context()), "from the same save")
	})
}

func TestStateServesAnyNumberOfRanksAfterARound(t *testing.T) {
	cfg, path := localsgd.Config{Every: 2, Outer: diloco}, filepath.Join(t.TempDir(), "run.safetensors")
	state := func(r *replica) map[string]tensor.Tensor {
		tensors := must(r.module.State())
		maps.Copy(tensors, r.State())
		return tensors
	}
	var want []float32
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		r := newReplica(t, g, cfg)
		r.train(t, g, 0, 3)
		assert.ErrorIs(t, checkpoint.Save(t.Context(), g, path, state(r), nil), c10d.ErrMismatch, "it would lose rank 1's steps")
		r.train(t, g, 3, 4)
		require.NoError(t, checkpoint.Save(t.Context(), g, path, state(r), nil))
		require.NoError(t, errors.Join(r.Step(t.Context()), r.Step(t.Context()))) // Only the momentum moves the weights.
		if g.Rank() == 0 {
			want = r.weights
		}
	})
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		r := newReplica(t, g, cfg)
		must(checkpoint.Load(t.Context(), g, path, state(r)))
		require.NotEqual(t, want, r.weights)
		require.NoError(t, errors.Join(r.Step(t.Context()), r.Step(t.Context())))
		assert.Equal(t, want, r.weights)
	})
}

func TestAFailedRoundChangesNothingShared(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		weights, fails := []float64{1}, true
		a := must(localsgd.Prepare(moduleOf(weights), localsgd.Config{Every: 1, Outer: optim.SGD{LR: 1, Momentum: 0.5}, Hook: func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) {
			if fails && g.Rank() == 1 {
				return 0, errors.New("out of ideas")
			}
			return ddp.CompressBFloat16(ctx, g, b)
		}}))
		assert.ErrorContains(t, a.Step(t.Context()), "call Start")
		doomed := must(g.Split(t.Context(), 0, 0))
		require.NoError(t, a.Start(t.Context(), doomed))
		require.NoError(t, g.Barrier(t.Context()))
		weights[0] = 100
		require.Error(t, a.Step(t.Context()))
		require.Error(t, doomed.Err())
		assert.Equal(t, 100.0, weights[0])

		fails = false
		require.NoError(t, a.Start(t.Context(), g))
		assert.Equal(t, 1.0, weights[0])
		weights[0] = 3
		require.NoError(t, a.Step(t.Context()))
		assert.Equal(t, 3.0, weights[0])
	})
}

func TestOneRanksMistakeFailsNewOnAll(t *testing.T) {
	type change = func(*ddp.Module, *localsgd.Config)
	add := func(name string, value tensor.Tensor) change {
		return func(m *ddp.Module, _ *localsgd.Config) {
			m.Params = append(m.Params, ddp.Param{Name: name, Value: value})
		}
	}
	set := func(to localsgd.Config) change { return func(_ *ddp.Module, cfg *localsgd.Config) { *cfg = to } }
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		weights := []float64{float64(g.Rank()), 0}
		for _, c := range []struct {
			change
			kind error
			text string
		}{
			{set(localsgd.Config{}), c10d.ErrInvalid, "Every is 0"},
			{set(localsgd.Config{Every: 2, Outer: optim.SGD{Momentum: 0.9}}), c10d.ErrInvalid, "LR of 0"},
			{set(localsgd.Config{Every: 2, Outer: optim.SGD{LR: -1}}), c10d.ErrInvalid, "the outer optimiser"},
			{set(localsgd.Config{Every: 3}), c10d.ErrMismatch, "Every 3"},
			{set(localsgd.Config{Every: 2, Outer: diloco}), c10d.ErrMismatch, "outer rule"},
			{set(localsgd.Config{Every: 2, Hook: ddp.CompressInt8}), c10d.ErrMismatch, "Hook"},
			{add("b", tensor.Of([]float32{0})), c10d.ErrMismatch, `"b"`},
			{add("w", tensor.Of([]float32{0})), c10d.ErrInvalid, "one name"},
			{add("localsgd.steps", tensor.Of([]float32{0})), c10d.ErrInvalid, "rename it"},
			{add("b", tensor.Of(weights[1:])), c10d.ErrInvalid, "overlap in part"},
			{add("b", tensor.Tensor{}), c10d.ErrInvalid, "no Value"},
			{add("b", must(tensor.New(tensor.CPU, tensor.BFloat16, 1))), c10d.ErrInvalid, "bfloat16"},
			{func(m *ddp.Module, _ *localsgd.Config) { m.Params = nil }, c10d.ErrInvalid, "no parameters"},
		} {
			m, cfg := moduleOf(weights), localsgd.Config{Every: 2}
			if g.Rank() == 1 {
				c.change(&m, &cfg)
			}
			_, err := localsgd.New(t.Context(), g, m, cfg)
			assert.ErrorIs(t, err, c.kind)
			assert.ErrorContains(t, err, c.text)
			require.NoError(t, g.Err())
			require.Equal(t, float64(g.Rank()), weights[0])
		}
		_, err := localsgd.New(t.Context(), nil, moduleOf(weights), localsgd.Config{Every: 1})
		assert.ErrorIs(t, err, c10d.ErrInvalid)

		a := must(localsgd.New(t.Context(), g, moduleOf(weights), localsgd.Config{Every: 1}))
		for _, name := range []string{"w", "w.outer"} {
			_, err = a.Shards(map[string]checkpoint.Shard{name: {Tensor: tensor.Of([]float64{0, 0})}})
			assert.ErrorIs(t, err, c10d.ErrInvalid, name)
		}
	})
}

func TestPartsAreAveragedAmongTheirReplicas(t *testing.T) {
	dir := t.TempDir()
	c10dtest.Run(t, 4, func(t testing.TB, g *c10d.Group) {
		grid := must(mesh.New(t.Context(), g, mesh.Dim{Name: "replicas", Size: 2}, mesh.Dim{Name: "tensor", Size: 2}))
		replicas, parts := must(grid.Group(t.Context(), "replicas")), must(grid.Group(t.Context(), "tensor"))
		weights := []float64{0}
		m := moduleOf(weights)
		m.Params[0].Placement = mesh.Placement{Group: parts, Length: 2}
		_, err := localsgd.New(t.Context(), g, m, localsgd.Config{Every: 1})
		require.ErrorContains(t, err, "the replicas alone")

		a := must(localsgd.New(t.Context(), replicas, m, localsgd.Config{Every: 1}))
		weights[0] = float64(g.Rank())
		require.NoError(t, a.Step(t.Context()))
		require.NoError(t, checkpoint.SaveSharded(t.Context(), g, dir, must(a.Shards(nil)), nil))
		whole := make([]float64, 2)
		_, _, err = checkpoint.LoadPartial(t.Context(), g, dir, map[string]checkpoint.Shard{"w.outer": {Tensor: tensor.Of(whole)}})
		require.NoError(t, err)
		assert.Equal(t, []float64{1, 2}, whole)
	})
}
