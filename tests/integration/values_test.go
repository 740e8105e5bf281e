package integration_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

func TestGatherWithoutKnowingTheLengths(t *testing.T) {
	want := [][]int32{nil, {7}, {1, 2, 3, 4, 5}}
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		got, err := c10d.AllGatherValues(t.Context(), g, want[g.Rank()])
		require.NoError(t, err)
		assert.Equal(t, want, got)
	})
}

func TestSumOf256TrueValuesIsTrue(t *testing.T) {
	threaded.run(t, 256, func(t testing.TB, g *c10d.Group) {
		x := []bool{true, false, g.Rank() == 255}
		require.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Sum))
		assert.Equal(t, []byte{1, 0, 1}, scenario.Bytes(x))
	})
}

func TestAvgDividesByTheRanksAndRefusesIntegers(t *testing.T) {
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		x := slices.Repeat([]float32{float32(3 * g.Rank())}, 5)
		require.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Avg))
		assert.Equal(t, []float32{3, 3, 3, 3, 3}, x)

		err := g.AllReduce(t.Context(), tensor.Of(make([]int32, 5)), c10d.Avg)
		require.ErrorIs(t, err, c10d.ErrInvalid)
		assert.ErrorContains(t, err, "Avg is not defined on int32")
	})
}

func TestBFloat16SumsRoundOnce(t *testing.T) {
	onAll(t, 5, func(t testing.TB, g *c10d.Group) {
		x := []tensor.BF16{tensor.BF16From([]float32{256, 1, 1, 1, 1}[g.Rank()])}
		require.NoError(t, g.AllReduce(t.Context(), tensor.Of(x), c10d.Sum))
		assert.Equal(t, float32(260), x[0].Float32())
	}, func(p platform) bool { return !p.suite.AnyOrder })
}

func TestBlockingCallsOnSlicesAllocateNothing(t *testing.T) {
	const runs = 50
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, one, all, other := t.Context(), make([]float32, 5000), make([]float32, 10_000), make([]float32, 10_000)
		for _, c := range []struct {
			name string
			call func() error
		}{
			{"Barrier", func() error { return g.Barrier(ctx) }},
			{"Broadcast", func() error { return g.Broadcast(ctx, tensor.Of(one), 1) }},
			{"AllReduce", func() error { return g.AllReduce(ctx, tensor.Of(one), c10d.Avg) }},
			{"Reduce", func() error { return g.Reduce(ctx, tensor.Of(one), c10d.PreMulSum(0.5), 0) }},
			{"AllGather", func() error { return g.AllGather(ctx, tensor.Of(all), tensor.Of(one)) }},
			{"Gather", func() error { return g.Gather(ctx, tensor.Of(all), tensor.Of(one), 0) }},
			{"Scatter", func() error { return g.Scatter(ctx, tensor.Of(one), tensor.Of(all), 0) }},
			{"ReduceScatter", func() error { return g.ReduceScatter(ctx, tensor.Of(one), tensor.Of(all), c10d.Sum) }},
			{"AllToAll", func() error { return g.AllToAll(ctx, tensor.Of(other), tensor.Of(all)) }},
		} {
			allocations := testing.AllocsPerRun(runs, func() {
				if err := c.call(); err != nil {
					t.Fatal(err)
				}
			})
			assert.Zero(t, allocations, c.name)
		}
	}, processes) // the count is that of the whole process
}
