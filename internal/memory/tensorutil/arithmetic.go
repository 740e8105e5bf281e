package tensorutil

import (
	"errors"
	"sync"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// Tensors that no kernel can work on pass through these buffers.
var buffers = sync.Pool{New: func() any { return new(tensor.Tensor) }}

// A hostView is the elements of a tensor where the kernels can reach them.
type hostView struct {
	tensor.Tensor
	of     tensor.Tensor
	buffer *tensor.Tensor // nil if it is the tensor itself
}

// viewOnHost copies nothing. The caller must release the view unless this fails.
func viewOnHost(t tensor.Tensor) (v hostView, err error) {
	if t.Device() == tensor.CPU && t.Contiguous() {
		return hostView{Tensor: t, of: t}, raw.Tensor(t).Retain()
	}
	buffer := buffers.Get().(*tensor.Tensor)
	if buffer.Len() < t.Bytes() {
		if *buffer, err = tensor.New(tensor.CPU, tensor.Uint8, t.Bytes()); err != nil {
			return v, err
		}
	}
	return hostView{tensor.Tensor(raw.Slice(buffer.UnsafePointer(), t.Len(), uint8(t.DType()))), t, buffer}, nil
}

func (v hostView) load() error {
	if v.buffer == nil {
		return nil
	}
	return tensor.Copy(v.Tensor, v.of)
}

func (v hostView) store() error {
	if v.buffer == nil {
		return nil
	}
	return tensor.Copy(v.of, v.Tensor)
}

func (v hostView) release() {
	if v.buffer == nil {
		raw.Tensor(v.of).Release()
	} else {
		buffers.Put(v.buffer)
	}
}

// UpdateOnHost calls update with the tensors as contiguous host memory, and then stores the value and the state.
func UpdateOnHost(value, grad tensor.Tensor, state []tensor.Tensor, update func(value, grad tensor.Tensor, state []tensor.Tensor) error) error {
	var views []hostView
	var onHost []tensor.Tensor
	for _, t := range append([]tensor.Tensor{grad, value}, state...) {
		v, err := viewOnHost(t)
		if err != nil {
			return err
		}
		defer v.release()
		if err := v.load(); err != nil {
			return err
		}
		views, onHost = append(views, v), append(onHost, v.Tensor)
	}
	err := update(onHost[1], onHost[0], onHost[2:])
	for i := 1; i < len(views) && err == nil; i++ {
		err = views[i].store()
	}
	return err
}

// Update makes a step of SGD or Adam on tensors of one length. The state is as goc10d_update takes it.
func Update(rule bindings.Rule, value, grad tensor.Tensor, state ...tensor.Tensor) error {
	ts := append(make([]raw.Tensor, 0, 5), raw.Tensor(value), raw.Tensor(grad))
	for _, t := range state {
		ts = append(ts, raw.Tensor(t))
	}
	if !raw.HasKernels(ts...) {
		return UpdateOnHost(value, grad, state, func(value, grad tensor.Tensor, state []tensor.Tensor) error {
			return Update(rule, value, grad, state...)
		})
	}
	var described [5]bindings.Tensor
	for i, t := range ts {
		if err := t.Retain(); err != nil {
			return err
		}
		defer t.Release()
		described[i] = t.Described()
	}
	return fault.FromLibrary(bindings.Update(rule, &described, len(ts)))
}

// Add adds src to dst, both of one float type. That is a step of plain SGD with a size of 1.
func Add(dst, src tensor.Tensor) error {
	return Update(bindings.Rule{GradScale: 1, StepSize: 1}, dst, src)
}

// SumOfSquares takes floats, and adds in float64. Its bits do not depend on t's device or layout.
func SumOfSquares(t tensor.Tensor) (float64, error) {
	if t.Device() != tensor.CPU && raw.HasKernels(raw.Tensor(t)) {
		if err := raw.Tensor(t).Retain(); err != nil {
			return 0, err
		}
		defer raw.Tensor(t).Release()
		sum, err := bindings.TensorSumOfSquares(raw.Tensor(t).Described())
		return sum, fault.FromLibrary(err)
	}
	v, err := viewOnHost(t)
	if err != nil {
		return 0, err
	}
	defer v.release()
	if err := v.load(); err != nil {
		return 0, err
	}
	sum, err := bindings.SumOfSquares(uint8(t.DType()), t.Len(), v.UnsafePointer())
	return sum, fault.FromLibrary(err)
}

// Zero sets all the elements of t to zero.
func Zero(t tensor.Tensor) error {
	if t.Device() != tensor.CPU {
		if err := raw.Tensor(t).Retain(); err != nil {
			return err
		}
		defer raw.Tensor(t).Release()
		return fault.FromLibrary(bindings.Zero(raw.Tensor(t).Described()))
	}
	v, err := viewOnHost(t)
	if err != nil {
		return err
	}
	defer v.release()
	clear(unsafe.Slice((*byte)(v.UnsafePointer()), v.Bytes()))
	return v.store()
}

// FreeAll frees each of ts.
func FreeAll(ts ...tensor.Tensor) (err error) {
	for _, t := range ts {
		err = errors.Join(err, t.Free())
	}
	return err
}
