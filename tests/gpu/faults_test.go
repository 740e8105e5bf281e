//go:build gpu

package gpu

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

type operation func(context.Context, *c10d.Group, tensor.Tensor) error

func allReduce(ctx context.Context, g *c10d.Group, x tensor.Tensor) error {
	return g.AllReduce(ctx, x, c10d.PreMulSum(2))
}

func transferToRankZero(ctx context.Context, g *c10d.Group, x tensor.Tensor) error {
	if g.Rank() == 0 {
		return g.RecvAsync(ctx, x, 1, 0).Wait()
	}
	return g.Send(ctx, x, 0, 0)
}

// A site is a call of a library that rank 1 makes in the course of an operation.
type site struct {
	call string
	op   operation
}

var ncclSites = map[string]site{
	"connecting":            {"ncclCommInitRankConfig", allReduce},
	"collective":            {"ncclAllReduce", allReduce},
	"connecting a transfer": {"ncclCommInitRankConfig", transferToRankZero},
	"send":                  {"ncclSend", transferToRankZero},
}

// suffer runs the operation with a fault at its site, and frees the tensor at once, which the
// doubles report if a kernel still uses it.
func (s site) suffer(ctx context.Context, t testing.TB, g *c10d.Group, fault int64) error {
	t.Helper()
	x := on(t, gpuOf(g.Rank()), float32(1))
	if g.Rank() == 1 {
		inject(t, s.call, gpuOf(1), fault)
	}
	err := s.op(ctx, g, x)
	require.NoError(t, x.Free())
	require.ErrorIs(t, g.Barrier(t.Context()), c10d.ErrAborted)
	return err
}

func TestAnErrorOfNCCLReachesEveryRank(t *testing.T) {
	for name, s := range ncclSites {
		for when, fault := range map[string]int64{"at once": ncclSystemError, "later": failLater} {
			t.Run(name+"/"+when, func(t *testing.T) {
				onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
					err := s.suffer(t.Context(), t, g, fault)
					assert.ErrorContains(t, err, "unhandled system error: ")
					if g.Rank() == 0 {
						assert.ErrorIs(t, err, c10d.ErrAborted)
						assert.ErrorContains(t, err, "rank 1 failed")
					}
				})
			})
		}
	}
}

func TestAStallEndsAtTheTimeout(t *testing.T) {
	for name, s := range ncclSites {
		t.Run(name, func(t *testing.T) {
			onDoubles(t, c10d.Config{Backend: "nccl", Size: 2, Timeout: 3 * time.Second}, func(t testing.TB, g *c10d.Group) {
				assert.ErrorIs(t, s.suffer(t.Context(), t, g, stall), context.DeadlineExceeded)
			})
		})
	}
}

// The library reads the variable once, so the ranks are new processes.
func TestNCCLCommBlockingDefeatsNoDeadline(t *testing.T) {
	needDoubles(t)
	if !isChild() {
		t.Setenv("NCCL_COMM_BLOCKING", "1")
		inject(t, "ncclCommInitRankConfig", gpuOf(1), stall)
	}
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, allReduce(ctx, g, on(t, gpuOf(g.Rank()), float32(1))), context.DeadlineExceeded)
	})
}

// awaitFault returns once a call has taken the injected fault.
func awaitFault(t testing.TB) {
	t.Helper()
	require.Eventually(t, func() bool { return panel.Fault.Load() == 0 }, proctest.Timeout, time.Millisecond)
}

func TestAStalledKernelIsInterrupted(t *testing.T) {
	for name, c := range map[string]struct {
		interrupt    func(*c10d.Group, context.CancelFunc)
		ours, theirs error
	}{
		"cancel": {func(_ *c10d.Group, cancel context.CancelFunc) { cancel() }, context.Canceled, c10d.ErrAborted},
		"abort":  {func(g *c10d.Group, _ context.CancelFunc) { g.Abort(os.ErrInvalid) }, os.ErrInvalid, c10d.ErrAborted},
		"close":  {func(g *c10d.Group, _ context.CancelFunc) { _ = g.Close() }, c10d.ErrClosed, c10d.ErrPeerLost},
	} {
		for _, s := range []site{ncclSites["collective"], ncclSites["send"]} {
			t.Run(name+"/"+s.call, func(t *testing.T) {
				onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
					x := on(t, gpuOf(g.Rank()), float32(1))
					if g.Rank() == 0 {
						assert.ErrorIs(t, s.op(t.Context(), g, x), c.theirs)
						return
					}
					inject(t, s.call, gpuOf(1), stall)
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					ended := make(chan error)
					go func() { ended <- s.op(ctx, g, x) }()
					awaitFault(t)
					c.interrupt(g, cancel)
					assert.ErrorIs(t, <-ended, c.ours)
				})
			})
		}
	}
}

func TestARankDiesInsideAKernel(t *testing.T) {
	t.Run("remote error", killARankInsideAKernel)
	t.Run("internal error", func(t *testing.T) {
		t.Setenv("GPU_DOUBLES_PROXY_BREAKS", "1")
		killARankInsideAKernel(t)
	})
}

func killARankInsideAKernel(t *testing.T) {
	needDoubles(t)
	if isChild() {
		runRank(t, ncclPair, func(t testing.TB, g *c10d.Group) {
			err := allReduce(t.Context(), g, on(t, gpuOf(g.Rank()), float32(1)))
			assert.ErrorIs(t, err, c10d.ErrPeerLost)
			assert.ErrorContains(t, err, "rank 1 died")
		})
		return
	}
	inject(t, "ncclAllReduce", gpuOf(1), stall)
	ranks := startRanks(t, 2)
	awaitFault(t)
	require.NoError(t, ranks[1].Process.Kill())
	require.Error(t, ranks[1].Wait())
	awaitRanks(t, ranks[:1])
}

func TestCloseDoesNotWaitForNCCLForever(t *testing.T) {
	onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		sumRanks(t, g, gpuOf(g.Rank()))
		if g.Rank() == 1 {
			panel.GateClosed.Store(1)
			defer panel.GateClosed.Store(0)
			require.NoError(t, g.Close())
		}
	})
}

func TestAnErrorOfTheDriverReachesEveryRank(t *testing.T) {
	for backend, call := range map[string]string{"threaded": "cuMemcpyAsync", "shm": "cuMemcpyAsync", "nccl": "cuEventQuery"} {
		t.Run(backend, func(t *testing.T) {
			onDoubles(t, c10d.Config{Backend: backend, Size: 2}, func(t testing.TB, g *c10d.Group) {
				err := site{call, allReduce}.suffer(t.Context(), t, g, cudaIllegalAddress)
				assert.ErrorContains(t, err, "CUDA_ERROR_ILLEGAL_ADDRESS")
			})
		})
	}
}

func TestGroupsGiveBackWhatTheyTook(t *testing.T) {
	needDoubles(t)
	job := func(t *testing.T) {
		onDoubles(t, ncclPair, func(t testing.TB, g *c10d.Group) {
			matrix, err := on(t, gpuOf(g.Rank()), make([]float32, 6)...).Reshape(2, 3)
			require.NoError(t, err)
			view, err := matrix.Narrow(1, 0, 2)
			require.NoError(t, err)
			require.NoError(t, allReduce(t.Context(), g, view))
			require.NoError(t, transferToRankZero(t.Context(), g, view))
		})
	}
	t.Run("filling the pool of streams", job)
	allocations, handles := panel.Allocations.Load(), panel.Handles.Load()
	t.Run("again", job)
	assert.Equal(t, allocations, panel.Allocations.Load(), "allocations")
	assert.Equal(t, handles, panel.Handles.Load(), "streams and events")
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	needDoubles(t)
	// An empty file stops the loader, which would otherwise go on to a real library.
	hiding := func(library string) string {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, library), nil, 0o600))
		return "LD_LIBRARY_PATH=" + dir + ":" + os.Getenv("GPU_DOUBLES")
	}
	for reason, env := range map[string]string{
		"libcuda.so.1":         hiding("libcuda.so.1"),
		"libnccl.so.2":         hiding("libnccl.so.2"),
		"CUDA_ERROR_NO_DEVICE": "GPU_DOUBLES_DEVICES=0",
		"is NCCL 2.7.8":        "GPU_DOUBLES_NCCL_VERSION=2708",
		"is NCCL 2.25.1":       "GPU_DOUBLES_NCCL_VERSION=22501",
	} {
		t.Run(reason, func(t *testing.T) {
			if !isChild() {
				storePath := filepath.Join(t.TempDir(), "store")
				awaitRanks(t, []*exec.Cmd{startRank(t, 0, storePath), startRank(t, 1, storePath, env)})
				return
			}
			cfg := asChild(t, ncclPair)
			if cfg.Rank == 1 {
				_, err := c10d.Init(t.Context(), cfg)
				assert.ErrorIs(t, err, c10d.ErrUnavailable)
				assert.ErrorContains(t, err, reason)
			}

			cfg.Backend = "auto"
			g, err := c10d.Init(t.Context(), cfg)
			require.NoError(t, err)
			sumRanks(t, g, tensor.CPU)
			require.NoError(t, g.Close())
		})
	}
}
