package tensorutil

import (
	"unsafe"

	"github.com/goc10d/goc10d/tensor"
)

// Staging is host memory for copies of tensors. It is one allocation, so that a lack of memory is an error.
type Staging struct{ memory tensor.Tensor }

// Alike returns contiguous tensors with the dtypes and shapes of ts, in place of those that it returned before.
func (s *Staging) Alike(ts []tensor.Tensor) (copies []tensor.Tensor, err error) {
	// Every tensor is aligned, and an empty one does not point past the end.
	padded := func(t tensor.Tensor) int { return t.Bytes()&^7 + 8 }
	total := 0
	for _, t := range ts {
		total += padded(t)
	}
	if s.memory.Len() < total {
		s.memory = tensor.Tensor{} // the old memory may make room for the new
		if s.memory, err = tensor.New(tensor.CPU, tensor.Uint8, total); err != nil {
			return nil, err
		}
	}
	copies = make([]tensor.Tensor, len(ts))
	at := 0
	for i, t := range ts {
		if copies[i], err = tensor.Wrap(unsafe.Add(s.memory.UnsafePointer(), at), tensor.CPU, t.DType(), t.Shape(), nil); err != nil {
			return nil, err
		}
		at += padded(t)
	}
	return copies, nil
}
