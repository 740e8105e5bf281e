package fsdp

import (
	"unsafe"

	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A fullTensor is a tensor with all the rows of a parameter. It keeps no view for each rank, since those would grow with
// tensors times ranks. Nor does it allocate one, since garbage from every step would let Go's heap grow to twice the model.
type fullTensor struct {
	tensor.Tensor
	flat tensor.Tensor // unset unless the elements are contiguous
	each int           // the elements of each rank's rows, as far as they last
}

// cut takes a tensor of p's shape.
func (p *param) cut(t tensor.Tensor) fullTensor {
	full := fullTensor{Tensor: t}
	if _, rows := mesh.Chunk(p.rows(), p.shards.Size(), 0); rows > 0 {
		full.each = t.Len() / p.rows() * rows
	}
	if t.Contiguous() || t.Len() == 0 {
		full.flat = flat(t)
	}
	return full
}

// shardOf returns this rank's rows of a tensor of p's shape, and keeps their shape.
func (p *param) shardOf(t tensor.Tensor) tensor.Tensor {
	if len(p.shape) == 0 {
		t, _ = t.Reshape(1) // a scalar has one element
	}
	first, rows := mesh.Chunk(p.rows(), p.shards.Size(), p.shards.Rank())
	t, _ = t.Narrow(0, first, rows) // the range is within the shape
	return t
}

// span returns where a rank's rows start, and their length, in elements.
func (full *fullTensor) span(rank int) (first, count int) {
	first = min(rank*full.each, full.Len())
	return first, min(full.each, full.Len()-first)
}

// part returns the elements of a rank's rows. It allocates only for a strided tensor.
func (full *fullTensor) part(rank int) tensor.Tensor {
	first, count := full.span(rank)
	if tensorutil.IsSet(full.flat) {
		return elements(full.flat, first, count)
	}
	width := full.Len() / full.Shape()[0]
	rows, _ := full.Narrow(0, first/width, count/width) // the range is within the shape
	return rows
}

// flat prepares a contiguous tensor for elements.
func flat(t tensor.Tensor) tensor.Tensor { return tensor.Tensor(raw.Tensor(t).Flat()) }

// elements returns a view of a tensor from flat, without allocating.
func elements(t tensor.Tensor, first, count int) tensor.Tensor {
	return tensor.Tensor(raw.Tensor(t).Range(first*t.DType().Size(), count))
}

func appendTensors(ts []tensor.Tensor, fulls []fullTensor) []tensor.Tensor {
	for _, full := range fulls {
		ts = append(ts, full.Tensor)
	}
	return ts
}

// views are a fullTensor for each of a unit's parameters, side by side in memory.
type views struct {
	fulls  []fullTensor
	memory tensor.Tensor
}

// bytes returns the memory that viewsIn needs.
func (u *unit) bytes(typeOf func(*param) tensor.DType) int {
	total := aligned(1) // so that an empty tensor does not point past the end
	for _, p := range u.params {
		if dtype := typeOf(p); dtype != 0 {
			bytes, _ := Param{DType: dtype, Shape: p.shape}.bytes() // New has checked the shape
			total += aligned(bytes)
		}
	}
	return total
}

// viewsIn leaves unset the tensors whose type is 0.
func (u *unit) viewsIn(memory tensor.Tensor, typeOf func(*param) tensor.DType) (views, error) {
	fulls, at := make([]fullTensor, len(u.params)), 0
	for i, p := range u.params {
		if dtype := typeOf(p); dtype != 0 {
			view, err := viewAt(memory, at, dtype, p.shape...)
			if err != nil {
				return views{}, err
			}
			fulls[i], at = p.cut(view), at+aligned(view.Bytes())
		}
	}
	return views{fulls, elements(flat(memory), 0, at)}, nil
}

// aligned rounds a size up to a cache line.
func aligned(bytes int) int { return (bytes + 63) &^ 63 }

// viewAt returns a tensor inside memory, which is one of bytes with room to spare.
func viewAt(memory tensor.Tensor, at int, dtype tensor.DType, shape ...int) (tensor.Tensor, error) {
	return tensor.Wrap(unsafe.Add(memory.UnsafePointer(), at), memory.Device(), dtype, shape, nil)
}
