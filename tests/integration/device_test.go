package integration_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// place returns a copy of values on a device, which lasts as long as the test.
func place[T tensor.Element](t testing.TB, d tensor.Device, values []T) tensor.Tensor {
	t.Helper()
	host := tensor.Of(values)
	placed, err := tensor.New(d, host.DType(), len(values))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, placed.Free()) })
	require.NoError(t, tensor.Copy(placed, host))
	return placed
}

// placeStrided is like place, but leaves a gap after each element.
func placeStrided[T tensor.Element](t testing.TB, d tensor.Device, values []T) tensor.Tensor {
	t.Helper()
	pairs, err := place(t, d, make([]T, 2*len(values))).Reshape(len(values), 2)
	require.NoError(t, err)
	column, err := pairs.Narrow(1, 1, 1)
	require.NoError(t, err)
	require.NoError(t, tensor.Copy(column, tensor.Of(values)))
	return column
}

func fetch[T tensor.Element](t testing.TB, from tensor.Tensor) []T {
	t.Helper()
	values := make([]T, from.Len())
	require.NoError(t, tensor.Copy(tensor.Of(values), from))
	return values
}

func tabulate[T any](n int, value func(i int) T) []T {
	values := make([]T, n)
	for i := range values {
		values[i] = value(i)
	}
	return values
}

// onLocalBackends runs ranks on a backend that reaches devices, and on one that stages them.
func onLocalBackends(t *testing.T, size int, fn func(testing.TB, *c10d.Group)) {
	t.Helper()
	for _, backend := range []string{"threaded", "shm"} {
		t.Run(backend, func(t *testing.T) { c10dtest.RunConfig(t, c10d.Config{Backend: backend, Size: size}, fn) })
	}
}

func TestDevicesConform(t *testing.T) {
	placements := map[string]func(rank int) tensor.Device{
		"virtual": tensor.Virtual,
		"mixed": func(rank int) tensor.Device {
			if rank%2 == 0 {
				return tensor.CPU
			}
			return tensor.Virtual(rank)
		},
	}
	onEach(t, func(t *testing.T, p platform) {
		for name, device := range placements {
			p.suite.Device = device
			t.Run(name, func(t *testing.T) { p.run(t, 3, p.suite.TestRank) })
		}
	})
}

func TestReduceScatterTakesChunksFromAnyDevice(t *testing.T) {
	const size = 3
	ops := []c10d.ReduceOp{c10d.Sum, c10d.Avg, c10d.Product, c10d.Min, c10d.Max, c10d.PreMulSum(0.5)}
	onLocalBackends(t, size, func(t testing.TB, g *c10d.Group) {
		// The lengths take each of the algorithms, and the last several steps.
		for _, n := range []int{1, 500, 200_000} {
			values := tabulate(size*n, func(i int) float32 { return float32(i%101)/7 + float32(g.Rank()) })
			for i, op := range ops {
				want := make([]float32, n)
				require.NoError(t, g.ReduceScatter(t.Context(), tensor.Of(want), tensor.Of(values), op))

				homes := []tensor.Device{tensor.Virtual(g.Rank()), tensor.CPU, tensor.Virtual(8 + g.Rank())}
				chunks := tabulate(size, func(c int) tensor.Tensor { return place(t, homes[(c+i)%size], values[c*n:][:n]) })
				dst := place(t, tensor.Virtual(4+g.Rank()), make([]float32, n))
				require.NoError(t, g.ReduceScatterList(t.Context(), dst, chunks, op))
				require.Equal(t, want, fetch[float32](t, dst), "%v of %d", op, n)
				for c, chunk := range chunks {
					require.Equal(t, values[c*n:][:n], fetch[float32](t, chunk), "an input changed")
				}

				own := chunks[g.Rank()]
				require.NoError(t, g.ReduceScatterList(t.Context(), own, chunks, op))
				require.Equal(t, want, fetch[float32](t, own), "%v of %d in place", op, n)
			}
		}
	})
}

func TestBroadcastCoalescedSpansDevices(t *testing.T) {
	onAll(t, 3, func(t testing.TB, g *c10d.Group) {
		homes := []tensor.Device{tensor.Virtual(2 * g.Rank()), tensor.CPU, tensor.Virtual(2*g.Rank() + 1)}
		values := func(rank, which int) []int32 {
			return tabulate(which*9_000, func(i int) int32 { return int32(i*7 + which*3 + rank) })
		}
		for _, bufferBytes := range []int{10_000, 300_000, 64 << 20} {
			ts := tabulate(12, func(which int) tensor.Tensor {
				if which%4 == 3 {
					return placeStrided(t, homes[which%3], values(g.Rank(), which))
				}
				return place(t, homes[which%3], values(g.Rank(), which))
			})
			require.NoError(t, g.BroadcastCoalesced(t.Context(), ts, 1, bufferBytes))
			for which, each := range ts {
				require.Equal(t, values(1, which), fetch[int32](t, each), "tensor %d", which)
			}
		}
	})
}

func TestFreeWaitsForTheCallsThatHoldATensor(t *testing.T) {
	freed := map[string]chan struct{}{"threaded": make(chan struct{}), "shm": make(chan struct{})}
	onLocalBackends(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx, memory := t.Context(), place(t, tensor.Virtual(g.Rank()), []int32{1, 2})
		if g.Rank() == 1 {
			select {
			case <-freed[g.Backend()]:
			case <-ctx.Done():
			}
			received := []int32{0, 0}
			_, err := g.Recv(ctx, tensor.Of(received), 0, 0)
			require.NoError(t, err)
			assert.Equal(t, []int32{1, 2}, received)
			require.NoError(t, g.Broadcast(ctx, memory, 0))
			require.NoError(t, g.AllReduceCoalesced(ctx, []tensor.Tensor{memory}, c10d.Sum, 64))
			assert.Equal(t, []int32{2, 4}, fetch[int32](t, memory))
			return
		}

		releases := 0
		x := tensor.Tensor(raw.Tensor(memory).Adopt(func() error {
			releases++
			return memory.Free()
		}))
		works := []*c10d.Work{
			g.SendAsync(ctx, x, 1, 0),
			g.BroadcastAsync(ctx, x, 0),
			g.AllReduceCoalescedAsync(ctx, []tensor.Tensor{x}, c10d.Sum, 64),
		}
		require.NoError(t, x.Free())
		assert.Zero(t, releases)
		close(freed[g.Backend()])
		for _, work := range works {
			require.NoError(t, work.Wait())
		}
		assert.Equal(t, 1, releases)
		assert.ErrorIs(t, g.AllReduce(ctx, x, c10d.Sum), c10d.ErrInvalid)
	})
}

func TestFailedCallsLetGoOfTheirTensors(t *testing.T) {
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		released := false
		x := tensor.Tensor(raw.Tensor(tensor.Of([]int32{1})).Adopt(func() error {
			released = true
			return nil
		}))
		require.ErrorIs(t, g.Broadcast(t.Context(), x, 1), c10d.ErrInvalid)
		receive := g.RecvAsync(t.Context(), x, 0, 0)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, g.AllReduce(cancelled, x, c10d.Sum), context.Canceled)
		require.ErrorIs(t, receive.Wait(), c10d.ErrAborted)
		require.NoError(t, x.Free())
		assert.True(t, released)
	})
}

func TestTensorsThatAreNotWhereTheyClaimAreRefused(t *testing.T) {
	onLocalBackends(t, 1, func(t testing.TB, g *c10d.Group) {
		onZero := place(t, tensor.Virtual(0), []int32{1, 2})
		for _, c := range []struct {
			from    tensor.Tensor
			device  tensor.Device
			length  int
			kind    error
			message string
		}{
			{onZero, tensor.Virtual(1), 2, c10d.ErrInvalid, "must be on virtual:1 is on virtual:0"},
			{onZero, tensor.Virtual(0), 3, c10d.ErrInvalid, "12 bytes do not lie within an allocation on virtual:0"},
			{tensor.Of([]int32{1, 2}), tensor.Virtual(0), 2, c10d.ErrInvalid, "within an allocation"},
			{onZero, tensor.Virtual(16), 2, c10d.ErrUnavailable, "there is no virtual:16"},
		} {
			wrong, err := tensor.Wrap(c.from.UnsafePointer(), c.device, tensor.Int32, []int{c.length}, nil)
			require.NoError(t, err)
			for _, err := range []error{g.AllReduce(t.Context(), wrong, c10d.Sum), g.SendAsync(t.Context(), wrong, 0, 0).Wait()} {
				require.ErrorIs(t, err, c.kind)
				require.ErrorContains(t, err, c.message)
			}
		}
		assert.NoError(t, g.AllReduce(t.Context(), onZero, c10d.Sum))
	})
}
