//go:build interop

package interop

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/c10dtest"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/tensor"
)

func TestTransformersLoadsAnExport(t *testing.T) {
	original, run, export := t.TempDir(), t.TempDir(), t.TempDir()
	t.Setenv("HF_HUB_OFFLINE", "1")
	t.Setenv("HF_HOME", t.TempDir())
	require.NoError(t, command(testContext(t), t, "python", "export.py", "make", original, export).Run())

	saved, err := checkpoint.Open(original)
	require.NoError(t, err)
	defer saved.Close()
	var unit fsdp.Unit
	for _, e := range saved.Entries() {
		unit.Params = append(unit.Params, fsdp.Param{Name: e.Name, DType: e.DType, Shape: e.Shape})
	}
	unit.Init = func(values []tensor.Tensor) (err error) {
		for i, value := range values {
			err = errors.Join(err, saved.Read(unit.Params[i].Name, value))
		}
		return err
	}
	c10dtest.Run(t, 3, func(t testing.TB, g *c10d.Group) {
		// With gradients of zero, the decay halves each weight.
		m, err := fsdp.New(t.Context(), g, []fsdp.Unit{unit}, optim.AdamW{LR: 1, WeightDecay: 0.5}, fsdp.Config{Compute: tensor.BFloat16})
		require.NoError(t, err)
		defer m.Close()
		require.NoError(t, errors.Join(m.Backward(t.Context(), 0, func(_, _ []tensor.Tensor) error { return nil }), m.Step(t.Context())))
		require.NoError(t, checkpoint.SaveSharded(t.Context(), g, run, m.State(), nil))
	})
	require.NoError(t, command(testContext(t), t, "go", "run", "-buildvcs=false", "../../cmd/c10d", "checkpoint", "merge", run, export,
		"--dtype=bfloat16", "--no-optimizer", "--max-shard-size=10kB").Run())
	require.FileExists(t, filepath.Join(export, "model.safetensors.index.json"))
	require.NoError(t, command(testContext(t), t, "python", "export.py", "check", original, export).Run())
}
