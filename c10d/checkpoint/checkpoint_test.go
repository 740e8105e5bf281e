package checkpoint

import (
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/tensor"
)

type tensors = map[string]tensor.Tensor

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func file(header string, data ...byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func names(t testing.TB, dir string) (found []string) {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	for _, e := range entries {
		found = append(found, e.Name())
	}
	return found
}

func TestRoundTripAcrossLayoutsAndDevices(t *testing.T) {
	dir := t.TempDir()
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		path, metadata := filepath.Join(dir, "model"), map[string]string{"step": "7", "": "é\n\"<"}
		if g.Rank() == 2 {
			path += ".unused"
		}
		matrix := must(tensor.Of([]float32{1, 2, 3, 4, 5, float32(6 + g.Rank()%2)}).Reshape(2, 3))
		require.NoError(t, Save(t.Context(), g, path, tensors{
			"transposed": must(matrix.Transpose(0, 1)), "scalar": must(tensor.Of([]int64{-9}).Reshape()),
			"empty": tensor.Of([]float64{}), "flags": tensor.Of([]bool{true, false, true}), "tied": tensor.Of([]bool{true, false, true}),
			"skipped": matrix,
		}, metadata))

		onDevice, scalar, flags := must(tensor.New(tensor.Virtual(g.Rank()), tensor.Float32, 3, 2)), []int64{0}, make([]bool, 3)
		defer func() { require.NoError(t, onDevice.Free()) }()
		got, err := Load(t.Context(), g, path, tensors{
			"transposed": onDevice, "scalar": must(tensor.Of(scalar).Reshape()),
			"empty": tensor.Of([]float64{}), "flags": tensor.Of(flags), "tied": tensor.Of(flags), "skipped": {},
		})
		require.NoError(t, err)
		values := make([]float32, 6)
		require.NoError(t, tensor.Copy(tensor.Of(values), onDevice))
		assert.Equal(t, []any{metadata, []float32{1, 4, 2, 5, 3, 6}, []int64{-9}, []bool{true, false, true}},
			[]any{got, values, scalar, flags})
	})
	assert.Equal(t, []string{"model"}, names(t, dir))
}

func TestAFailedLoadReachesEveryRankAndChangesNothing(t *testing.T) {
	const a, b = `"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}`, `"b":{"dtype":"BOOL","shape":[1],"data_offsets":[2,3]}`
	good := file("{"+a+","+b+"}", 1, 2, 1)
	for want, c := range map[string]struct {
		content []byte
		rank1   func(tensors)
		kind    error
	}{
		"no such file":                               {nil, nil, fs.ErrNotExist},
		"the last 1 bytes are missing":               {good[:len(good)-1], nil, ErrFormat},
		`it begins with "PK`:                         {[]byte("PK\x03\x04 and so on"), nil, ErrFormat},
		"neither 0 nor 1":                            {file("{"+a+","+b+"}", 1, 2, 3), nil, ErrFormat},
		`the file has no tensor "b"`:                 {file("{"+a+"}", 1, 2), nil, c10d.ErrMismatch},
		`rank 1: the file has a`:                     {good, func(ts tensors) { delete(ts, "b") }, c10d.ErrMismatch},
		`"b" as BOOL[1], which does not fit int8[1]`: {good, func(ts tensors) { ts["b"] = tensor.Of([]int8{0}) }, c10d.ErrMismatch},
		"does not fit bool[]":                        {good, func(ts tensors) { ts["b"] = must(ts["b"].Reshape()) }, c10d.ErrMismatch},
		"freed": {good, func(ts tensors) {
			ts["b"] = must(tensor.New(tensor.CPU, tensor.Bool, 1))
			assert.NoError(t, ts["b"].Free())
		}, c10d.ErrInvalid},
	} {
		path := filepath.Join(t.TempDir(), "model")
		if c.content != nil {
			require.NoError(t, os.WriteFile(path, c.content, 0o600))
		}
		c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
			values := []uint8{8, 9}
			ts := tensors{"a": tensor.Of(values), "b": tensor.Of([]bool{false})}
			if g.Rank() == 1 && c.rank1 != nil {
				c.rank1(ts)
			}
			_, err := Load(t.Context(), g, path, ts)
			assert.ErrorIs(t, err, c.kind)
			assert.ErrorContains(t, err, path)
			assert.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "ranks disagree")
			assert.Equal(t, []uint8{8, 9}, values)
			require.NoError(t, g.Barrier(t.Context()))
		})
	}
}

func TestAFailedSaveReachesEveryRankAndKeepsTheFile(t *testing.T) {
	dir := t.TempDir()
	path, one := filepath.Join(dir, "model"), tensor.Of([]float32{1})
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		ctx := t.Context()
		for want, err := range map[string]error{
			"complex128, which safetensors lacks": Save(ctx, g, path, tensors{"a": tensor.Of([]complex128{1})}, nil),
			"the zero Tensor":                     Save(ctx, g, path, tensors{"a": {}}, nil),
			"reserved":                            Save(ctx, g, path, tensors{"__metadata__": one}, nil),
			"metadata under \"k\" is not UTF-8":   Save(ctx, g, path, nil, map[string]string{"k": "\xff"}),
			"not a regular file":                  Save(ctx, g, dir, tensors{"a": one}, nil),
			"the path is empty":                   Save(ctx, g, "", tensors{"a": one}, nil),
			"the group is nil":                    Save(ctx, nil, path, nil, nil),
		} {
			assert.ErrorIs(t, err, c10d.ErrInvalid)
			assert.ErrorContains(t, err, want)
		}
		assert.ErrorIs(t, Save(ctx, g, filepath.Join(dir, "missing", "model"), nil, nil), fs.ErrNotExist)
	})
	assert.Equal(t, "old", string(must(os.ReadFile(path))))
	assert.Equal(t, []string{"model"}, names(t, dir))
}

// assertRefused expects a mismatch that leaves the group usable.
func assertRefused(t testing.TB, g *c10d.Group, err error, texts ...string) {
	t.Helper()
	assert.ErrorIs(t, err, c10d.ErrMismatch)
	assert.NotErrorIs(t, err, fs.ErrNotExist)
	for _, text := range texts {
		assert.ErrorContains(t, err, text)
	}
	require.NoError(t, g.Barrier(t.Context()))
}
