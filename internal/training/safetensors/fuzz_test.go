package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzIndex(f *testing.F) {
	f.Add([]byte(`{"metadata":{"total_size":1},"weight_map":{"a":"./model.safetensors","b":"../x"}}`))
	f.Add([]byte(`{"weight_map":{"a":"model.safetensors"}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		fileOf, err := parseIndex(text)
		require.True(t, err == nil || errors.Is(err, ErrFormat))
		for _, name := range fileOf {
			require.True(t, strings.HasPrefix(filepath.Join("/folder", name), "/folder/"))
		}
	})
}

// FuzzManifest also tries each input with a right checksum, which the fuzzer would never find.
func FuzzManifest(f *testing.F) {
	f.Add(manifest{1, strings.Repeat("A", 26), map[string]string{"k": "v"}, []Member{{"shard-00001-model-00001-of-00001.safetensors", "w", 7}}, 0}.encode())
	f.Fuzz(func(t *testing.T, text []byte) {
		var sealed manifest
		_ = json.Unmarshal(text, &sealed)
		for _, text := range [][]byte{text, sealed.encode()} {
			m, err := parseManifest(text)
			if err != nil {
				require.ErrorIs(t, err, ErrFormat)
				continue
			}
			require.Equal(t, m, must(parseManifest(m.encode())))
			require.Equal(t, "/folder", filepath.Dir(draftDir("/folder", m.ID)))
			for name := range m.names() {
				require.Equal(t, "/folder", filepath.Dir(filepath.Join("/folder", name)))
			}
		}
	})
}

// FuzzShards checks that whatever opens can be read, and has exactly as many elements as its files.
func FuzzShards(f *testing.F) {
	f.Add("[2,1]", "[0,0]", "[2,1]", "[0,1]")
	f.Add("[1,2]", "[0,0]", "[1,2]", "[1,0]")
	f.Add("[2]", "[9223372036854775807]", "[2]", "[0]")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, shape1, offsets1, shape2, offsets2 string) {
		for name, shard := range map[string][2]string{"1": {shape1, offsets1}, "2": {shape2, offsets2}} {
			places := must(json.Marshal(`{"a":{"saved_offsets":` + shard[1] + "}}"))
			text := `{"__metadata__":{"` + shardingKey + `":` + string(places) + "}," + oneByte(shard[0], "[0,2]") + "}"
			require.NoError(t, os.WriteFile(filepath.Join(dir, name+fileSuffix), encoded(text, 1, 2), 0o600))
		}
		c, err := Open(dir)
		if err != nil {
			require.ErrorIs(t, err, ErrFormat)
			return
		}
		defer c.Close()
		var all bytes.Buffer
		for _, tensor := range c.Tensors {
			require.NoError(t, tensor.writeTo(t.Context(), &all))
		}
		require.ElementsMatch(t, []byte{1, 2, 1, 2}, all.Bytes())
	})
}
