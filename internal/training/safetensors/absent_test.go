package safetensors

import (
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestWhatIsOrWasSavedIsNotCalledAbsent(t *testing.T) {
	model := foreign("a", 1)
	for _, c := range []struct {
		files      tree
		path, want string
	}{
		{tree{"latest": "->step-900"}, "latest", "latest is a link to step-900"},
		{tree{"latest": "->step-900"}, "latest/", "latest is a link to step-900"},
		{tree{"latest": "->step-900"}, "latest/model.safetensors", "latest is a link to step-900"},
		{tree{"latest": "->step-900"}, "", "latest is a link to step-900"},
		{tree{"model.safetensors": "->../blobs/0a"}, "", "is a link to ../blobs/0a"},
		{tree{"x.safetensors.index.json": "->gone"}, "x.safetensors.index.json", "is a link to gone"},
		{tree{manifestName: "->gone"}, "", "is a link to gone"},
		{tree{shard1: model}, manifestName, shard1},
		{tree{"model.unrenamed": model}, "model", "model.unrenamed"},
		{tree{"model.safetensors.index.json": "{}"}, "model.safetensors", "model.safetensors.index.json"},
		{tree{"model.safetensors": model}, "model.safetensors.index.json", "holds model.safetensors"},
		{tree{"unet/diffusion_pytorch_model.safetensors": model, "model_index.json": "{}"}, "", "unet/diffusion_pytorch_model.safetensors"},
		{tree{"a/b/c/d/" + manifestName: "{}"}, "", "a/b/c/d/" + manifestName},
		{tree{"run/latest": "->../disk", "disk/model.safetensors": model}, "run", "latest/model.safetensors"},
		{tree{"blobs/0a": model}, "", "blobs/0a"},
		{tree{"weights": model}, "", "holds weights"},
		{tree{"model.safetensors.part": ""}, "", "model.safetensors.part"},
		{tree{"adapter_model.bin": "PK\x03\x04"}, "", "adapter_model.bin is a Python pickle"},
		{tree{"last.CKPT": "PK\x03\x04"}, "", "last.CKPT is a Python pickle"},
		{tree{"model.gguf": "GGUF"}, "", "model.gguf"},
	} {
		path := c.files.make(t) + "/" + c.path
		err := verify(t, path)
		assert.ErrorIs(t, err, ErrFormat, c.want)
		assert.NotErrorIs(t, err, fs.ErrNotExist, c.want)
		assert.ErrorContains(t, err, c.want)
		_, err = OpenFile(path)
		assert.Error(t, err)
		assert.NotErrorIs(t, err, fs.ErrNotExist, c.want)
	}
	assert.ErrorIs(t, verify(t, ""), errEmptyPath)
}

func TestAFolderWithoutWeightsIsAbsent(t *testing.T) {
	dir := tree{
		"config.json": "{}", "logs/events.out": "text", "logs/debug.log": "->gone", "logs/up": "->..", "empty/": "", "code.zip": "PK\x03\x04",
		draftDirPrefix + strings.Repeat("A", 26) + "/" + shard1: foreign("a", 1),
	}.make(t)
	for _, path := range []string{"", "empty", "model.safetensors", "no/such/folder", "gone/../config.json", manifestName} {
		assert.ErrorIs(t, verify(t, dir+"/"+path), fs.ErrNotExist, path)
	}
}
