package integration_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

const (
	multiRanks   = 2
	multiLocals  = 3
	multiMembers = multiRanks * multiLocals
)

func memberValues(member, n int) []float64 {
	return tabulate(n, func(i int) float64 { return float64(i%1009 + 6*member) })
}

// memberSums returns the sum over all members, from element first on.
func memberSums(first, n int) []float64 {
	return tabulate(n, func(i int) float64 { return float64(multiMembers*((first+i)%1009) + 90) })
}

// localTensors mixes devices and layouts, differently on each rank.
func localTensors(t testing.TB, g *c10d.Group, n int) []tensor.Tensor {
	t.Helper()
	return tabulate(multiLocals, func(j int) tensor.Tensor {
		member := g.Rank()*multiLocals + j
		switch values := memberValues(member, n); (g.Rank() + j) % 3 {
		case 0:
			return place(t, tensor.Virtual(member), values)
		case 1:
			return place(t, tensor.CPU, values)
		default:
			return placeStrided(t, tensor.Virtual(member), values)
		}
	})
}

func TestMultiCollectives(t *testing.T) {
	onAll(t, multiRanks, func(t testing.TB, g *c10d.Group) {
		ctx, first := t.Context(), g.Rank()*multiLocals
		for _, n := range []int{0, 5, 3_000} {
			expect := func(ts []tensor.Tensor, want func(member int) []float64) {
				t.Helper()
				for j, each := range ts {
					require.Equal(t, want(first+j), fetch[float64](t, each), "tensor %d, for parts of %d", j, n)
				}
			}
			ts := localTensors(t, g, n)
			require.NoError(t, g.BroadcastMulti(ctx, ts, 1, 2))
			expect(ts, func(int) []float64 { return memberValues(5, n) })

			ts = localTensors(t, g, n)
			require.NoError(t, g.AllReduceMulti(ctx, ts, c10d.Sum))
			expect(ts, func(int) []float64 { return memberSums(0, n) })

			ts = localTensors(t, g, n)
			require.NoError(t, g.ReduceMulti(ctx, ts, c10d.Sum, 1, 1))
			expect(ts, func(member int) []float64 {
				if member == 4 {
					return memberSums(0, n)
				}
				return memberValues(member, n)
			})

			parts, wholes := localTensors(t, g, n), localTensors(t, g, multiMembers*n)
			require.NoError(t, g.ReduceScatterMulti(ctx, parts, wholes, c10d.Sum))
			expect(parts, func(member int) []float64 { return memberSums(member*n, n) })
			expect(wholes, func(member int) []float64 { return memberValues(member, multiMembers*n) })

			require.NoError(t, g.AllGatherMulti(ctx, wholes, parts))
			expect(wholes, func(int) []float64 { return memberSums(0, multiMembers*n) })
		}
	})
}

func TestMultiCollectivesSpanSeveralWindows(t *testing.T) {
	const n = 500_000 // nine blocks of these exceed the scratch memory
	c10dtest.Run(t, multiRanks, func(t testing.TB, g *c10d.Group) {
		parts := localTensors(t, g, n)
		wholes := tabulate(multiLocals, func(j int) tensor.Tensor {
			return tensor.Of(memberValues(g.Rank()*multiLocals+j, multiMembers*n))
		})
		require.NoError(t, g.ReduceScatterMulti(t.Context(), parts, wholes, c10d.Sum))
		require.NoError(t, g.AllGatherMulti(t.Context(), wholes, parts))
		assert.True(t, slices.Equal(memberSums(0, multiMembers*n), fetch[float64](t, wholes[2])))
	})
}

func TestMultiAsyncTwinsAndOps(t *testing.T) {
	onAll(t, multiRanks, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		for op, want := range []float64{c10d.Sum: 90, c10d.Avg: 15, c10d.Product: 0, c10d.Min: 0, c10d.Max: 30} {
			ts := localTensors(t, g, 1)
			require.NoError(t, g.AllReduceMultiAsync(ctx, ts, c10d.ReduceOp(op)).Wait())
			assert.Equal(t, []float64{want}, fetch[float64](t, ts[2]), c10d.ReduceOp(op))
		}

		parts, wholes := localTensors(t, g, 1), localTensors(t, g, multiMembers)
		for _, work := range []*c10d.Work{
			g.ReduceMultiAsync(ctx, parts, c10d.PreMulSum(float64(g.Rank()+1)), 0, 1), // 1*18 + 2*72
			g.BroadcastMultiAsync(ctx, parts, 0, 1),
			g.AllGatherMultiAsync(ctx, wholes, parts),
			g.ReduceScatterMultiAsync(ctx, parts, wholes, c10d.Sum),
		} {
			require.NoError(t, work.Wait())
		}
		assert.Equal(t, []float64{multiMembers * 162}, fetch[float64](t, parts[0]))
	})
}

func TestMultiCollectivesRefuseBadLists(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		list := func(lengths ...int) []tensor.Tensor {
			return tabulate(len(lengths), func(i int) tensor.Tensor { return tensor.Of(make([]int32, lengths[i])) })
		}
		one := list(1)
		for message, err := range map[string]error{
			"ts is empty": g.AllReduceMulti(ctx, nil, c10d.Sum),
			"ts[1] has 2 x int32, and needs 1 x int32": g.AllReduceMulti(ctx, list(1, 2), c10d.Sum),
			"Avg is not defined on int32":              g.AllReduceMulti(ctx, one, c10d.Avg),
			"ts[0] overlaps ts[1]":                     g.BroadcastMulti(ctx, append(one, one...), 0, 0),
			"rootIndex 2 is outside the 2 tensors":     g.ReduceMulti(ctx, list(1, 1), c10d.Sum, 0, 2),
			"dst has 1 tensors and src 2":              g.AllGatherMulti(ctx, list(2), list(1, 1)),
			"src[1] has 3 x int32, and needs 2":        g.ReduceScatterMulti(ctx, list(1, 1), list(2, 3), c10d.Sum),
			"dst[0] overlaps src[0]":                   g.AllGatherMulti(ctx, one, one),
		} {
			assert.ErrorIs(t, err, c10d.ErrInvalid, message)
			assert.ErrorContains(t, err, message)
		}
		assert.NoError(t, g.AllReduceMulti(ctx, one, c10d.Sum))
	})
}

func TestRanksWithDifferentNumbersOfTensorsDisagree(t *testing.T) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		err := g.AllReduceMulti(t.Context(), localTensors(t, g, 4)[:g.Rank()+2], c10d.Sum)
		require.ErrorIs(t, err, c10d.ErrMismatch)
		assert.ErrorContains(t, err, "AllReduceMulti(2 tensors of 4 x float64, Sum), but rank 1")
	})
}

func TestSyncParams(t *testing.T) {
	onAll(t, 2, func(t testing.TB, g *c10d.Group) {
		// Rank 1 has one more replica, and two tensors of each replica are on one device.
		replicas := func(seed int) [][]tensor.Tensor {
			return tabulate(2+g.Rank(), func(r int) []tensor.Tensor {
				device, id := tensor.Virtual(4*g.Rank()+r), seed+10*g.Rank()+r
				return []tensor.Tensor{place(t, device, memberValues(id, 7)), placeStrided(t, device, memberValues(id, 3))}
			})
		}
		expect := func(all [][]tensor.Tensor, id int) {
			t.Helper()
			for r, replica := range all {
				for _, each := range replica {
					assert.Equal(t, memberValues(id, each.Len()), fetch[float64](t, each), "replica %d", r)
				}
			}
		}
		params, buffers := replicas(100), replicas(200)
		require.NoError(t, c10d.SyncParams(t.Context(), g, params, buffers, 32))
		expect(params, 100+10*g.Rank())
		expect(buffers, 200)

		params = replicas(300)
		require.NoError(t, c10d.SyncParams(t.Context(), g, params, nil, 32))
		expect(params, 300+10*g.Rank())
		assert.NoError(t, g.Barrier(t.Context()))
	})
}

func TestSyncParamsRefusesUnlikeReplicas(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		type replicas = [][]tensor.Tensor
		a, b, long := tensor.Of([]int32{1}), tensor.Of([]int32{2}), tensor.Of([]int32{3, 4})
		sync := func(params, buffers replicas) error { return c10d.SyncParams(t.Context(), g, params, buffers, 64) }
		for message, err := range map[string]error{
			"params is empty":                              sync(nil, nil),
			"params has 2 replicas, but buffers has 1":     sync(replicas{{a}, {b}}, replicas{{long}}),
			"params[1] has 0 tensors, but params[0] has 1": sync(replicas{{a}, {}}, nil),
			"buffers[1][0] is int32[2] on cpu, but":        sync(replicas{{}, {}}, replicas{{a}, {long}}),
			"params[0][0] overlaps buffers[0][1]":          sync(replicas{{a}}, replicas{{b, a}}),
			"params[0][0]: tensor: the zero Tensor":        sync(replicas{{{}}}, nil),
			"bufferBytes is 0":                             c10d.SyncParams(t.Context(), g, replicas{{a}}, nil, 0),
		} {
			assert.ErrorIs(t, err, c10d.ErrInvalid, message)
			assert.ErrorContains(t, err, message)
		}
		require.NoError(t, sync(replicas{{a}, {b}}, nil))
		assert.Equal(t, []int32{1}, fetch[int32](t, b))
	})
}
