//go:build gpu

package gpu

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tests/gpu/framework"
)

var gpuBackends = []string{"threaded", "shm", "nccl"}

// patience is how long a test lets a call take that must not wait for a blocked stream.
const patience = 20 * time.Second

// blockUntilDone blocks a stream, and fails the test unless fn returns meanwhile.
func blockUntilDone(t testing.TB, s framework.Stream, fn func()) {
	t.Helper()
	unblock := s.Block()
	defer unblock()
	overdue := time.AfterFunc(patience, unblock)
	fn()
	assert.True(t, overdue.Stop(), "it waited for the blocked stream")
}

func TestCallsWaitForTheOwnersStream(t *testing.T) {
	// Long enough for threaded to reduce it on the GPU.
	const n = 100_003
	for _, backend := range gpuBackends {
		for name, c := range map[string]struct{ ownContext, managed, ownStream bool }{
			"primary context":                  {},
			"primary context, a stream":        {ownStream: true},
			"another context":                  {ownContext: true},
			"another context, a stream":        {ownContext: true, ownStream: true},
			"another context's managed memory": {ownContext: true, managed: true},
		} {
			t.Run(backend+"/"+name, func(t *testing.T) {
				onBackend(t, backend, func(t testing.TB, g *c10d.Group) {
					owner := framework.Primary(t, gpuOf(g.Rank()))
					if c.ownContext {
						owner = framework.NewContext(t, gpuOf(g.Rank()))
					}
					stream := owner.DefaultStream()
					if c.ownStream {
						stream = owner.NewStream()
						defer stream.Destroy()
					}
					x := owner.Zeros(n, c.managed).OnStream(stream.Handle)
					fillLate := func(value byte) {
						time.AfterFunc(50*time.Millisecond, stream.Block())
						stream.Fill(x, value)
					}
					expect := func(value byte) {
						require.True(t, slices.Equal(slices.Repeat([]byte{value}, n), read[byte](t, x)), "want %d", value)
					}

					fillLate(1)
					expect(1)
					fillLate(2)
					require.NoError(t, g.AllReduce(t.Context(), x, c10d.Sum))
					expect(4)
					fillLate(byte(5 + g.Rank()))
					require.NoError(t, transferToRankZero(t.Context(), g, x))
					expect(6)
				})
			})
		}
	}
}

func TestAsyncWaitsOnlyForEarlierWork(t *testing.T) {
	for _, backend := range gpuBackends {
		for _, collective := range []bool{true, false} {
			t.Run(backend+map[bool]string{true: "/collective", false: "/transfer"}[collective], func(t *testing.T) {
				onBackend(t, backend, func(t testing.TB, g *c10d.Group) {
					ctx, owner := t.Context(), framework.Primary(t, gpuOf(g.Rank()))
					x := owner.Zeros(3, false)
					// Rank 1 makes its calls only when rank 0 has blocked its stream, and says so in the other way.
					start := func(x tensor.Tensor) []*c10d.Work {
						switch {
						case collective:
							return []*c10d.Work{g.BarrierAsync(ctx), g.BroadcastAsync(ctx, x, 0)}
						case g.Rank() == 0:
							return []*c10d.Work{g.SendAsync(ctx, x, 1, 0)}
						}
						return []*c10d.Work{g.RecvAsync(ctx, x, 0, 0)}
					}
					meet := func() {
						if collective {
							peer, message := 1-g.Rank(), tensor.Of([]int{0})
							require.NoError(t, c10d.WaitAll(g.SendAsync(ctx, message, peer, 0), g.RecvAsync(ctx, tensor.Of([]int{0}), peer, 0)))
						} else {
							require.NoError(t, g.Barrier(ctx))
						}
					}
					// A first call allocates and connects, for which CUDA may wait for every stream.
					require.NoError(t, c10d.WaitAll(start(x)...))
					if g.Rank() == 1 {
						meet()
						require.NoError(t, c10d.WaitAll(start(x)...))
						assert.Equal(t, []byte{7, 7, 7}, read[byte](t, x))
						return
					}
					stream := owner.NewStream()
					time.AfterFunc(50*time.Millisecond, stream.Block())
					stream.Fill(x, 7)
					works := start(x.OnStream(stream.Handle))
					blockUntilDone(t, stream, func() {
						stream.Destroy()
						meet()
						assert.NoError(t, c10d.WaitAll(works...))
					})
				})
			})
		}
	}
}

func TestBucketsOverlapWithTheBackwardPass(t *testing.T) {
	for name, cfg := range map[string]ddp.Config{"in place": {}, "in views": {BucketViews: true}} {
		t.Run(name, func(t *testing.T) {
			inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
				ctx, gpu := t.Context(), gpuOf(g.Rank())
				var m ddp.Module
				for _, name := range []string{"first", "second"} {
					m.Params = append(m.Params, ddp.Param{Name: name, Value: on(t, gpu, float32(0)), Grad: on(t, gpu, float32(0))})
				}
				cfg.BucketBytes = 1
				d, err := ddp.New(ctx, g, m, cfg)
				require.NoError(t, err)
				defer d.Close()
				backward := func() {
					for _, i := range []int{1, 0} {
						grad, err := d.Grad(i)
						require.NoError(t, err)
						require.NoError(t, tensor.Copy(grad, tensor.Of([]float32{float32(2 * g.Rank())})))
						require.NoError(t, d.Ready(i))
					}
				}
				backward()
				require.NoError(t, d.Sync(ctx))

				// Rank 1 holds rank 0's buckets back until more work is on that rank's stream.
				if g.Rank() == 1 {
					require.NoError(t, g.RecvAsync(ctx, tensor.Of([]int{0}), 0, 0).Wait())
				}
				backward()
				blockUntilDone(t, framework.Primary(t, gpu).DefaultStream(), func() {
					if g.Rank() == 0 {
						require.NoError(t, g.Send(ctx, tensor.Of([]int{0}), 1, 0))
					}
					require.NoError(t, d.Sync(ctx))
				})
				grad, err := d.Grad(0)
				require.NoError(t, err)
				assert.Equal(t, []float32{1}, read[float32](t, grad))
				assert.Equal(t, 2, d.Stats().Buckets)
			})
		})
	}
}

func TestDDPWaitsForTheGradientsOwnStream(t *testing.T) {
	hook := func(ctx context.Context, g *c10d.Group, b ddp.Bucket) (int, error) {
		return 0, g.AllReduce(ctx, b.Grads, c10d.Avg)
	}
	for name, cfg := range map[string]ddp.Config{
		"in place": {}, "in views": {BucketViews: true}, "a hook": {Hook: hook}, "a hook on views": {Hook: hook, BucketViews: true},
	} {
		for _, ready := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", Ready=", ready), func(t *testing.T) {
				inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
					gpu := gpuOf(g.Rank())
					stream := framework.Primary(t, gpu).NewStream()
					param := ddp.Param{Value: on(t, gpu, float32(0)), Grad: on(t, gpu, float32(0)).OnStream(stream.Handle)}
					d, err := ddp.New(t.Context(), g, ddp.Module{Params: []ddp.Param{param}}, cfg)
					require.NoError(t, err)
					defer d.Close()
					grad, err := d.Grad(0)
					require.NoError(t, err)

					time.AfterFunc(50*time.Millisecond, stream.Block())
					stream.Fill(grad, byte(0x40*g.Rank()))
					if ready {
						require.NoError(t, d.Ready(0))
						stream.Destroy()
					} else {
						defer stream.Destroy()
					}
					require.NoError(t, d.Sync(t.Context()))
					assert.Equal(t, []float32{math.Float32frombits(0x40404040) / 2}, read[float32](t, grad.OnStream(0)))
				})
			})
		}
	}
}

func TestRebuiltBucketsLeaveNoEvent(t *testing.T) {
	onDoubles(t, c10d.Config{Backend: "shm", Size: 1}, func(t testing.TB, g *c10d.Group) {
		job := func() {
			var m ddp.Module
			for range 2 {
				m.Params = append(m.Params, ddp.Param{Value: on(t, gpuOf(0), float32(0)), Grad: on(t, gpuOf(0), float32(0))})
			}
			d, err := ddp.New(t.Context(), g, m, ddp.Config{BucketBytes: 1})
			require.NoError(t, err)
			require.NoError(t, errors.Join(d.Ready(0), d.Ready(1), d.Sync(t.Context()), d.Close()))
		}
		job()
		handles := panel.Handles.Load()
		job()
		assert.Equal(t, handles, panel.Handles.Load())
	})
}

// Freeing memory waits for every stream. So neither the call nor Close may do it, though the group has scratch memory.
func TestAStuckStreamHoldsUpNeitherTheDeadlineNorClose(t *testing.T) {
	for _, backend := range gpuBackends {
		for name, op := range map[string]operation{"collective": allReduce, "transfer": transferToRankZero} {
			t.Run(backend+"/"+name, func(t *testing.T) {
				onBackend(t, backend, func(t testing.TB, g *c10d.Group) {
					whole := on(t, gpuOf(g.Rank()), make([]float32, 2*100_003)...)
					matrix, err := whole.Reshape(100_003, 2)
					require.NoError(t, err)
					column, err := matrix.Narrow(1, 0, 1)
					require.NoError(t, err)
					require.NoError(t, op(t.Context(), g, column))
					require.NoError(t, g.Barrier(t.Context()))

					blockUntilDone(t, framework.Primary(t, gpuOf(g.Rank())).DefaultStream(), func() {
						ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
						defer cancel()
						assert.ErrorIs(t, op(ctx, g, column), context.DeadlineExceeded)
						if name == "transfer" && backend != "nccl" {
							assert.NoError(t, g.Barrier(t.Context()), "a transfer that has not started is withdrawn")
						}
						assert.NoError(t, g.Close())
					})
				})
			})
		}
	}
}

func TestFreeingAQueuedTensorDoesNotHoldUpTheDeadline(t *testing.T) {
	inProcesses(t, c10d.Config{Backend: "shm", Size: 1}, func(t testing.TB, g *c10d.Group) {
		x := on(t, gpuOf(0), 1)
		blockUntilDone(t, framework.Primary(t, gpuOf(0)).DefaultStream(), func() {
			ctx, cancel := context.WithCancel(t.Context())
			work := g.AllReduceAsync(ctx, x, c10d.Sum)
			assert.NoError(t, x.Free())
			cancel()
			assert.ErrorIs(t, work.Wait(), context.Canceled)
		})
	})
}
