//go:build gpu

package gpu

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/tensor"
)

// descriptionBytes bounds what goes to the GPU to describe one reduction of a few ranks.
const descriptionBytes = 128

// traffic is what the doubles have counted, in all processes.
type traffic struct{ toHost, toDevice, onDevice, kernels, synchronizations, allocations int64 }

func trafficOf(fn func()) traffic {
	p := gpudoubles.Shared
	count := func() traffic {
		return traffic{p.BytesToHost.Load(), p.BytesToDevice.Load(), p.BytesOnDevice.Load(), p.Kernels.Load(), p.Synchronizations.Load(), p.Allocations.Load()}
	}
	a := count()
	fn()
	b := count()
	return traffic{b.toHost - a.toHost, b.toDevice - a.toDevice, b.onDevice - a.onDevice, b.kernels - a.kernels, b.synchronizations - a.synchronizations, b.allocations - a.allocations}
}

// trafficOfRanks counts what all ranks do in fn, and nothing that one does before or after.
func trafficOfRanks(t testing.TB, g *c10d.Group, fn func()) traffic {
	meet := func() { require.NoError(t, g.AllReduce(t.Context(), tensor.Of([]int32{0}), c10d.Sum)) }
	meet()
	defer meet()
	return trafficOf(func() {
		meet()
		fn()
		meet()
	})
}

// columns returns a matrix of n elements on the first GPU whose rows are not adjacent.
func columns(t testing.TB, n int) tensor.Tensor {
	whole, err := zeros(t, 0, tensor.Float32, 2*n).Reshape(4, n/2)
	require.NoError(t, err)
	view, err := whole.Narrow(1, 1, n/4)
	require.NoError(t, err)
	return view
}

func TestOneRankKeepsTheDataOnItsGPU(t *testing.T) {
	needDoubles(t)
	for _, backend := range []string{"threaded", "shm"} {
		c10dtest.RunConfig(t, c10d.Config{Backend: backend, Size: 1}, func(t testing.TB, g *c10d.Group) {
			for _, n := range []int{1, 1000, 1_000_000} {
				ctx, rng := t.Context(), rand.New(rand.NewPCG(1, 2))
				values := make([]float32, n)
				for i := range values {
					values[i] = rng.Float32()
				}
				x := on(t, gpuOf(0), values...)
				for name, call := range map[string]func(y tensor.Tensor) error{
					"Broadcast":     func(y tensor.Tensor) error { return g.Broadcast(ctx, y, 0) },
					"AllReduce":     func(y tensor.Tensor) error { return g.AllReduce(ctx, y, c10d.Avg) },
					"Reduce":        func(y tensor.Tensor) error { return g.Reduce(ctx, y, c10d.Sum, 0) },
					"Coalesced":     func(y tensor.Tensor) error { return g.AllReduceCoalesced(ctx, []tensor.Tensor{x, y}, c10d.Avg, 1<<30) },
					"AllGather":     func(y tensor.Tensor) error { return g.AllGather(ctx, y, x) },
					"ReduceScatter": func(y tensor.Tensor) error { return g.ReduceScatter(ctx, y, x, c10d.Sum) },
					"AllToAll":      func(y tensor.Tensor) error { return g.AllToAll(ctx, y, x) },
					"Gather":        func(y tensor.Tensor) error { return g.Gather(ctx, y, x, 0) },
					"Scatter":       func(y tensor.Tensor) error { return g.Scatter(ctx, y, x, 0) },
				} {
					y := zeros(t, 0, tensor.Float32, n)
					if name == "Broadcast" || name == "AllReduce" || name == "Reduce" || name == "Coalesced" {
						require.NoError(t, tensor.Copy(y, x))
					}
					got := trafficOf(func() { require.NoError(t, call(y)) })
					assert.Zero(t, got.toHost, "%s of %d on %s", name, n, backend)
					assert.LessOrEqual(t, got.toDevice, got.kernels*descriptionBytes, "%s of %d on %s", name, n, backend)
					assert.True(t, assert.ObjectsAreEqual(values, read[float32](t, y)), "%s of %d on %s", name, n, backend)
				}
			}
		})
	}
}

// The parts are longer than a step that needs scratch memory, and the second is not aligned to a vector.
func TestRanksOnOneGPUReduceInOnePass(t *testing.T) {
	needDoubles(t)
	const ranks, part = 2, 5_000_003
	c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: ranks}, func(t testing.TB, g *c10d.Group) {
		dst, all := zeros(t, 0, tensor.Float32, part), zeros(t, 0, tensor.Float32, ranks*part)
		for _, c := range []struct {
			name  string
			parts int // that a rank reads and writes
			call  func() error
		}{
			{"ReduceScatter", ranks + 1, func() error { return g.ReduceScatter(t.Context(), dst, all, c10d.Sum) }},
			{"AllReduce", ranks + ranks, func() error { return g.AllReduce(t.Context(), all, c10d.Sum) }},
		} {
			got := trafficOfRanks(t, g, func() { require.NoError(t, c.call()) })
			assert.EqualValues(t, ranks, got.kernels, c.name)
			assert.InDelta(t, ranks*c.parts*part*4, got.onDevice, ranks*descriptionBytes, c.name)
			assert.Zero(t, got.toHost, c.name)
			assert.LessOrEqual(t, got.toDevice, int64(ranks*descriptionBytes), c.name)
			assert.LessOrEqual(t, got.synchronizations, int64(2*ranks), c.name)
			assert.LessOrEqual(t, got.allocations, int64(2*ranks), "%s: only a new stream allocates, for its descriptions", c.name)
		}
	})
}

// Each way builds a model, and makes a step that zeroes gradients and clips them.
func TestTrainingKeepsTheDataOnTheGPU(t *testing.T) {
	needDoubles(t)
	const n = 400_000
	rule := optim.AdamW{LR: 0.1}
	module := func(t testing.TB) ddp.Module {
		return ddp.Module{Params: []ddp.Param{
			{Name: "a", Value: zeros(t, 0, tensor.Float32, n), Grad: zeros(t, 0, tensor.Float32, n)},
			{Name: "b", Value: zeros(t, 0, tensor.Float32, n), Grad: zeros(t, 0, tensor.Float32, n)},
		}}
	}
	for name, train := range map[string]func(testing.TB, *c10d.Group){
		"ddp": func(t testing.TB, g *c10d.Group) {
			ctx, m := t.Context(), module(t)
			d, err := ddp.New(ctx, g, m, ddp.Config{FindUnused: true, Hook: ddp.CompressBFloat16})
			require.NoError(t, err)
			o, err := optim.NewWithConfig(ctx, m.Params, rule, optim.Config{MaxNorm: 1})
			require.NoError(t, err)
			require.NoError(t, d.Ready(g.Rank()))
			require.NoError(t, d.Sync(ctx))
			require.NoError(t, o.Step(ctx))
			require.NoError(t, ddp.CheckReplicas(ctx, g, m.Params))
			require.NoError(t, o.Close())
			require.NoError(t, d.Close())
		},
		"fsdp.Wrap": func(t testing.TB, g *c10d.Group) {
			m, err := fsdp.Wrap(t.Context(), g, module(t), rule, fsdp.Config{Device: gpuOf(0), MaxNorm: 1})
			require.NoError(t, err)
			require.NoError(t, m.Step(t.Context()))
			require.NoError(t, m.Close())
		},
		"fsdp.New": func(t testing.TB, g *c10d.Group) {
			units := []fsdp.Unit{{Params: []fsdp.Param{{Name: "a", DType: tensor.Float32, Shape: []int{n}}}}}
			m, err := fsdp.New(t.Context(), g, units, rule, fsdp.Config{Device: gpuOf(0), MaxNorm: 1, Wire: tensor.BFloat16})
			require.NoError(t, err)
			require.NoError(t, m.Forward(t.Context(), 0, func([]tensor.Tensor) error { return nil }))
			require.NoError(t, m.Backward(t.Context(), 0, func(_, _ []tensor.Tensor) error { return nil }))
			require.NoError(t, m.Step(t.Context()))
			require.NoError(t, m.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			for size := 1; size <= 2; size++ {
				got := trafficOf(func() { c10dtest.RunConfig(t, c10d.Config{Backend: "threaded", Size: size}, train) })
				t.Logf("%d ranks: %+v", size, got)
				assert.Less(t, got.toHost+got.toDevice, int64(n*4/100), "on %d ranks, against a hundredth of one parameter", size)
			}
		})
	}
}

func TestViewsStayOnTheGPU(t *testing.T) {
	needDoubles(t)
	const n = 40_000
	value, grad, halves := columns(t, n), columns(t, n), zeros(t, 0, tensor.Float16, n)
	o, err := optim.NewWithConfig(t.Context(), []ddp.Param{{Name: "w", Value: value, Grad: grad}}, optim.Adam{LR: 1}, optim.Config{MaxNorm: 1})
	require.NoError(t, err)
	defer o.Close()
	got := trafficOf(func() {
		require.NoError(t, tensor.Convert(grad, halves))
		require.NoError(t, o.Step(t.Context()))
		require.NoError(t, tensor.Convert(halves, value))
	})
	assert.EqualValues(t, 16*8, got.toHost, "the norm's last sums")
	assert.Zero(t, got.toDevice)
}
