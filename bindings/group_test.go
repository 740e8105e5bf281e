//go:build cgo

package bindings_test

import (
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/tensor"
)

func TestRunRefusesSidesOfDifferentDTypes(t *testing.T) {
	g, err := bindings.NewGroup(t.Context(), bindings.Config{Backend: "threaded", Size: 1, Timeout: time.Minute, Store: store.NewMemory()})
	require.NoError(t, err)
	defer g.Destroy()

	var dst [8]uint8
	src := 1.5
	g.Add(bindings.Tensor{Data: unsafe.Pointer(&dst), Count: 1, DType: uint8(tensor.Uint8)})
	g.Add(bindings.Tensor{Data: unsafe.Pointer(&src), Count: 1, DType: uint8(tensor.Float64)})
	g.Describe(0, uint8(c10d.KindAllGather), 0, 0, 1, 0, 0, 0)
	err = g.Run(t.Context(), 1)
	assert.ErrorContains(t, err, "the dtypes differ")
	assert.Zero(t, dst)
}
