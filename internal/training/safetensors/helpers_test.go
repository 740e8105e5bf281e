package safetensors

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/generation"
	"github.com/goc10d/goc10d/tensor"
)

// A tree maps a path to a file's content. Content that begins with "->" makes a link, and a path that ends in "/" a folder.
type tree map[string]string

func (files tree) make(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range files {
		path := dir + "/" + name
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			require.NoError(t, os.Symlink(target, path))
		} else if !strings.HasSuffix(name, "/") {
			require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	return dir
}

// foreign is a file of another writer with one byte.
func foreign(name string, value byte) string {
	return string(encoded(fmt.Sprintf(`{%q:{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}`, name), value))
}

var pyTorchShard = string(encoded(`{"__metadata__":{"DCP_SHARDING_INFO":"{\"a\":{\"saved_offsets\":[0]}}"},`+oneByte("[1]", "[0,1]")+"}", 1))

const shard1, shard2 = "shard-00001-model-00001-of-00001.safetensors", "shard-00002-model-00001-of-00001.safetensors"

func indexOf(fileOfA, fileOfB string) string {
	return fmt.Sprintf(`{"weight_map":{"a":%q,"b":%q}}`, fileOfA, fileOfB)
}

func saveFile(t *testing.T, path string, value byte, metadata map[string]string) error {
	d, err := WriteFile(t.Context(), generation.Tag{}, path, map[string]tensor.Tensor{"a": tensor.Of([]byte{value})}, metadata)
	if err != nil {
		return err
	}
	return d.Commit()
}

// writeFolder has a rank for each value, with one element of the tensor "a".
func writeFolder(t *testing.T, dir string, values ...byte) (commit func() error, _ error) {
	d, err := BeginFolder(t.Context(), generation.Tag{}, dir)
	if err != nil {
		return nil, err
	}
	var files []Member
	for rank, value := range values {
		files = append(files, must(WriteShards(t.Context(), dir, d.ID, rank,
			map[string]tensor.Tensor{"a": tensor.Of([]byte{value})}, map[string][]int{"a": {rank}})))
	}
	return func() error { return d.Commit(files, nil) }, nil
}

func saveFolder(t *testing.T, dir string, values ...byte) error {
	commit, err := writeFolder(t, dir, values...)
	if err != nil {
		return err
	}
	return commit()
}

func opened(t *testing.T, path string) *Checkpoint {
	t.Helper()
	c, err := Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// elements returns those of all tensors, in the order of their names.
func elements(t *testing.T, path string) []byte {
	t.Helper()
	var all strings.Builder
	for _, each := range opened(t, path).Tensors {
		require.NoError(t, each.writeTo(t.Context(), &all))
	}
	return []byte(all.String())
}

func verify(t *testing.T, path string) error {
	c, err := Open(path)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Verify(t.Context())
}

func replace[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}
