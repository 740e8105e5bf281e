package ddp

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/tensor"
)

// vectors returns a module with a parameter of each length.
func vectors(lengths ...int) (m Module) {
	for _, n := range lengths {
		m.Params = append(m.Params, param[float32]("", n))
	}
	return m
}

func gradOf(d *DDP, param int) []float32 { return must(tensor.Data[float32](must(d.Grad(param)))) }

func fill(values []float32, v int) {
	for i := range values {
		values[i] = float32(v)
	}
}

func TestGradientsArriveFromAnyGoroutineInAnyOrder(t *testing.T) {
	for _, backend := range backends {
		for _, cfg := range []Config{{}, {BucketViews: true}, {Hook: CompressBFloat16}, {Hook: CompressFloat16, BucketViews: true}} {
			cfg.BucketBytes = 2000
			onRanks(t, backend, 2, func(ctx context.Context, g *c10d.Group) error {
				alone := groupext.Of(g).AloneBytes(true)
				lengths := []int{3, alone, 0, 1, 700, alone / 4, 9, 2}
				d := must(New(ctx, g, vectors(lengths...), cfg))
				places := must(d.Grad(0))
				rng := rand.New(rand.NewPCG(uint64(g.Rank()), 0))
				for step := range 5 {
					var backward sync.WaitGroup
					for _, i := range rng.Perm(len(lengths)) {
						backward.Go(func() {
							fill(gradOf(d, i), 2*g.Rank()+i+step)
							assert.NoError(t, d.Ready(i))
						})
					}
					backward.Wait()
					assert.NoError(t, d.Sync(ctx))
					for i, n := range lengths {
						assert.True(t, slices.Equal(slices.Repeat([]float32{float32(1 + i + step)}, n), gradOf(d, i)), "%+v", cfg)
					}
				}
				assert.True(t, places.Aliases(must(d.Grad(0))), "a gradient never moves by itself")
				return d.Close()
			})
		}
	}
}

func TestBucketsAreRebuiltOnceInTheOrderOfRankZero(t *testing.T) {
	for views, want := range map[bool][][]int{false: {{1, 3}, {0, 2}}, true: {{3, 2}, {1, 0}}} {
		onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
			d := must(New(ctx, g, vectors(1, 1, 1, 1), Config{BucketBytes: 8, BucketViews: views}))
			assert.NoError(t, d.Sync(ctx)) // shows no order
			for _, orders := range [][][]int{{{1, 3, 0}, {0, 1, 2, 3}}, {{0, 1, 2, 3}, {2}}} {
				for _, i := range orders[g.Rank()] {
					assert.NoError(t, d.Ready(i))
				}
				assert.NoError(t, d.Sync(ctx))
				assert.Equal(t, want, layout(d))
			}
			return d.Close()
		})
	}
}

func TestASharedGradientWaitsForAllItsParameters(t *testing.T) {
	onRanks(t, "threaded", 1, func(ctx context.Context, g *c10d.Group) error {
		p := param[float32]("tied", 2)
		d := must(New(ctx, g, Module{Params: []Param{p, p}}, Config{}))
		assert.NoError(t, d.Ready(1))
		assert.Zero(t, d.step.started)
		assert.NoError(t, d.Ready(0))
		assert.Equal(t, 1, d.step.started)
		return errors.Join(d.Sync(ctx), d.Close())
	})
}

func TestMisuseIsRefusedAndTheStepGoesOn(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		d := must(New(ctx, g, vectors(1, 1), Config{BucketBytes: 1}))
		refusals := map[string]error{
			"Join needs Config.Uneven":      d.Join(ctx),
			"Sync was called inside NoSync": d.NoSync(func() error { return d.Sync(ctx) }),
			"no parameter 2":                d.Ready(2),
		}
		_, refusals["no Forward function"] = d.Forward(ctx)
		fill(gradOf(d, 1), 2*g.Rank())
		assert.NoError(t, d.Ready(1))
		refusals["marked as ready twice"] = d.Ready(1)
		refusals["cannot move before Sync"] = d.SetGrad(1, tensor.Of([]float32{0}))
		refusals["NoSync was called between Ready and Sync"] = d.NoSync(nil)
		_, refusals["Any was called between Ready and Sync"] = d.Any(ctx, true)
		for want, err := range refusals {
			assert.ErrorIs(t, err, c10d.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		assert.NoError(t, d.Sync(ctx))
		assert.Equal(t, []float32{1}, gradOf(d, 1))
		return d.Close()
	})
}

func TestUnusedParameters(t *testing.T) {
	for _, views := range []bool{false, true} {
		onRanks(t, "shm", 2, func(ctx context.Context, g *c10d.Group) error {
			d := must(New(ctx, g, vectors(1, 1, 1), Config{FindUnused: true, BucketViews: views}))
			for i := range 3 {
				fill(gradOf(d, i), 2*g.Rank())
			}
			if g.Rank() == 1 {
				assert.NoError(t, d.NoSync(func() error { return d.Ready(0) }))
			} else {
				assert.NoError(t, d.Ready(1))
			}
			assert.NoError(t, d.Sync(ctx))
			assert.Equal(t, []bool{true, true, false}, []bool{d.Used(0), d.Used(1), d.Used(2)})
			assert.Equal(t, []float32{1, 1, float32(2 * g.Rank())}, slices.Concat(gradOf(d, 0), gradOf(d, 1), gradOf(d, 2)))

			assert.NoError(t, d.Ready(2))
			assert.NoError(t, d.Sync(ctx))
			assert.Equal(t, []bool{false, false, true}, []bool{d.Used(0), d.Used(1), d.Used(2)})
			return d.Close()
		})
	}
}

func TestCloseEndsABucketThatWaitsForAPeer(t *testing.T) {
	built, closed := make(chan struct{}), make(chan struct{})
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		d := must(New(ctx, g, vectors(1), Config{}))
		if g.Rank() == 0 {
			defer close(closed)
			<-built
			return errors.Join(d.Ready(0), d.Close())
		}
		close(built)
		<-closed
		assert.ErrorContains(t, d.Sync(ctx), "closed between Ready and Sync")
		return d.Close()
	})
}

func TestAHookReplacesTheAverage(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		var seen [][]int
		d := must(New(ctx, g, vectors(1, 2, 3), Config{BucketBytes: 12, Hook: func(ctx context.Context, g *c10d.Group, b Bucket) (int, error) {
			seen = append(seen, append([]int{b.Index, b.Divisor, b.Grads.Len()}, b.Params...))
			return 7, g.AllReduce(ctx, b.Grads, c10d.Max)
		}}))
		fill(gradOf(d, 1), 4*g.Rank())
		assert.NoError(t, d.Sync(ctx))
		assert.Equal(t, []float32{4, 4}, gradOf(d, 1))
		assert.Equal(t, [][]int{{0, 2, 3, 2}, {1, 2, 3, 1, 0}}, seen)
		assert.Equal(t, 14, d.Stats().Bytes)
		return d.Close()
	})
}

func TestAFailingHookFailsEveryRank(t *testing.T) {
	failure, entered := errors.New("out of ideas"), make(chan struct{})
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		d := must(New(ctx, g, vectors(1), Config{Hook: func(ctx context.Context, g *c10d.Group, _ Bucket) (int, error) {
			if g.Rank() == 0 {
				<-entered
				return 0, failure
			}
			close(entered)
			return 0, g.Barrier(ctx)
		}}))
		assert.NoError(t, d.Ready(0))
		assert.ErrorContains(t, d.Sync(ctx), failure.Error())
		return d.Close()
	})
}

func TestCompressionSpansChunks(t *testing.T) {
	onRanks(t, "threaded", 2, func(ctx context.Context, g *c10d.Group) error {
		m := vectors(chunkLen + 9)
		m.Params = append(m.Params, param[complex64]("as it is", 1))
		d := must(New(ctx, g, m, Config{Hook: CompressBFloat16}))
		fill(gradOf(d, 0), 257) // which bfloat16 lacks
		assert.NoError(t, d.Sync(ctx))
		assert.Equal(t, []float32{256}, slices.Compact(gradOf(d, 0)))
		assert.Equal(t, 2*(chunkLen+9)+8, d.Stats().Bytes)
		return d.Close()
	})
}

func TestARefusalThatBreaksTheGroupIsAlsoAnAbort(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		module := Module{Params: []Param{{Name: "w", Value: tensor.Of([]float32{0}), Grad: tensor.Of([]float32{0})}}}
		d, err := New(t.Context(), g, module, Config{
			Hook: func(context.Context, *c10d.Group, Bucket) (int, error) { return 0, c10d.ErrUnavailable },
		})
		require.NoError(t, err)
		err = d.Sync(t.Context())
		assert.ErrorIs(t, err, c10d.ErrUnavailable)
		assert.ErrorIs(t, err, c10d.ErrAborted)
		require.NoError(t, d.Close())
	})
}
