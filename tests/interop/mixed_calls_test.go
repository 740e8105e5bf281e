//go:build interop

package interop

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

const (
	long = 3_000_001 // elements: several of Gloo's segments, and not a whole number of them
	part = 5
)

// goRank makes the calls whose twins, of the same names, are in mixed.py.
type goRank struct {
	*testing.T
	ctx        context.Context
	g          *c10d.Group
	rank, size int
	current    bool // the peers run PyTorch 2
}

func rampOf[T any](rank, count int, convert func(float32) T) []T {
	values := make([]T, count)
	for i := range values {
		values[i] = convert(float32(i%7 + rank + 1))
	}
	return values
}

func ramp(rank, count int) []float32 {
	return rampOf(rank, count, func(x float32) float32 { return x })
}

func (r goRank) sum(count int) []float32 {
	return rampOf(0, count, func(x float32) float32 { return x*float32(r.size) + float32(r.size*(r.size-1)/2) })
}

func (r goRank) ramps(count int) (all []float32) {
	for rank := range r.size {
		all = append(all, ramp(rank, count)...)
	}
	return all
}

// expect does not print slices, which may be long.
func expect[T comparable](r goRank, err error, got, want []T) {
	r.Helper()
	require.NoError(r, err)
	require.True(r, slices.Equal(got, want), "got %v", got[:min(len(got), 16)])
}

func expectAllReduce[T tensor.Element](r goRank, op c10d.ReduceOp, mine, want []T) {
	r.Helper()
	expect(r, r.g.AllReduce(r.ctx, tensor.Of(mine), op), mine, want)
}

func expectMax[T tensor.Element](r goRank, convert func(float32) T) {
	r.Helper()
	expectAllReduce(r, c10d.Max, rampOf(r.rank, part, convert), rampOf(r.size-1, part, convert))
}

func (r goRank) reductions() {
	for _, count := range []int{0, 1, part, long} {
		expectAllReduce(r, c10d.Sum, ramp(r.rank, count), r.sum(count))
	}
	expectMax(r, func(x float32) uint8 { return uint8(x) })
	expectMax(r, float16.Fromfloat32)
	expectMax(r, func(x float32) int64 { return int64(x) })
	size := float32(r.size)
	expectAllReduce(r, c10d.Sum, []complex64{complex(float32(r.rank), 1)}, []complex64{complex(size*(size-1)/2, size)})
	if !r.current {
		return
	}
	expectAllReduce(r, c10d.Avg, ramp(r.rank, part), rampOf(0, part, func(x float32) float32 { return x + (size-1)/2 }))
	expectAllReduce(r, c10d.Min, rampOf(r.rank, part, tensor.BF16From), rampOf(0, part, tensor.BF16From))
	expectAllReduce(r, c10d.Sum, []bool{true, r.rank == 0, false}, []bool{true, true, false})
	own := make([]float32, part)
	err := r.g.ReduceScatter(r.ctx, tensor.Of(own), tensor.Of(ramp(r.rank, part*r.size)), c10d.Sum)
	expect(r, err, own, r.sum(part * r.size)[part*r.rank:][:part])
}

func (r goRank) rooted(root int) {
	values := ramp(r.rank, long)
	expect(r, r.g.Broadcast(r.ctx, tensor.Of(values), root), values, ramp(root, long))

	reduced := ramp(r.rank, long) // untouched off the root
	var parts, gathered []float32
	var whole tensor.Tensor
	if r.rank == root {
		reduced, parts, gathered = r.sum(long), make([]float32, part*r.size), r.ramps(part)
		whole = tensor.Of(parts)
	}
	values = ramp(r.rank, long)
	expect(r, r.g.Reduce(r.ctx, tensor.Of(values), c10d.Sum, root), values, reduced)
	expect(r, r.g.Gather(r.ctx, whole, tensor.Of(ramp(r.rank, part)), root), parts, gathered)

	own := make([]float32, part)
	expect(r, r.g.Scatter(r.ctx, tensor.Of(own), whole, root), own, ramp(r.rank, part))
}

func (r goRank) exchanges() {
	parts := make([]float32, part*r.size)
	expect(r, r.g.AllGather(r.ctx, tensor.Of(parts), tensor.Of(ramp(r.rank, part))), parts, r.ramps(part))

	got := make([]float32, r.size)
	want := rampOf(-1, r.size, func(peer float32) float32 { return 10*peer + float32(r.rank+1) })
	expect(r, r.g.AllToAll(r.ctx, tensor.Of(got), tensor.Of(ramp(10*r.rank, r.size))), got, want)

	before, after := (r.rank+r.size-1)%r.size, (r.rank+1)%r.size
	for tag, source := range []int{before, c10d.AnySource} {
		got := make([]float32, long)
		sending := r.g.SendAsync(r.ctx, tensor.Of(ramp(r.rank, long)), after, tag)
		from, err := r.g.Recv(r.ctx, tensor.Of(got), source, tag)
		expect(r, err, got, ramp(before, long))
		require.Equal(r, before, from)
		require.NoError(r, sending.Wait())
	}
}

// refusals has no twin: the peers must notice nothing.
func (r goRank) refusals() {
	ctx, g, one := r.ctx, r.g, tensor.Of([]float32{1})
	errOf := func(_ any, err error) error { return err }
	var list []tensor.Tensor
	for range r.size {
		list = append(list, tensor.Of([]float32{0}))
	}
	refused := map[string]error{
		"list":      g.AllGatherList(ctx, list, one),
		"coalesced": g.AllReduceCoalesced(ctx, list, c10d.Sum, 1<<20),
		"multi":     g.AllReduceMulti(ctx, []tensor.Tensor{one}, c10d.Sum),
		"value":     errOf(c10d.BroadcastValue(ctx, g, "text", 0)),
		"subgroup":  errOf(g.Subgroup(ctx, "alone", []int{r.rank})),
		"split":     errOf(g.Split(ctx, 0, 0)),
		"alloc":     errOf(g.Alloc(ctx, tensor.CPU, tensor.Float32, 1)),
		"op":        g.AllReduce(ctx, one, c10d.PreMulSum(2)),
		"dtype":     g.AllReduce(ctx, tensor.Of([]uint16{1}), c10d.Sum),
		"self":      g.SendAsync(ctx, one, r.rank, 0).Wait(),
		"tag":       g.Send(ctx, one, (r.rank+1)%r.size, 1<<31),
	}
	if !r.current {
		refused["mean"] = g.AllReduce(ctx, one, c10d.Avg)
		refused["reduce-scatter"] = g.ReduceScatter(ctx, one, tensor.Of(ramp(0, r.size)), c10d.Sum)
	}
	for name, err := range refused {
		assert.ErrorIs(r, err, c10d.ErrInvalid, name)
		assert.ErrorContains(r, err, "PyTorch", name)
	}
}
