package ddp

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func TestStateHoldsEachTensorUnderItsOwnName(t *testing.T) {
	w, mean := param[float32]("w", 2, 3), tensor.Of([]float32{1})
	m := Module{Params: []Param{w, {Name: "ignored"}}, Buffers: []Buffer{{"mean", mean}}}
	state, err := m.State()
	require.NoError(t, err)
	assert.True(t, maps.EqualFunc(map[string]tensor.Tensor{"w": w.Value, "mean": mean}, state, tensor.Tensor.Aliases), state)

	m.Buffers[0].Name = "w"
	_, err = m.State()
	assert.ErrorIs(t, err, c10d.ErrInvalid)
	assert.ErrorContains(t, err, `parameter 0 ("w") and buffer 0 ("w") have one name`)
}
