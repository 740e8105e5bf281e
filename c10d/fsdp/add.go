package fsdp

import (
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// addElements is how many 16-bit floats are widened at a time.
const addElements = 1 << 18

// widened returns the type in which floats of the given type are added up.
func widened(dtype tensor.DType) tensor.DType {
	if dtype == tensor.Float64 {
		return dtype
	}
	return tensor.Float32
}

// add adds src to dst, which are contiguous and on the model's device. Either may hold 16-bit floats.
func (m *Model) add(dst, src tensor.Tensor) error {
	wide := widened(dst.DType())
	if dst.DType() == wide && src.DType() == wide {
		return tensorutil.Add(dst, src)
	}
	if !tensorutil.IsSet(m.scratch[wide]) {
		memory, err := m.allocate(m.cfg.Device, wide, 2*addElements)
		if err != nil {
			return err
		}
		m.scratch[wide] = flat(memory)
	}
	dst, src = flat(dst), flat(src)
	for at := 0; at < dst.Len(); at += addElements {
		count := min(addElements, dst.Len()-at)
		if err := addThrough(m.scratch[wide], elements(dst, at, count), elements(src, at, count)); err != nil {
			return err
		}
	}
	return nil
}

func addThrough(scratch, dst, src tensor.Tensor) error {
	term, sum := elements(scratch, 0, dst.Len()), elements(scratch, addElements, dst.Len())
	if err := tensor.Convert(term, src); err != nil {
		return err
	}
	if dst.DType() == scratch.DType() {
		return tensorutil.Add(dst, term)
	}
	if err := tensor.Convert(sum, dst); err != nil {
		return err
	}
	if err := tensorutil.Add(sum, term); err != nil {
		return err
	}
	return tensor.Convert(dst, sum)
}
