// Package hostmem reads tensors of any layout and device as bytes in host memory.
package hostmem

import (
	"unsafe"

	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// Of returns t if its elements are adjacent and on the CPU, and otherwise a copy that is so. The
// garbage collector frees the copy.
func Of(t tensor.Tensor) (tensor.Tensor, error) {
	if err := raw.Tensor(t).Check(); err != nil || t.Device() == tensor.CPU && t.Contiguous() {
		return t, err
	}
	host, err := tensor.New(tensor.CPU, t.DType(), t.Len())
	if err != nil {
		return host, err
	}
	return host, tensor.Copy(host, t)
}

// Bytes returns the memory of [Of].
func Bytes(t tensor.Tensor) ([]byte, error) {
	host, err := Of(t)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(host.UnsafePointer()), host.Bytes()), nil
}
