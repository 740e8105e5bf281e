package main

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

func TestCheckpointListsVerifiesAndMerges(t *testing.T) {
	t.Chdir(t.TempDir())
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		require.NoError(t, checkpoint.SaveSharded(t.Context(), g, "shards", map[string]checkpoint.Shard{
			"w": {Tensor: tensor.Of([]float32{float32(1 + g.Rank())}), Shape: []int{2}, Offset: []int{g.Rank()}},
		}, map[string]string{"note": "\x1b[2J"}))
	})
	run := func(args string) proctest.Result { return proctest.Run(t, command("checkpoint "+args)) }
	assert.Equal(t, []string{"w  float32  [2]", `metadata note: "\x1b[2J"`, "1 tensor(s) of 8 bytes in 2 file(s)"}, lines(run("list shards").Stdout))
	assert.Contains(t, run("verify shards").Stdout, "all checksums match")
	assert.Contains(t, run("merge shards shards/model.safetensors").Stderr, "write it to another folder")
	require.Zero(t, run("merge shards model").Code)
	assert.Contains(t, run("verify model").Stdout, "all checksums match")
	assert.Contains(t, run("verify shards/shard-00001-model-00001-of-00001.safetensors").Stdout, "one file of a sharded checkpoint")
	c10dtest.Run(t, 1, func(t testing.TB, g *c10d.Group) {
		w := make([]float32, 2)
		_, err := checkpoint.Load(t.Context(), g, "model", map[string]tensor.Tensor{"w": tensor.Of(w)})
		require.NoError(t, err)
		assert.Equal(t, []float32{1, 2}, w)
	})

	const shard = "shard-00002-model-00001-of-00001.safetensors"
	content, err := os.ReadFile(filepath.Join("shards", shard))
	require.NoError(t, err)
	content[len(content)-1]++
	require.NoError(t, os.WriteFile(filepath.Join("shards", shard), content, 0o600))
	for args, want := range map[string]string{
		"verify shards": `tensor "w" in ` + shard + ": a checksum fails", "merge shards other": "a checksum fails",
		"list nothing": "no such file", "merge shards": "merge PATH TARGET", "shards": "is not list, verify or merge",
	} {
		got := run(args)
		assert.Equal(t, 1, got.Code, args)
		assert.Contains(t, got.Stderr, want)
	}
	assert.NoFileExists(t, "other")
}

func TestCheckpointVerifySaysWhatItHasNotChecked(t *testing.T) {
	const entry = `"a":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}`
	const plain, shard = "{" + entry, `{"__metadata__":{"DCP_SHARDING_INFO":"{\"a\":{\"saved_offsets\":[0]}}"},` + entry
	for want, headers := range map[string]map[string]string{
		"a lost one could show only as a smaller shape": {"shard-00001-model-00001-of-00001.safetensors": shard},
		"no index lists its files":                      {"part.safetensors": plain},
		"no part of this checkpoint: model.fp16":        {"model.safetensors": plain, "model.fp16.safetensors": "damaged"},
	} {
		t.Chdir(t.TempDir())
		for name, header := range headers {
			require.NoError(t, os.WriteFile(name, append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"x"...), 0o600))
		}
		got := proctest.Run(t, command("checkpoint verify ."))
		assert.Contains(t, got.Stdout, want)
		assert.Contains(t, got.Stdout, "readable, but without checksums")
	}
}

func TestCheckpointKeepsDTypesThatWeLack(t *testing.T) {
	t.Chdir(t.TempDir())
	const header = `{"a":{"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"F4","shape":[2],"data_offsets":[2,3]}}`
	require.NoError(t, os.WriteFile("small", append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header+"xyz"...), 0o600))
	require.Zero(t, proctest.Run(t, command("checkpoint merge small merged")).Code)
	assert.Equal(t, []string{"a  F8_E4M3  [2]", "b  F4       [2]"}, lines(proctest.Run(t, command("checkpoint list merged")).Stdout)[:2])
	merged, err := os.ReadFile("merged")
	require.NoError(t, err)
	assert.True(t, strings.HasSuffix(string(merged), "xyz"))
}
