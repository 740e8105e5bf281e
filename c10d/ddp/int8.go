package ddp

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// CompressInt8 is a [Hook] that sends floats as 8-bit integers, with a scale for each 256 elements of a
// gradient. Complex gradients travel as they are.
//
// Sums are in float32, so a value is rounded twice on any number of ranks, each time by at most
// 1/254 of the largest magnitude among its 256. All ranks get the same bits, whatever the buckets.
// An infinity or a NaN reaches all ranks, in its own element. The arithmetic runs on the host.
func CompressInt8(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	if !b.Grads.DType().IsFloat() {
		return averageUncompressed(ctx, g, b)
	}
	q := quantizers.Get().(*quantizer)
	defer quantizers.Put(q)
	err = withFlat(b.Grads, func(flat tensor.Tensor) error {
		batches, err := batchesOf(flat, b.Lengths)
		if err != nil {
			return err
		}
		for _, batch := range batches {
			if err := q.average(ctx, g, batch, b.Grads.Device(), b.Divisor); err != nil {
				return err
			}
			bytes += batch.blocks * blockBytes
		}
		return nil
	})
	return bytes, err
}

type block = bindings.QuantizedBlock

const (
	blockBytes = int(unsafe.Sizeof(block{}))
	// batchBlocks bounds the scratch memory. It holds a usual bucket, since each batch costs two round trips.
	batchBlocks = 32 << 10
)

func blocksFor(elements int) int {
	return (elements + bindings.QuantizedBlockLen - 1) / bindings.QuantizedBlockLen
}

// A batch is what travels together. Each of its pieces starts a block, so that no scale spans two gradients.
type batch struct {
	pieces []tensor.Tensor // of at most chunkLen elements
	blocks int
}

func batchesOf(flat tensor.Tensor, lengths []int) (batches []batch, err error) {
	grads := []tensor.Tensor{flat}
	if lengths != nil {
		if grads, err = flat.Split(lengths...); err != nil {
			return nil, invalid("the bucket's Lengths: %w", err)
		}
	}
	for _, grad := range grads {
		for at := 0; at < grad.Len(); at += chunkLen {
			piece, _ := grad.Narrow(0, at, min(chunkLen, grad.Len()-at)) // it is in range
			if len(batches) == 0 || batches[len(batches)-1].blocks+blocksFor(piece.Len()) > batchBlocks {
				batches = append(batches, batch{})
			}
			last := &batches[len(batches)-1]
			last.pieces, last.blocks = append(last.pieces, piece), last.blocks+blocksFor(piece.Len())
		}
	}
	return batches, nil
}

// A quantizer is the scratch memory of one call.
type quantizer struct {
	all, terms, sum []block
	floats          []float32
}

var quantizers = sync.Pool{New: func() any { return new(quantizer) }}

func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// average has each rank add up one share of the blocks. A ring would round once for every rank.
func (q *quantizer) average(ctx context.Context, g *c10d.Group, b batch, device tensor.Device, divisor int) error {
	share := (b.blocks + g.Size() - 1) / g.Size()
	q.all, q.terms, q.sum = resized(q.all, share*g.Size()), resized(q.terms, share*g.Size()), resized(q.sum, share)
	clear(q.all[b.blocks:])
	if err := q.forEachPiece(b, encodePiece); err != nil {
		return err
	}
	if err := exchange(ctx, g.AllToAll, device, q.terms, q.all); err != nil {
		return err
	}
	if err := bindings.SumQuantized(q.sum, q.terms, float64(divisor)); err != nil {
		return fault.FromLibrary(err)
	}
	if err := exchange(ctx, g.AllGather, device, q.all, q.sum); err != nil {
		return err
	}
	return q.forEachPiece(b, decodePiece)
}

// forEachPiece passes a piece's blocks, and memory for its elements as floats, which is its own if it can be.
func (q *quantizer) forEachPiece(b batch, use func(piece tensor.Tensor, floats []float32, blocks []block) error) error {
	blocks := q.all
	for _, piece := range b.pieces {
		if err := raw.Tensor(piece).Retain(); err != nil {
			return err
		}
		var floats []float32
		if isHostFloat32(piece) {
			floats = unsafe.Slice((*float32)(piece.UnsafePointer()), piece.Len())
		} else {
			q.floats = resized(q.floats, piece.Len())
			floats = q.floats
		}
		err := use(piece, floats, blocks)
		if raw.Tensor(piece).Release(); err != nil {
			return err
		}
		blocks = blocks[blocksFor(piece.Len()):]
	}
	return nil
}

func isHostFloat32(t tensor.Tensor) bool {
	return t.Device() == tensor.CPU && t.DType() == tensor.Float32
}

func encodePiece(piece tensor.Tensor, floats []float32, blocks []block) error {
	if !isHostFloat32(piece) {
		if err := tensor.Convert(tensor.Of(floats), piece); err != nil {
			return err
		}
	}
	return fault.FromLibrary(bindings.Quantize(blocks, floats))
}

func decodePiece(piece tensor.Tensor, floats []float32, blocks []block) error {
	if err := bindings.Dequantize(floats, blocks); err != nil || isHostFloat32(piece) {
		return fault.FromLibrary(err)
	}
	return tensor.Convert(piece, tensor.Of(floats))
}

// exchange makes a collective call on the bucket's device, which may be all that the backend reaches.
func exchange(ctx context.Context, call func(_ context.Context, dst, src tensor.Tensor) error, device tensor.Device, dst, src []block) error {
	to, from := bytesOf(dst), bytesOf(src)
	if device == tensor.CPU {
		return call(ctx, to, from)
	}
	received, receivedErr := tensor.New(device, tensor.Uint8, to.Len())
	sent, sentErr := tensor.New(device, tensor.Uint8, from.Len())
	err := cmp.Or(receivedErr, sentErr)
	if err == nil {
		err = tensor.Copy(sent, from)
	}
	if err == nil {
		err = cmp.Or(call(ctx, received, sent), tensor.Copy(to, received))
	}
	return errors.Join(err, tensorutil.FreeAll(received, sent))
}

func bytesOf(blocks []block) tensor.Tensor {
	return tensor.Of(unsafe.Slice((*uint8)(unsafe.Pointer(unsafe.SliceData(blocks))), len(blocks)*blockBytes))
}
