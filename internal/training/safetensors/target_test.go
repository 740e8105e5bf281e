package safetensors

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/fault"
)

func TestAProtectedFileIsNotReplaced(t *testing.T) {
	dir := tree{
		"protected": foreign("a", 1), "link": "->protected", "source": foreign("a", 2),
		"hub/blobs/0a": foreign("a", 1), "hub/snapshots/1/" + single: "->../../blobs/0a",
	}.make(t)
	require.NoError(t, os.Chmod(dir+"/protected", 0o444))
	for path, want := range map[string]string{"protected": "write-protected", "link": "write-protected", "hub/snapshots/1/" + single: "Hugging Face's cache"} {
		path = filepath.Join(dir, path)
		for _, err := range []error{saveFile(t, path, 2, nil), opened(t, dir+"/source").Merge(t.Context(), path, MergeOptions{})} {
			assert.ErrorIs(t, err, fs.ErrPermission)
			assert.ErrorContains(t, err, want)
		}
		assert.Equal(t, []byte{1}, elements(t, path))
	}

	require.NoError(t, saveFolder(t, dir+"/shards", 1))
	require.NoError(t, os.Chmod(filepath.Join(dir, "shards", shard1), 0o444))
	assert.ErrorIs(t, saveFolder(t, dir+"/shards", 2), fs.ErrPermission)
}

func TestALinkToAFileThatIsNotThereYetStays(t *testing.T) {
	dir := tree{"link": "->disk/model", "disk/": ""}.make(t)
	require.NoError(t, saveFile(t, dir+"/link", 1, nil))
	assert.Equal(t, []byte{1}, elements(t, dir+"/disk/model"))
	assert.Equal(t, "disk/model", must(os.Readlink(dir+"/link")))
}

func TestAFileDoesNotSpoilAShardedFolder(t *testing.T) {
	ours, elsewhere := t.TempDir(), tree{"source": foreign("c", 9)}.make(t)
	require.NoError(t, saveFolder(t, ours, 1, 2))
	require.NoError(t, os.Symlink(filepath.Join(ours, shard1), elsewhere+"/link"))
	indexed := tree{itsIndex: indexOf("x", "y"), "x": foreign("a", 1), "y": foreign("b", 2)}.make(t)
	numbered := tree{part1: foreign("a", 1), part2: foreign("b", 2)}.make(t)
	for _, path := range []string{
		ours + "/rng.safetensors", ours + "/" + shard2, ours + "/" + manifestName, elsewhere + "/link",
		tree{shard1: pyTorchShard}.make(t) + "/rng.safetensors",
		indexed + "/y", indexed + "/" + single, indexed + "/" + itsIndex, numbered + "/" + single,
	} {
		assert.ErrorIs(t, saveFile(t, path, 9, nil), fault.ErrInvalid, path)
		assert.ErrorIs(t, opened(t, elsewhere+"/source").Merge(t.Context(), path, MergeOptions{}), fault.ErrInvalid, path)
	}
	for _, path := range []string{ours + "/rng.state", indexed + "/rng.safetensors", numbered + "/rng.safetensors", indexed + "/x"} {
		require.NoError(t, saveFile(t, path, 1, nil))
		assert.Equal(t, []byte{1, 2}, elements(t, filepath.Dir(path)))
	}
}

func TestShardsDoNotReplaceAnotherModel(t *testing.T) {
	for name, content := range map[string]string{
		shard1: pyTorchShard, shard2: pyTorchShard, single: foreign("a", 1), markerName: foreign("a", 1), itsIndex: indexOf("x/1", "x/2"),
	} {
		for _, overOurs := range []bool{false, true} {
			dir := t.TempDir()
			if overOurs {
				require.NoError(t, saveFolder(t, dir, 1))
			}
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
			before := must(os.ReadDir(dir))
			err := saveFolder(t, dir, 2)
			assert.ErrorIs(t, err, fault.ErrInvalid)
			assert.ErrorContains(t, err, "the folder holds "+name)
			assert.Equal(t, content, string(must(os.ReadFile(filepath.Join(dir, name)))))
			assert.Len(t, must(os.ReadDir(dir)), len(before))
		}
	}
}

func TestShardsReplaceTheirOwnDamagedCheckpoint(t *testing.T) {
	for _, name := range []string{manifestName, shard1} {
		dir := t.TempDir()
		require.NoError(t, saveFolder(t, dir, 1, 1))
		require.NoError(t, os.Truncate(filepath.Join(dir, name), 3))
		require.NoError(t, saveFolder(t, dir, 2))
		assert.Equal(t, []byte{2}, elements(t, dir))
	}
}
