// Package tensorutil holds the operations on tensors that several of our packages need and users do not.
package tensorutil

import (
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/raw"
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

// Convert copies between a 16-bit float and float32 or float64, rounding to nearest even by way of
// float32. The caller keeps both tensors valid, and both are contiguous and on the CPU.
func Convert(dst, src tensor.Tensor) error {
	to, _ := raw.Tensor(dst).Binding()
	from, _ := raw.Tensor(src).Binding()
	return fault.FromLibrary(bindings.Copy(to, from))
}
