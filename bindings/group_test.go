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
	err = g.Run(t.Context(), &bindings.Call{Kind: uint8(c10d.KindAllGather)},
		[]bindings.Tensor{{Data: unsafe.Pointer(&dst), Count: 1, DType: uint8(tensor.Uint8)}},
		[]bindings.Tensor{{Data: unsafe.Pointer(&src), Count: 1, DType: uint8(tensor.Float64)}})
	assert.ErrorContains(t, err, "the dtypes differ")
	assert.Zero(t, dst)
}
