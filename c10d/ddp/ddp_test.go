package ddp

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var backends = []string{"threaded", "shm"}

// must is for code on a rank's goroutine, where require cannot be used; launch reports the panic.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func onRanks(t *testing.T, backend string, n int, fn func(context.Context, *c10d.Group) error) {
	t.Helper()
	require.NoError(t, launch.Threads(t.Context(), n, fn, launch.WithConfig(c10d.Config{Backend: backend})))
}

func param[T tensor.Element](name string, shape ...int) Param {
	n := 1
	for _, size := range shape {
		n *= size
	}
	zeros := func() tensor.Tensor { return must(tensor.Of(make([]T, n)).Reshape(shape...)) }
	return Param{Name: name, Value: zeros(), Grad: zeros()}
}

func TestNewBroadcastsParametersAndBuffers(t *testing.T) {
	onRanks(t, "threaded", 3, func(ctx context.Context, g *c10d.Group) error {
		r := g.Rank()
		weights, grads := []float32{1 + float32(r), 2}, []float32{float32(r), 0}
		frozen, count := []float64{3 + float64(r)}, []int64{4 + int64(r)}
		d := must(New(ctx, g, Module{
			Params:  []Param{{Name: "weights", Value: tensor.Of(weights), Grad: tensor.Of(grads)}, {Name: "frozen", Value: tensor.Of(frozen)}},
			Buffers: []Buffer{{"count", tensor.Of(count)}},
		}, Config{}))
		assert.Equal(t, []float32{1, 2}, weights)
		assert.Equal(t, []float64{3}, frozen)
		assert.Equal(t, []int64{4}, count)
		assert.Equal(t, []float32{float32(r), 0}, grads)
		return d.Close()
	})
}

func TestSyncAveragesEveryLayout(t *testing.T) {
	for _, backend := range backends {
		for name, cfg := range map[string]Config{
			"default": {}, "apart": {BucketBytes: 1}, "mixed": {BucketBytes: 24}, "hook": {Hook: CompressFloat16},
		} {
			t.Run(fmt.Sprint(backend, "/", name), func(t *testing.T) {
				onRanks(t, backend, 3, func(ctx context.Context, g *c10d.Group) error {
					return syncEveryLayout(ctx, t, g, cfg)
				})
			})
		}
	}
}

func syncEveryLayout(ctx context.Context, t *testing.T, g *c10d.Group, cfg Config) error {
	// The gradients are views of memory, all but its middle column, which belongs to nobody.
	memory, wide := make([]float32, 18), make([]float64, 2)
	parts := must(tensor.Of(memory).Split(2, 1, 0, 6, 9))
	square := must(parts[4].Reshape(3, 3))
	grads := []tensor.Tensor{
		parts[0], must(parts[1].Reshape()), tensor.Of(wide), parts[2],
		must(must(parts[3].Reshape(2, 3)).Transpose(0, 1)),
		must(square.Narrow(1, 0, 1)), must(square.Narrow(1, 2, 1)),
	}
	gaps := []int{10, 13, 16}

	var m Module
	for _, grad := range grads {
		p := param[float32]("", grad.Shape()...)
		if grad.DType() == tensor.Float64 {
			p = param[float64]("", grad.Shape()...)
		}
		m.Params = append(m.Params, Param{Value: p.Value, Grad: grad})
	}
	d := must(New(ctx, g, m, cfg))
	for step := range 3 {
		want := make([]float32, len(memory))
		for i := range memory {
			memory[i], want[i] = float32(100*g.Rank()+i+step), float32(100+i+step)
			if slices.Contains(gaps, i) {
				want[i] = memory[i]
			}
		}
		wide[0], wide[1] = float64(g.Rank()), float64(step)
		assert.NoError(t, d.Sync(ctx))
		assert.Equal(t, want, memory)
		assert.Equal(t, []float64{1, float64(step)}, wide)
	}
	return d.Close()
}

// layout returns the parameters in each bucket.
func layout(d *DDP) [][]int {
	params := make([][]int, len(d.buckets))
	for i, b := range d.buckets {
		for _, s := range b.slots {
			params[i] = append(params[i], s.params...)
		}
	}
	return params
}

func TestBucketLayout(t *testing.T) {
	const mib = 1 << 20 / 4 // in elements
	m := Module{Params: []Param{
		param[float32]("0", 1), param[float32]("1", 24*mib), param[float32]("2", mib),
		param[float64]("3", 1), param[float32]("4", mib-1), param[float32]("5", 1),
	}}
	for bucketBytes, want := range map[int][][]int{
		0:        {{5, 4}, {3}, {2, 1}, {0}},
		25 << 20: {{3}, {5, 4, 2, 1}, {0}},
	} {
		onRanks(t, "threaded", 1, func(ctx context.Context, g *c10d.Group) error {
			d := must(New(ctx, g, m, Config{BucketBytes: bucketBytes}))
			assert.Equal(t, want, layout(d))
			return d.Close()
		})
	}
}

func TestTiedParameters(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		r := float32(g.Rank())
		values, shared, own := []float32{r, 1, 2, 3 + r}, []float32{0, 2 * r, 4 * r, 0}, []float32{6 * r, 0, 0, 0}
		value, grad := must(tensor.Of(values).Reshape(2, 2)), must(tensor.Of(shared).Reshape(2, 2))
		d := must(New(ctx, g, Module{Params: []Param{
			{Name: "embedding", Value: value, Grad: grad},
			{Name: "again", Value: value, Grad: grad},
			{Name: "transposed", Value: must(value.Transpose(0, 1)), Grad: must(grad.Transpose(0, 1))},
			{Name: "with its own gradient", Value: tensor.Of(values), Grad: tensor.Of(own)},
		}}, Config{BucketBytes: 1}))
		assert.Len(t, d.buckets, 2)
		assert.NoError(t, d.Sync(ctx))
		assert.Equal(t, []float32{0, 1, 2, 3}, values)
		assert.Equal(t, []float32{0, 1, 2, 0}, shared)
		assert.Equal(t, []float32{3, 0, 0, 0}, own)
		return d.Close()
	})
}

func TestSetGrad(t *testing.T) {
	for _, bucketBytes := range []int{0, 1} {
		onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
			first := []float32{float32(g.Rank())}
			m := Module{Params: []Param{param[float32]("a", 1), param[float32]("b", 1), param[float32]("c", 1)}}
			m.Params[0].Grad, m.Params[2].Grad = tensor.Of(first), tensor.Tensor{}
			d := must(New(ctx, g, m, Config{BucketBytes: bucketBytes}))

			moved := []float32{float32(4 * g.Rank())}
			assert.NoError(t, d.SetGrad(0, tensor.Of(moved)))
			for want, err := range map[string]error{
				"no parameter 3":              d.SetGrad(3, tensor.Of(moved)),
				"no parameter -1":             d.SetGrad(-1, tensor.Of(moved)),
				`parameter 2 ("c") is frozen`: d.SetGrad(2, tensor.Of(moved)),
				"the gradient is float32[2]":  d.SetGrad(0, tensor.Of([]float32{1, 2})),
				"the zero Tensor":             d.SetGrad(0, tensor.Tensor{}),
			} {
				assert.ErrorIs(t, err, c10d.ErrInvalid)
				assert.ErrorContains(t, err, want)
			}
			assert.NoError(t, d.Sync(ctx))
			assert.Equal(t, []float32{2}, moved)
			assert.Equal(t, []float32{float32(g.Rank())}, first)
			return d.Close()
		})
	}
}

func TestUseAfterClose(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		m := Module{Params: []Param{param[float32]("a", 1), param[float32]("b", 1)}}
		d := must(New(ctx, g, m, Config{}))
		assert.NoError(t, d.Close())
		assert.NoError(t, d.Close())
		assert.ErrorIs(t, d.Sync(ctx), c10d.ErrClosed)
		assert.ErrorIs(t, d.SetGrad(0, m.Params[0].Grad), c10d.ErrClosed)
		assert.ErrorIs(t, d.Ready(0), c10d.ErrClosed)
		assert.ErrorIs(t, d.Join(ctx), c10d.ErrClosed)
		assert.ErrorIs(t, d.SyncBuffers(ctx), c10d.ErrClosed)
		return g.Barrier(ctx)
	})
}

// In each case rank 1 cannot take part in Sync. Rank 0 must hear of it, and not wait.
func TestSyncFailsWithItsPeer(t *testing.T) {
	cases := map[string]struct {
		fail func(context.Context, *c10d.Group, *DDP, Module)
		want error
	}{
		"closed group": {func(_ context.Context, g *c10d.Group, _ *DDP, _ Module) {
			assert.NoError(t, g.Close())
		}, c10d.ErrPeerLost},
		"freed gradient in a bucket": {func(ctx context.Context, _ *c10d.Group, d *DDP, m Module) {
			assert.NoError(t, m.Params[0].Grad.Free())
			assert.ErrorContains(t, d.Sync(ctx), "freed")
		}, c10d.ErrAborted},
	}
	for name, c := range cases {
		for _, backend := range backends {
			t.Run(name+"/"+backend, func(t *testing.T) {
				built := make(chan struct{})
				onRanks(t, backend, 2, func(ctx context.Context, g *c10d.Group) error {
					m := Module{Params: []Param{param[float32]("a", 1), param[float32]("b", 1), param[float32]("c", 4)}}
					m.Params[0].Grad = must(tensor.New(tensor.CPU, tensor.Float32, 1))
					d := must(New(ctx, g, m, Config{BucketBytes: 8}))
					if g.Rank() == 1 {
						<-built
						c.fail(ctx, g, d, m)
					} else {
						close(built)
						assert.ErrorIs(t, d.Sync(ctx), c.want)
					}
					assert.NoError(t, m.Params[0].Grad.Free())
					return d.Close()
				})
			})
		}
	}
}

func TestPlainSlicesTrainAlikeOnOneAndFourRanks(t *testing.T) {
	const rows, steps, rate = 32, 100, 0.1
	truth := []float32{2, -3, 0.5}
	dot := func(a, b []float32) (sum float32) {
		for i := range a {
			sum += a[i] * b[i]
		}
		return sum
	}
	fit := func(ranks int) [][]float32 {
		result := make([][]float32, ranks)
		onRanks(t, "threaded", ranks, func(ctx context.Context, g *c10d.Group) error {
			w, grad := []float32{float32(g.Rank()), 0, 0}, make([]float32, 3)
			d := must(New(ctx, g, Module{Params: []Param{{Name: "w", Value: tensor.Of(w), Grad: tensor.Of(grad)}}}, Config{}))
			rng := rand.New(rand.NewPCG(1, 2))
			for range steps {
				clear(grad)
				for row := range rows {
					x := []float32{float32(rng.NormFloat64()), float32(rng.NormFloat64()), 1}
					if row%ranks != g.Rank() {
						continue
					}
					for i := range grad {
						grad[i] += (dot(w, x) - dot(truth, x)) * x[i] / float32(rows/ranks)
					}
				}
				if err := d.Sync(ctx); err != nil {
					return err
				}
				for i := range w {
					w[i] -= rate * grad[i]
				}
			}
			result[g.Rank()] = w
			return d.Close()
		})
		return result
	}
	one, four := fit(1)[0], fit(4)
	assert.InDeltaSlice(t, truth, one, 1e-3)
	assert.InDeltaSlice(t, one, four[0], 1e-6)
	for _, w := range four[1:] {
		assert.Equal(t, four[0], w)
	}
}
