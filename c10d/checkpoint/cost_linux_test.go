package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

func bytesRead(t testing.TB) (count int) {
	_, err := fmt.Sscanf(string(must(os.ReadFile("/proc/self/io"))), "rchar: %d", &count)
	require.NoError(t, err)
	return count
}

func TestReadTouchesLittleMoreThanItsBox(t *testing.T) {
	const rows, columns, block = 64, 1 << 16, 64 << 10
	path, dir := filepath.Join(t.TempDir(), "model"), t.TempDir()
	unchecked, header := path+".unchecked", fmt.Sprintf(`{"w":{"dtype":"F32","shape":[%d,%d],"data_offsets":[0,%d]}}`, rows, columns, 4*rows*columns)
	require.NoError(t, os.WriteFile(unchecked, file(header, make([]byte, 4*rows*columns)...), 0o600))
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		state := tensors{"w": must(tensor.New(tensor.CPU, tensor.Float32, rows, columns))}
		require.NoError(t, Save(t.Context(), g, path, state, nil))
		require.NoError(t, SaveSharded(t.Context(), g, dir, replicas(state), nil))
	})
	for _, c := range []struct {
		path       string
		size       []int
		extraBytes int
	}{
		{unchecked, []int{3, columns - 5}, 60}, {unchecked, []int{rows - 1, 100}, 0},
		{path, []int{3, columns - 5}, 2 * block}, {path, []int{rows - 1, 100}, rows * block},
		{dir, []int{3, columns - 5}, 2 * block}, {dir, []int{rows - 1, 100}, rows * block},
	} {
		r, dst := open(t, c.path), must(tensor.New(tensor.CPU, tensor.Float32, c.size...))
		before := bytesRead(t)
		require.NoError(t, r.Read("w", dst, 1, 5))
		const ofProc = 1000
		assert.Less(t, bytesRead(t)-before, dst.Bytes()+c.extraBytes+ofProc, c)
	}
}

func TestConvertingAStridedTensorAllocatesLittle(t *testing.T) {
	dir := t.TempDir()
	transposed := func(dtype tensor.DType) map[string]Shard {
		return replicas(tensors{"w": must(must(tensor.New(tensor.CPU, dtype, 16, 1<<20)).Transpose(0, 1))})
	}
	saved, loaded := transposed(tensor.Float32), transposed(tensor.BFloat16)
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, SaveSharded(t.Context(), g, dir, saved, nil))
		require.NoError(t, errorOf(LoadSharded(t.Context(), g, dir, loaded)))
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20))
	})
}
