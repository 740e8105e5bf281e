package safetensors

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
)

const (
	single, itsIndex = "model.safetensors", "model.safetensors.index.json"
	part1, part2     = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
)

func TestFoldersOpenAsHuggingFaceOpensThem(t *testing.T) {
	a, b, other := foreign("a", 1), foreign("b", 2), foreign("a", 9)
	both := string(encoded("{"+oneByte("[1]", "[0,1]")+`,"b":{"dtype":"U8","shape":[1],"data_offsets":[1,2]}}`, 1, 2))
	for name, files := range map[string]tree{
		"an index without its shards": {single: both, itsIndex: indexOf(part1, part2)},
		"an old list of the tensors":  {single: both, itsIndex: `{"weight_map":{"c":"model.safetensors"}}`},
		"shards without their index":  {single: both, part1: other},
		"a variant":                   {single: both, "model.fp16.safetensors": other, "consolidated.safetensors": other},
		"a variant in shards":         {single: both, "model.safetensors.index.fp16.json": indexOf("x", "y")},
		"another model's index":       {single: both, "consolidated.safetensors.index.json": indexOf("x", "y")},
		"diffusers":                   {"diffusion_pytorch_model.safetensors": both, "diffusion_pytorch_model.non_ema.safetensors": other},
		"two indexes of diffusers": {
			"diffusion_pytorch_model.safetensors.index.json": indexOf("1", "2"), "1": a, "2": b,
			"diffusion_pytorch_model.safetensors.fp16.index.json": indexOf("x", "y"),
		},
		"only a variant":     {"model.safetensors.index.fp16.json": indexOf("1", "2"), "1": a, "2": b},
		"a sub-folder":       {itsIndex: indexOf(single, "./extra//b.safetensors"), single: a, "extra/b.safetensors": b},
		"one name twice":     {itsIndex: indexOf("x/m", "y/m"), "x/m": a, "y/m": b},
		"copies of shards":   {part1: a, part2: b, "model.fp16-00001-of-00002.safetensors": other, "consolidated.safetensors": other},
		"numbers from zero":  {"model-00000-of-00002.safetensors": a, part1: b},
		"numbers up to last": {"model-00000-of-00001.safetensors": a, "model-00001-of-00001.safetensors": b},
		"short numbers":      {"model-1-of-2.safetensors": a, "model-2-of-2.safetensors": b},
		"any names":          {"x.safetensors": a, "y.safetensors": b},
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, []byte{1, 2}, elements(t, files.make(t))) })
	}
}

func TestFoldersThatCannotBeOpenedNameTheCause(t *testing.T) {
	const pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:07\nsize 26\n"
	a, b := foreign("a", 1), foreign("b", 2)
	for want, files := range map[string]tree{
		"both model.safetensors and the files of " + itsIndex: {single: a, itsIndex: indexOf(part1, part2), part1: a, part2: b},
		"x.fp16.safetensors and x.safetensors both hold":      {"x.safetensors": a, "x.fp16.safetensors": a},
		"is the whole model, name that file":                  {single: a, itsIndex: "{"},
		"several indexes":                                     {"x.safetensors.index.json": "{}", "y.safetensors.index.json": "{}"},
		"model-00002-of-000002.safetensors is mis":            {"model-00001-of-000002.safetensors": a},
		"model_1-of-2.safetensors is missing":                 {"model_2-of-2.safetensors": a},
		"m-01-of-03.fp16.safetensors is missing":              {"m-00-of-03.fp16.safetensors": a, "m-02-of-03.fp16.safetensors": b},
		"extra/b is missing":                                  {itsIndex: indexOf(single, "extra/b"), single: a},
		"may name only files in its own":                      {itsIndex: indexOf(single, "extra/../../b"), single: a},
		"its weight_map is empty":                             {itsIndex: `{"weight_map":{}}`},
		"it is a Git LFS pointer":                             {single: pointer},
		"so it is a Git LFS pointer":                          {itsIndex: pointer},
		"zip archive":                                         {itsIndex: indexOf("1.bin", "1.bin"), "1.bin": "PK\x03\x04\x00\x00\x08\x08\x00\x00"},
		"it is a Python pickle":                               {single: "\x80\x02\x8a\x0al\xfc\x9cF\xf9 j"},
		"GGUF":                                                {single: "GGUF\x03\x00\x00\x00\x01\x00"},
		"web page":                                            {single: "<!DOCTYPE html><html>"},
		"text of a symbolic link":                             {single: "../../blobs/0a1b"},
	} {
		err := verify(t, files.make(t))
		assert.ErrorContains(t, err, want, want)
		assert.NotErrorIs(t, err, fs.ErrNotExist)
	}
}
