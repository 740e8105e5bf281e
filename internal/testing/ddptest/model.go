// Package ddptest holds what the tests of data-parallel training share: a model that runs on any
// devices, the checks that use it, and a group on a mock backend.
package ddptest

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/tensor"
)

// Named maps the names of a model's tensors to their elements.
type Named map[string][]float64

// A Model is that of PyTorch's oracle: tanh((x - shift)·w1ᵀ + b1)·w2ᵀ + b2 + extra, with a mean
// squared loss. The buffer shift and the parameter extra are optional. It keeps its tensors on
// their devices, and computes on copies.
type Model struct {
	ddp.Module
	// UseExtra says whether this rank adds extra.
	UseExtra bool

	t    testing.TB
	x, h []float64 // of the last forward pass
}

// NewModel puts the first layer on one device, and the rest on another.
func NewModel(t testing.TB, init Named, first, second tensor.Device) *Model {
	m := &Model{t: t}
	m.Forward = m.forward
	place := func(device tensor.Device, values []float64) tensor.Tensor {
		placed, err := tensor.New(device, tensor.Float64, len(values))
		require.NoError(t, err)
		t.Cleanup(func() { _ = placed.Free() })
		require.NoError(t, tensor.Copy(placed, tensor.Of(values)))
		return placed
	}
	for i, name := range []string{"w1", "b1", "w2", "b2", "extra"} {
		if values, ok := init[name]; ok {
			device := []tensor.Device{first, second}[min(i/2, 1)]
			m.Params = append(m.Params, ddp.Param{
				Name: name, Value: place(device, values), Grad: place(device, make([]float64, len(values))),
			})
		}
	}
	if values, ok := init["shift"]; ok {
		m.Buffers = []ddp.Buffer{{Name: "shift", Value: place(first, values)}}
	}
	return m
}

// Read returns a copy of the elements of a float64 tensor on any device.
func Read(t testing.TB, from tensor.Tensor) []float64 {
	values := make([]float64, from.Len())
	require.NoError(t, tensor.Copy(tensor.Of(values), from))
	return values
}

func (m *Model) write(to tensor.Tensor, values []float64) {
	require.NoError(m.t, tensor.Copy(to, tensor.Of(values)))
}

// State returns the parameters and buffers.
func (m *Model) State() Named {
	state := Named{}
	for _, p := range m.Params {
		state[p.Name] = Read(m.t, p.Value)
	}
	for _, b := range m.Buffers {
		state[b.Name] = Read(m.t, b.Value)
	}
	return state
}

func (m *Model) forward(_ context.Context, inputs ...tensor.Tensor) ([]tensor.Tensor, error) {
	p := m.State()
	m.x = Read(m.t, inputs[0])
	if shift := p["shift"]; shift != nil {
		means := make([]float64, len(shift))
		for i, x := range m.x {
			means[i%len(shift)] += x / float64(len(m.x)/len(shift))
			m.x[i] -= shift[i%len(shift)]
		}
		for i := range shift {
			shift[i] = (shift[i] + means[i]) / 2
		}
		m.write(m.Buffers[0].Value, shift)
	}
	m.h = linear(m.x, p["w1"], p["b1"])
	for i := range m.h {
		m.h[i] = math.Tanh(m.h[i])
	}
	out := linear(m.h, p["w2"], p["b2"])
	for i := range out {
		if m.UseExtra {
			out[i] += p["extra"][i%len(p["extra"])]
		}
	}
	return []tensor.Tensor{tensor.Of(out)}, nil
}

func linear(x, w, b []float64) (out []float64) {
	width := len(w) / len(b)
	for row := range slices.Chunk(x, width) {
		for j, sum := range b {
			for i := range row {
				sum += w[j*width+i] * row[i]
			}
			out = append(out, sum)
		}
	}
	return out
}

// linearGrads returns the gradients of the arguments of linear.
func linearGrads(x, w, dOut []float64, outputs int) (dx, dw, db []float64) {
	width := len(w) / outputs
	dx, dw, db = make([]float64, len(x)), make([]float64, len(w)), make([]float64, outputs)
	for at, d := range dOut {
		row, j := at/outputs, at%outputs
		db[j] += d
		for i := range width {
			dw[j*width+i] += d * x[row*width+i]
			dx[row*width+i] += d * w[j*width+i]
		}
	}
	return dx, dw, db
}

// Pass runs forward and backward on a batch, and returns the loss. It adds to the gradients, and
// marks each as ready as soon as it has.
func (m *Model) Pass(d *ddp.DDP, x, y []float64) (loss float64) {
	outputs, err := d.Forward(m.t.Context(), tensor.Of(x))
	require.NoError(m.t, err)
	dOut := Read(m.t, outputs[0])
	for i := range dOut {
		miss := dOut[i] - y[i]
		loss += miss * miss / float64(len(y))
		dOut[i] = 2 * miss / float64(len(y))
	}
	add := func(param int, delta []float64) {
		grad := m.grad(d, param)
		sum := Read(m.t, grad)
		for i := range sum {
			sum[i] += delta[i]
		}
		m.write(grad, sum)
		require.NoError(m.t, d.Ready(param))
	}
	p := m.State()
	dh, dw2, db2 := linearGrads(m.h, p["w2"], dOut, len(p["b2"]))
	if m.UseExtra {
		add(4, db2)
	}
	add(2, dw2) // before b2, so that the buckets are rebuilt
	add(3, db2)
	for i, h := range m.h {
		dh[i] *= 1 - h*h
	}
	_, dw1, db1 := linearGrads(m.x, p["w1"], dh, len(p["b1"]))
	add(0, dw1)
	add(1, db1)
	return loss
}

func (m *Model) grad(d *ddp.DDP, param int) tensor.Tensor {
	grad, err := d.Grad(param)
	require.NoError(m.t, err)
	return grad
}

// Step averages the gradients, applies and clears those that some rank used, and returns them.
func (m *Model) Step(d *ddp.DDP, rate, decay float64) Named {
	require.NoError(m.t, d.Sync(m.t.Context()))
	grads := Named{}
	for i, p := range m.Params {
		if !d.Used(i) {
			continue
		}
		values, grad := Read(m.t, p.Value), Read(m.t, m.grad(d, i))
		for j := range values {
			values[j] -= rate * (grad[j] + decay*values[j])
		}
		m.write(p.Value, values)
		m.write(m.grad(d, i), make([]float64, len(grad)))
		grads[p.Name] = grad
	}
	return grads
}
