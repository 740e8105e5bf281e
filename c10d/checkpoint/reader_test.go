package checkpoint

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

type files = map[string][]byte

func folderOf(t *testing.T, content files) string {
	dir := t.TempDir()
	for name, data := range content {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	return dir
}

func pairNamed(name string) []byte {
	return file(fmt.Sprintf(`{"__metadata__":{"format":"pt"},%q:{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}`, name), 1, 2)
}

// pairAt is a shard as PyTorch writes it.
func pairAt(offsets string) []byte {
	return file(fmt.Sprintf(`{"__metadata__":{"DCP_SHARDING_INFO":%q},"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}}`,
		`{"a":{"saved_offsets":`+offsets+`}}`), 1, 2)
}

const (
	index            = "model.safetensors.index.json"
	oneOfTwo, second = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
	weightMap        = "{\n  \"weight_map\": {\"a\": \"" + oneOfTwo + "\", \"b\": \"" + second + "\"}\n}\n"
)

func TestHuggingFacesLayoutOpensHoweverItWasCopied(t *testing.T) {
	model := func(more files) files {
		more[oneOfTwo], more[second] = pairNamed("a"), pairNamed("b")
		return more
	}
	plain := folderOf(t, model(files{index: []byte(weightMap), "consolidated.safetensors": pairNamed("a")}))
	cache := t.TempDir()
	for _, name := range []string{index, oneOfTwo, second} {
		require.NoError(t, os.Symlink(filepath.Join(plain, name), filepath.Join(cache, name)))
	}
	for _, path := range []string{
		plain, filepath.Join(plain, index), cache, folderOf(t, model(files{"._" + second: []byte("macOS")})),
		folderOf(t, model(files{"unet.safetensors.index.json": []byte("\uFEFF" + strings.ReplaceAll(weightMap, "\n", "\r\n"))})),
	} {
		r, last := open(t, path), []uint8{0}
		assert.Equal(t, []Entry{{"a", tensor.Uint8, []int{2}}, {"b", tensor.Uint8, []int{2}}}, r.Entries())
		assert.Equal(t, map[string]string{"format": "pt"}, r.Metadata())
		require.NoError(t, r.Read("b", tensor.Of(last), 1))
		assert.EqualValues(t, 2, last[0])
	}
}

func TestBadFoldersAreExplained(t *testing.T) {
	naming := func(name string) files { return files{index: fmt.Appendf(nil, `{"weight_map":{"a":%q}}`, name)} }
	for want, content := range map[string]files{
		`"../a.safetensors", but may name only files in its own`:                      naming("../a.safetensors"),
		`"/etc/hostname", but may name only`:                                          naming("/etc/hostname"),
		`sub/a.safetensors is missing`:                                                naming("sub/a.safetensors"),
		`"..", but may name only`:                                                     naming(".."),
		"no weight_map":                                                               {index: []byte("{}")},
		"not an index in JSON":                                                        {index: []byte(weightMap[:20])},
		second + ` is missing, and with it tensor "b"`:                                {index: []byte(weightMap), oneOfTwo: pairNamed("a")},
		second + ` lacks tensor "b"`:                                                  {index: []byte(weightMap), oneOfTwo: pairNamed("a"), second: pairNamed("c")},
		oneOfTwo + " is missing":                                                      {second: pairNamed("b")},
		"it is a Git LFS pointer":                                                     {"model.safetensors": []byte("version https://git-lfs")},
		"__0_0.distcp is a Python pickle":                                             {"__0_0.distcp": nil},
		`"a": [2] at [0] in 1.safetensors overlaps [2] at [1] in 2`:                   {"1.safetensors": pairAt("[0]"), "2.safetensors": pairAt("[1]")},
		"gap of 2 of the 6 elements of [6], at [2] beside the shard in 1.safetensors": {"1.safetensors": pairAt("[0]"), "3.safetensors": pairAt("[4]")},
		"does not say rightly where":                                                  {"1.safetensors": pairAt("[-1]")},
		"it has [2] at []":                                                            {"1.safetensors": pairAt("null")},
	} {
		_, err := Open(folderOf(t, content))
		assert.ErrorIs(t, err, ErrFormat, want)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorIs(t, errorOf(Open(filepath.Join(t.TempDir(), index))), fs.ErrNotExist)
}

func TestBadReadsAreExplained(t *testing.T) {
	r := open(t, folderOf(t, files{"model.safetensors": file(
		`{"a":{"dtype":"U8","shape":[2,1],"data_offsets":[0,2]},"small":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[2,3]}}`, 1, 2, 3)}))
	assert.Equal(t, Entry{"small", 0, []int{1}}, r.Entries()[1])
	one := must(tensor.New(tensor.CPU, tensor.Uint8, 1, 1))
	for want, c := range map[string][2]error{
		"the dtype F8_E4M3":             {r.Read("small", tensor.Of([]float32{0})), c10d.ErrUnavailable},
		`no tensor "b"`:                 {r.Read("b", one), c10d.ErrMismatch},
		"only floats are converted":     {r.Read("a", must(tensor.New(tensor.CPU, tensor.Float32, 2, 1))), c10d.ErrMismatch},
		"Reshape it":                    {r.Read("a", tensor.Of([]uint8{0, 0})), c10d.ErrInvalid},
		"hold the box [1 1] at [2 0]":   {r.Read("a", one, 2, 0), c10d.ErrInvalid},
		"hold the box [1 1] at [-1 0]":  {r.Read("a", one, -1, 0), c10d.ErrInvalid},
		"not hold the box [1 1] at [1]": {r.Read("a", one, 1), c10d.ErrInvalid},
		"the zero Tensor":               {r.Read("a", tensor.Tensor{}), c10d.ErrInvalid},
	} {
		assert.ErrorContains(t, c[0], want)
		assert.ErrorIs(t, c[0], c[1])
	}
	require.NoError(t, r.Close())
	assert.ErrorIs(t, r.Read("a", one), fs.ErrClosed)
}
