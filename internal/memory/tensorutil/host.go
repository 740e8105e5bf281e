// Package tensorutil holds the operations on tensors that several of our packages need and users do not.
package tensorutil

import (
	"unsafe"

	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// OnHost returns t if its elements are contiguous and on the CPU, and otherwise a copy that is so. The
// garbage collector frees the copy.
func OnHost(t tensor.Tensor) (tensor.Tensor, error) {
	if err := raw.Tensor(t).Check(); err != nil || t.Device() == tensor.CPU && t.Contiguous() {
		return t, err
	}
	host, err := tensor.New(tensor.CPU, t.DType(), t.Len())
	if err != nil {
		return host, err
	}
	return host, tensor.Copy(host, t)
}

// HostBytes returns the memory of [OnHost].
func HostBytes(t tensor.Tensor) ([]byte, error) {
	host, err := OnHost(t)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(host.UnsafePointer()), host.Bytes()), nil
}
