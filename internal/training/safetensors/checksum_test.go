package safetensors

import (
	"encoding/json"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

func TestEveryChangedBitOfAFileIsNoticed(t *testing.T) {
	dir := t.TempDir()
	saved, merged := filepath.Join(dir, "saved"), filepath.Join(dir, "merged")
	require.NoError(t, saveFile(t, saved, 1, map[string]string{"step": "100"}))
	require.NoError(t, opened(t, tree{"model.safetensors": foreign("a", 1)}.make(t)).Merge(t.Context(), merged, MergeOptions{}))
	require.NoError(t, saveFolder(t, dir+"/shards", 1))
	for _, path := range []string{saved, merged, filepath.Join(dir, "shards", shard1)} {
		require.NoError(t, verify(t, path))
		require.True(t, opened(t, path).HasChecksums)
		content, f := must(os.ReadFile(path)), must(os.OpenFile(path, os.O_WRONLY, 0))
		for bit := range 8 * len(content) {
			must(f.WriteAt([]byte{content[bit/8] ^ 1<<(bit%8)}, int64(bit/8)))
			require.ErrorIs(t, verify(t, path), ErrFormat, "bit %d of %s", bit, path)
			must(f.WriteAt(content[bit/8:][:1], int64(bit/8)))
		}
		require.NoError(t, f.Close())
	}
}

func TestAFileThatAnotherToolRewroteWithOurMetadataOpens(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	require.NoError(t, saveFile(t, path, 1, map[string]string{"step": "100"}))
	content := must(os.ReadFile(path))
	// The names, shapes, metadata and even their order are the same.
	text := must(json.Marshal(json.RawMessage(content[lengthBytes : len(content)-1])))
	require.NoError(t, os.WriteFile(path, encoded(string(text), 2), 0o600))
	assert.Equal(t, []byte{2}, elements(t, path))
	assert.False(t, opened(t, path).HasChecksums)
	assert.Equal(t, map[string]string{"step": "100"}, opened(t, path).Metadata)
}

func TestFilesHaveAFormatAndGiveBackTheMetadataThatWasSaved(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		metadata map[string]string
		format   string
	}{{nil, "pt"}, {map[string]string{"step": "1"}, "pt"}, {map[string]string{"format": "pt"}, "pt"}, {map[string]string{"format": "mlx"}, "mlx"}} {
		keys := len(c.metadata)
		require.NoError(t, saveFile(t, dir+"/model.safetensors", 1, c.metadata))
		require.Len(t, c.metadata, keys, "the caller's map stays as it is")
		require.NoError(t, opened(t, dir+"/model.safetensors").Merge(t.Context(), dir+"/merged", MergeOptions{}))
		for _, path := range []string{dir + "/model.safetensors", dir + "/merged"} {
			h, _, err := parse(must(os.ReadFile(path)))
			require.NoError(t, err)
			assert.Equal(t, c.format, h.Metadata["format"])
			assert.Equal(t, c.metadata, opened(t, path).Metadata)
		}
		assert.Len(t, opened(t, dir).Metadata, keys)
	}
	assert.ErrorIs(t, saveFile(t, dir+"/merged", 1, map[string]string{checksumsKey: ""}), fault.ErrInvalid)
}

func TestTheMetadataOfOtherWritersStaysWhole(t *testing.T) {
	dir := tree{"old": string(encoded(`{"__metadata__":{"format":"pt","goc10d.crc32c":"mine"},`+oneByte("[1]", "[0,1]")+"}", 1))}.make(t)
	assert.Equal(t, map[string]string{"format": "pt", checksumsKey: "mine"}, opened(t, dir+"/old").Metadata)
	assert.Equal(t, []byte{1}, elements(t, dir+"/old"))
}

func TestFilesThatDifferOnlyInTheirElementsHaveOtherIDs(t *testing.T) {
	dir := tree{"1": foreign("a", 1), "2": foreign("a", 2), "copy": foreign("a", 1)}.make(t)
	require.NoError(t, saveFile(t, dir+"/3", 1, nil))
	require.NoError(t, saveFile(t, dir+"/4", 2, nil))
	var ids []string
	for _, name := range []string{"1", "2", "3", "4"} {
		ids = append(ids, opened(t, filepath.Join(dir, name)).ID)
	}
	assert.Equal(t, ids[0], opened(t, dir+"/copy").ID)
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(ids))), 4)
}

func TestBlocksGrowUntilTheChecksumsFitTheHeader(t *testing.T) {
	values := make([]byte, 4*maxBlockBytes+5)
	for i := range values {
		values[i] = byte(i % 251)
	}
	sources := must(sourcesOf(map[string]tensor.Tensor{"a": tensor.Of(values)}))
	_, err := newContents(sources, nil, nil, 200)
	require.ErrorIs(t, err, fault.ErrInvalid)
	c := must(newContents(sources, nil, nil, 400))
	require.Greater(t, c.block, int64(blockBytes))
	f := must(os.Create(filepath.Join(t.TempDir(), "model")))
	defer f.Close()
	require.NoError(t, c.write(t.Context(), f))

	const from = 3*blockBytes + 1
	saved, part := opened(t, f.Name()), make([]byte, 2*maxBlockBytes)
	require.NoError(t, saved.Lookup("a").Read(t.Context(), tensor.Of(part), []int{from}))
	assert.True(t, slices.Equal(values[from:][:len(part)], part))
	assert.Nil(t, saved.Metadata)
	require.NoError(t, saved.Verify(t.Context()))
	must(f.WriteAt([]byte{255}, maxBlockBytes))
	assert.ErrorContains(t, saved.Verify(t.Context()), "a checksum fails")
}

func TestChecksumsAreThoseOfTheStandardLibrary(t *testing.T) {
	data := make([]byte, 2*blockBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, length := range []int{0, 4095, 4096, 4097, 4352, 5003, blockBytes} {
		for start := range 3 {
			first := uint32(start) * 0x7654321
			assert.Equal(t, crc32.Update(first, castagnoli, data[start:][:length]), updateChecksum(first, data[start:][:length]), length)
		}
	}
}
