package ddptest

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/tensor"
)

// RequireClose compares two sets of tensors within 1e-12.
func RequireClose(t testing.TB, want, got Named) {
	t.Helper()
	require.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(maps.Keys(got)))
	for name := range want {
		require.Len(t, got[name], len(want[name]), name)
		require.InDeltaSlice(t, want[name], got[name], 1e-12, name)
	}
}

const (
	inputs, hidden, outputs = 5, 7, 2
	rankRows, steps         = 3, 6
)

func normal(rng *rand.Rand, n int) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = rng.NormFloat64()
	}
	return values
}

func randomModel(t testing.TB, seed int, first, second tensor.Device) *Model {
	rng := rand.New(rand.NewPCG(uint64(seed), 0))
	return NewModel(t, Named{
		"w1": normal(rng, hidden*inputs), "b1": normal(rng, hidden),
		"w2": normal(rng, outputs*hidden), "b2": normal(rng, outputs),
	}, first, second)
}

// train steps on rows [from, to) of each batch, and closes d.
func (m *Model) train(d *ddp.DDP, batchRows, from, to int) Named {
	rng := rand.New(rand.NewPCG(1, 1))
	for range steps {
		x, y := normal(rng, batchRows*inputs), normal(rng, batchRows*outputs)
		m.Pass(d, x[from*inputs:to*inputs], y[from*outputs:to*outputs])
		m.Step(d, 0.1, 0)
	}
	require.NoError(m.t, d.Close())
	return m.State()
}

func (m *Model) requireLikeOneCPU(g *c10d.Group, d *ddp.DDP) {
	t, rows := m.t, g.Size()*rankRows
	got := m.train(d, rows, g.Rank()*rankRows, (g.Rank()+1)*rankRows)
	require.NoError(t, ddp.CheckReplicas(t.Context(), g, m.Params))

	alone, err := c10d.Init(t.Context(), c10d.Config{Backend: "threaded", Size: 1, Store: store.NewMemory()})
	require.NoError(t, err)
	defer func() { require.NoError(t, alone.Close()) }()
	whole := randomModel(t, 0, tensor.CPU, tensor.CPU)
	before := whole.State()
	d, err = ddp.New(t.Context(), alone, whole.Module, ddp.Config{})
	require.NoError(t, err)
	RequireClose(t, whole.train(d, rows, 0, rows), got)
	require.NotEqual(t, before, got)
}

// CheckTwoDevices trains a module that is split over two of this rank's devices, and compares it
// with the same model on one CPU with the whole batch.
func CheckTwoDevices(t testing.TB, g *c10d.Group, first, second tensor.Device) {
	for _, cfg := range []ddp.Config{{}, {BucketBytes: 1}, {BucketViews: true}} {
		m := randomModel(t, g.Rank(), first, second)
		d, err := ddp.New(t.Context(), g, m.Module, cfg)
		require.NoError(t, err)
		m.requireLikeOneCPU(g, d)
	}
}

// CheckReplicate does the same for a module on one device, where its inputs and outputs must arrive.
func CheckReplicate(t testing.TB, g *c10d.Group, device tensor.Device) {
	m := randomModel(t, g.Rank(), device, device)
	m.Forward = func(ctx context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error) {
		require.Equal(t, device, inputs[0].Device())
		return m.forward(ctx, inputs...)
	}
	d, err := ddp.Replicate(t.Context(), g, m.Module, device, ddp.Config{})
	require.NoError(t, err)
	results, err := d.Forward(t.Context(), tensor.Of(make([]float64, inputs)))
	require.NoError(t, err)
	require.Equal(t, device, results[0].Device())
	m.requireLikeOneCPU(g, d)

	_, err = ddp.Replicate(t.Context(), g, m.Module, tensor.Virtual(15), ddp.Config{})
	require.ErrorIs(t, err, c10d.ErrInvalid)
	require.ErrorContains(t, err, "not on virtual:15")
}

// CheckCompression averages gradients on a device through each hook that compresses.
func CheckCompression(t testing.TB, g *c10d.Group, device tensor.Device) {
	for _, hook := range []ddp.Hook{ddp.CompressFloat16, ddp.CompressBFloat16} {
		m := NewModel(t, Named{"w1": {0, 0}}, device, device)
		d, err := ddp.New(t.Context(), g, m.Module, ddp.Config{Hook: hook})
		require.NoError(t, err)
		// Two of the second would overflow float16.
		m.write(m.Params[0].Grad, []float64{float64(2*g.Rank()+1) + 1e-5, 49152})
		require.NoError(t, d.Sync(t.Context()))
		require.Equal(t, []float64{float64(g.Size()), 49152}, Read(t, m.Params[0].Grad))
		require.Equal(t, 4, d.Stats().Bytes)
		require.NoError(t, d.Close())
	}

	m := NewModel(t, Named{"w1": {0, 0}}, device, device)
	d, err := ddp.New(t.Context(), g, m.Module, ddp.Config{Hook: ddp.CompressInt8})
	require.NoError(t, err)
	m.write(m.Params[0].Grad, []float64{float64(2*g.Rank()+1) + 0.25, 127})
	require.NoError(t, d.Sync(t.Context()))
	require.InDeltaSlice(t, []float64{float64(g.Size()), 127}, Read(t, m.Params[0].Grad), 1e-4)
	require.NoError(t, d.Close())
}
