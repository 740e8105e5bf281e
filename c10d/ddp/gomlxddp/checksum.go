package gomlxddp

// The checksum of a batch is a sum of its words, each mixed with its index. Unlike a CRC, a device can compute
// that in parallel. The host computes the same, so ranks agree wherever each has the batch.

import (
	"encoding/binary"
	"slices"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
)

// These are odd, so that multiplying by them loses nothing. They are from MurmurHash3.
const indexFactor, wordFactor = 0xcc9e2d51, 0x85ebca6b

func (w wholeBatch) checksum(d *device) (sum uint32, _ error) {
	for _, t := range slices.Concat(w.Inputs, w.Labels) {
		part, err := checksumOf(d, t)
		if err != nil {
			return 0, err
		}
		sum = sum*indexFactor + part
	}
	return sum, nil
}

// wordType returns the unit in which elements of a type are summed.
func wordType(dtype dtypes.DType) dtypes.DType {
	switch size := dtype.Size(); {
	case size >= 4:
		return dtypes.Uint32
	case size == 2:
		return dtypes.Uint16
	}
	return dtypes.Uint8
}

func checksumOf(d *device, t *tensors.Tensor) (sum uint32, _ error) {
	if isOnlyOnDevice(d, t) {
		sums, err := d.call("checksum", checksumGraph, []*tensors.Tensor{t})
		if err != nil {
			return 0, err
		}
		defer release(sums...)
		return tensors.ToScalar[uint32](sums[0]), nil
	}
	data, err := bytesOf(t)
	size := wordType(t.DType()).Size()
	for i := range len(data) / size {
		var word uint32
		switch size {
		case 4:
			word = binary.NativeEndian.Uint32(data[4*i:])
		case 2:
			word = uint32(binary.NativeEndian.Uint16(data[2*i:]))
		default:
			word = uint32(data[i])
		}
		word = (word + uint32(i)*indexFactor) * wordFactor
		sum += word ^ word>>16
	}
	return sum, err
}

func checksumGraph(g *graph.Graph, inputs []*graph.Node) []*graph.Node {
	words := inputs[0]
	if words.DType() != dtypes.Bool {
		words = graph.Bitcast(words, wordType(words.DType()))
	}
	words = graph.ConvertDType(graph.Reshape(words, words.Shape().Size()), dtypes.Uint32)
	times := func(x *graph.Node, factor uint32) *graph.Node { return graph.Mul(x, graph.Const(g, factor)) }
	words = times(graph.Add(words, times(graph.Iota(g, words.Shape(), 0), indexFactor)), wordFactor)
	words = graph.BitwiseXor(words, graph.BitwiseShiftRightLogicalScalar(words, 16))
	return []*graph.Node{graph.ReduceAllSum(words)}
}
