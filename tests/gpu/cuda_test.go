//go:build gpu

package gpu

import (
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/launcher"
	"github.com/goc10d/goc10d/tensor"
)

func TestBadIndexAndExhaustedMemory(t *testing.T) {
	_, err := tensor.New(tensor.CUDA(len(gpus())), tensor.Uint8, 1)
	require.ErrorIs(t, err, c10d.ErrUnavailable)
	_, err = tensor.New(gpuOf(0), tensor.Uint8, int(gpus()[0].MemoryBytes)+1)
	require.ErrorContains(t, err, "out of memory")
	assert.Equal(t, []int{1}, read[int](t, on(t, gpuOf(0), 1)))
}

func TestWrappedPointers(t *testing.T) {
	inProcesses(t, ncclPair, func(t testing.TB, g *c10d.Group) {
		gpu := gpuOf(g.Rank())
		owner := on(t, gpu, int32(1), 2, 3, 4)
		middle, err := tensor.Wrap(unsafe.Add(owner.UnsafePointer(), 4), gpu, tensor.Int32, []int{2}, nil)
		require.NoError(t, err)
		require.NoError(t, g.AllReduce(t.Context(), middle, c10d.Sum))
		require.NoError(t, middle.Free())
		assert.Equal(t, []int32{1, 4, 6, 4}, read[int32](t, owner))

		// Host memory that claims to be on a GPU.
		impostor, err := tensor.Wrap(unsafe.Pointer(new(int32)), gpu, tensor.Int32, []int{1}, nil)
		if err == nil {
			err = g.AllReduce(t.Context(), impostor, c10d.Sum)
		}
		assert.ErrorIs(t, err, c10d.ErrInvalid)
	})
}

func TestCopiesBetweenGPUsTakeTheDirectWay(t *testing.T) {
	needDoubles(t)
	for to, want := range map[int][2]int64{3: {1, 0}, 4: {0, 1}} { // the doubles' GPUs are peers in fours
		src, dst := on(t, tensor.CUDA(0), 7, 8), on(t, tensor.CUDA(to), 0, 0)
		direct, throughHost := panel.PeerCopies.Load(), panel.CopiesThroughHost.Load()
		if want[0] == 1 {
			inject(t, "cuMemcpyPeerAsync", tensor.CUDA(0), cudaIllegalAddress)
			assert.ErrorContains(t, tensor.Copy(dst, src), "cuMemcpyPeerAsync")
		}
		require.NoError(t, tensor.Copy(dst, src))
		assert.Equal(t, want, [2]int64{panel.PeerCopies.Load() - direct, panel.CopiesThroughHost.Load() - throughHost})
		assert.Equal(t, []int{7, 8}, read[int](t, dst))
	}
}

func TestStridedCopiesBetweenGPUs(t *testing.T) {
	needTwoGPUs(t)
	columns := func(x tensor.Tensor, width int) tensor.Tensor {
		matrix, err := x.Reshape(2, width)
		require.NoError(t, err)
		view, err := matrix.Narrow(1, 1, 2)
		require.NoError(t, err)
		return view
	}
	thereAndBack := func(t *testing.T) {
		src, dst := on(t, gpuOf(0), 1, 2, 3, 4, 5, 6), on(t, gpuOf(0), make([]int, 8)...)
		packed, err := on(t, gpuOf(len(gpus())-1), 0, 0, 0, 0).Reshape(2, 2)
		require.NoError(t, err)
		require.NoError(t, tensor.Copy(packed, columns(src, 3)))
		require.NoError(t, tensor.Copy(columns(dst, 4), packed))
		assert.Equal(t, []int{0, 2, 3, 0, 0, 5, 6, 0}, read[int](t, dst))
	}
	t.Run("at once", thereAndBack)
	t.Run("by rows if the driver refuses the pitch", func(t *testing.T) {
		needDoubles(t)
		inject(t, "cuMemcpy3DPeerAsync", gpuOf(0), cudaInvalidValue)
		thereAndBack(t)
	})
}

func TestTheLauncherCountsGPUsFirst(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that the cores would give another count
	for _, hardware := range []string{"gpu", "auto"} {
		ranks, err := launcher.ParseRanks(hardware)
		require.NoError(t, err)
		assert.Len(t, gpus(), ranks)
	}
}
