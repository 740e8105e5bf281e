package main

import (
	"errors"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/tensor"
)

// A layer computes a·x + b, and keeps (a, b) on a device. A virtual device has no kernels, so the
// arithmetic is done on copies.
type layer struct {
	ddp.Param
	x, a float32 // as of the last forward pass
}

func newLayer(name string, device tensor.Device) (l *layer, err error) {
	l = &layer{Param: ddp.Param{Name: name}}
	if l.Value, err = tensor.New(device, tensor.Float32, 2); err != nil {
		return nil, err
	}
	if l.Grad, err = tensor.New(device, tensor.Float32, 2); err != nil {
		return nil, err
	}
	return l, tensor.Copy(l.Value, tensor.Of([]float32{1, 0}))
}

func (l *layer) forward(x float32) (float32, error) {
	ab := make([]float32, 2)
	err := tensor.Copy(tensor.Of(ab), l.Value)
	l.x, l.a = x, ab[0]
	return ab[0]*x + ab[1], err
}

// backward takes the slope of the loss at the layer's output, and returns that at its input.
func (l *layer) backward(slope float32) (float32, error) {
	return slope * l.a, tensor.Copy(l.Grad, tensor.Of([]float32{slope * l.x, slope}))
}

func (l *layer) update(rate float32) error {
	ab, grad := make([]float32, 2), make([]float32, 2)
	if err := errors.Join(tensor.Copy(tensor.Of(ab), l.Value), tensor.Copy(tensor.Of(grad), l.Grad)); err != nil {
		return err
	}
	return tensor.Copy(l.Value, tensor.Of([]float32{ab[0] - rate*grad[0], ab[1] - rate*grad[1]}))
}

func (l *layer) free() { _, _ = l.Value.Free(), l.Grad.Free() }
