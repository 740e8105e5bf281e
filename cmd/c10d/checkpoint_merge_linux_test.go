package main

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/proctest"
	"github.com/goc10d/goc10d/tensor"
)

// saveRun saves a run of local SGD with three kinds of rule, and with names that look like those of state.
func saveRun(t *testing.T, large float32) {
	c10dtest.Run(t, 2, func(t testing.TB, g *c10d.Group) {
		m := ddp.Module{Buffers: []ddp.Buffer{{Name: "clock.step", Value: tensor.Of([]int64{7})}}}
		for name, values := range map[string][]float32{"a": {1, large}, "a.master": {1, 2}, "b": slices.Repeat([]float32{1.001}, 400_000)} {
			m.Params = append(m.Params, ddp.Param{Name: name, Value: tensor.Of(values), Grad: tensor.Of(slices.Clone(values))})
		}
		slices.SortFunc(m.Params, func(p, q ddp.Param) int { return slices.Compare([]byte(p.Name), []byte(q.Name)) })
		rules := map[string]optim.Rule{"a": optim.Elementwise{LR: 1, State: []string{"own"}, Update: func(optim.Elements) {}}, "b": optim.Adam{LR: 1}}
		o, err := optim.NewWithConfig(t.Context(), m.Params, optim.SGD{LR: 1}, optim.Config{RuleFor: func(name string) optim.Rule { return rules[name] }})
		require.NoError(t, err)
		a, err := localsgd.New(t.Context(), g, m, localsgd.Config{Every: 2, Outer: optim.SGD{LR: 1, Momentum: 0.9}})
		require.NoError(t, err)
		inner, innerErr := o.Shards()
		state, err := a.Shards(inner)
		require.NoError(t, errors.Join(innerErr, err, checkpoint.SaveSharded(t.Context(), g, "run", state, nil)))
	})
}

func checkpointCommand(t *testing.T, args string) proctest.Result {
	return proctest.Run(t, command("checkpoint "+args))
}

func TestMergeExportsTheModelAlone(t *testing.T) {
	t.Chdir(t.TempDir())
	saveRun(t, float32(math.Inf(1)))
	require.NoError(t, errors.Join(os.Mkdir("export", 0o700), os.WriteFile("export/config.json", nil, 0o600)))
	got := checkpointCommand(t, "merge run export --dtype BF16 --no-optimizer --max-shard-size 0.5MB")
	require.Zero(t, got.Code, got.Stderr)
	assert.Contains(t, got.Stdout, "left out 1 tensor(s) named *.own")
	assert.Equal(t, []string{
		"a           bfloat16  [2]", "a.master    bfloat16  [2]", "b           bfloat16  [400000]", "clock.step  int64     [1]",
		"4 tensor(s) of 800016 bytes in 3 file(s)",
	}, lines(checkpointCommand(t, "list export").Stdout))
	files, _ := filepath.Glob("export/*")
	assert.Equal(t, []string{"export/config.json", "export/model-00001-of-00003.safetensors", "export/model-00002-of-00003.safetensors",
		"export/model-00003-of-00003.safetensors", "export/model.safetensors.index.json"}, files)

	r, err := checkpoint.Open("export")
	require.NoError(t, err)
	defer r.Close()
	b := make([]float32, 400_000)
	require.NoError(t, r.Read("b", tensor.Of(b)))
	assert.Equal(t, []float32{1}, slices.Compact(b))

	require.Zero(t, checkpointCommand(t, "merge run whole --dtype float16 --max-shard-size 1GiB").Code)
	assert.FileExists(t, "whole/model.safetensors")
	assert.Regexp(t, `(?m)^b +float16 .*\nb.exp_avg +float32 `, checkpointCommand(t, "list whole").Stdout)
}

func TestMergeRefusesToLoseAnything(t *testing.T) {
	t.Chdir(t.TempDir())
	saveRun(t, 70_000)
	require.Zero(t, checkpointCommand(t, "merge run file").Code)
	for args, want := range map[string]string{
		"run out --dtype float16 --max-shard-size 1": `writing "a": it holds 70000, which is too large for float16`,
		"file file --no-optimizer":                   "the checkpoint itself",
		"file run --max-shard-size 1GB":              "remove the old one",
		"run out.safetensors --max-shard-size 1GB":   "named like a file",
		"run file --max-shard-size 1GB":              "not a directory",
		"run out --dtype int8":                       "is not bfloat16",
		"run out --max-shard-size 1,5GB":             "a comma is ambiguous",
		"run out --max-shard-size 0":                 "above zero",
		"run out --max-shard-size 5XB":               "such as 500MB",
	} {
		got := checkpointCommand(t, "merge "+args)
		assert.Equal(t, 1, got.Code, args)
		assert.Contains(t, got.Stderr, want)
	}
	left, err := os.ReadDir("out")
	require.NoError(t, err)
	assert.Empty(t, left)
}
