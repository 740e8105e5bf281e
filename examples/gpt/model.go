package main

import (
	"fmt"
	"math/rand/v2"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/tensor"
)

// tiedName is the embedding of the tokens, which is also the output layer.
const tiedName = "tokens"

// describe returns every layer of the model, and the unit that holds this rank's weights for it.
//
// The ranks of parts divide each half of a block as Megatron-LM does. Each has some rows of the first matrix,
// which give it some heads or hidden features, and the columns of the second matrix that read those.
func describe(j job, parts *c10d.Group) (layers []layer, units []fsdp.Unit) {
	whole := func(name string, rows, cols int) fsdp.Param {
		return fsdp.Param{Name: name, DType: tensor.Float32, Shape: []int{rows, cols}}
	}
	cut := func(dim int, name string, rows, cols int) fsdp.Param {
		p := whole(name, rows, cols)
		p.Placement = mesh.Placement{Group: parts, Dim: dim, Length: p.Shape[dim]}
		_, p.Shape[dim] = mesh.Chunk(p.Shape[dim], parts.Size(), parts.Rank())
		return p
	}
	add := func(l layer, params ...fsdp.Param) {
		rng := rand.New(rand.NewPCG(j.seed, uint64(len(units)))) // by unit, so that the layout does not matter
		layers, units = append(layers, l), append(units, fsdp.Unit{Name: params[0].Name, Params: params, Init: func(values []tensor.Tensor) error {
			for i, w := range matrices(values...) {
				randomize(rng, w, params[i].Placement)
			}
			return nil
		}})
	}
	w, tokens, skip := j.width, whole(tiedName, len(j.text.alphabet), j.width), parts.Rank() == 0
	add(embed, tokens, whole("positions", j.length, w))
	for i := range j.blocks {
		add(residual(attend, skip), cut(0, fmt.Sprint(i, ".heads"), 3*w, w), cut(1, fmt.Sprint(i, ".merge"), w, w))
		add(residual(relu, skip), cut(0, fmt.Sprint(i, ".up"), 4*w, w), cut(1, fmt.Sprint(i, ".down"), w, 4*w))
	}
	add(predict, tokens)
	return layers, units
}

// randomize draws the whole matrix and keeps this rank's part in w, so that every layout starts alike.
func randomize(rng *rand.Rand, w matrix, p mesh.Placement) {
	shape, offset := [2]int{w.Rows, w.Cols}, [2]int{}
	if p.Group != nil {
		shape[p.Dim] = p.Length
		offset[p.Dim], _ = mesh.Chunk(p.Length, p.Group.Size(), p.Group.Rank())
	}
	whole := zeros(shape[0], shape[1])
	for i := range whole.Data {
		whole.Data[i] = float32(0.05 * rng.NormFloat64())
	}
	for i := range w.Rows {
		copy(row(w, i), row(whole, offset[0]+i)[offset[1]:])
	}
}

// matrices views tensors as matrices. A stage at either end lacks some tensors, which stay empty.
// The layers compute in float32, so they get copies of bfloat16 tensors.
func matrices(ts ...tensor.Tensor) []matrix {
	ms := make([]matrix, len(ts))
	for i, t := range ts {
		if data, err := tensor.Data[float32](t); err == nil {
			ms[i] = wrap(data, t.Shape()[1])
		} else if t.DType() == tensor.BFloat16 {
			ms[i] = zeros(t.Shape()[0], t.Shape()[1])
			_ = tensor.Convert(tensor.Of(ms[i].Data), t) // They have one length.
		}
	}
	return ms
}
