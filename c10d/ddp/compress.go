package ddp

import (
	"context"
	"errors"
	"slices"
	"sync"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/internal/half"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// CompressFloat16 is a [Hook] that averages float32 and float64 gradients as float16, and others
// as they are. An element beyond ±65504 becomes infinite.
func CompressFloat16(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	return compression{tensor.Float16, half.ToFloat16, half.FromFloat16}.average(ctx, g, b)
}

// CompressBFloat16 is like [CompressFloat16] for bfloat16, which has the range of float32 and three
// bits less precision than float16.
func CompressBFloat16(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	return compression{tensor.BFloat16, half.ToBFloat16, half.FromBFloat16}.average(ctx, g, b)
}

type compression struct {
	dtype  tensor.DType
	narrow func(dst []uint16, src []float32)
	widen  func(dst []float32, src []uint16)
}

// chunkLen is long enough to fill a network, and short enough to stay in cache between passes.
const chunkLen = 1 << 20

type scratch struct {
	halves  [chunkLen]uint16
	singles [chunkLen]float32 // for float64 only
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (c compression) average(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	// Scaling comes first, or else a backend that sums in 16 bits could overflow.
	op := c10d.PreMulSum(1 / float64(b.Divisor))
	if dtype := b.Grads.DType(); dtype != tensor.Float32 && dtype != tensor.Float64 {
		return b.Grads.Bytes(), g.AllReduce(ctx, b.Grads, op)
	}
	host, err := tensorutil.OnHost(b.Grads)
	if err != nil {
		return 0, err
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	exchange := func(values []float32) error {
		halves := s.halves[:len(values)]
		c.narrow(halves, values)
		err := c.reduceOn(ctx, g, b.Grads.Device(), halves, op)
		c.widen(values, halves)
		return err
	}
	if host.DType() == tensor.Float32 {
		err = inChunks(host, exchange)
	} else {
		err = inChunks(host, func(values []float64) error {
			singles := s.singles[:len(values)]
			convert(singles, values)
			err := exchange(singles)
			convert(values, singles)
			return err
		})
	}
	if err == nil && !host.Aliases(b.Grads) {
		err = tensor.Copy(b.Grads, host)
	}
	return host.Len() * c.dtype.Size(), err
}

// reduceOn reduces halves on the bucket's device, which may be all that the backend reaches.
func (c compression) reduceOn(ctx context.Context, g *c10d.Group, device tensor.Device, halves []uint16, op c10d.ReduceOp) (err error) {
	host, err := tensor.Wrap(unsafe.Pointer(&halves[0]), tensor.CPU, c.dtype, []int{len(halves)}, nil)
	if err != nil {
		return err
	}
	var copies []tensor.Tensor
	defer func() { err = errors.Join(err, freeAll(copies)) }()
	moved, err := move([]tensor.Tensor{host}, device, &copies)
	if err != nil {
		return err
	}
	if err := g.AllReduce(ctx, moved[0], op); err != nil || len(copies) == 0 {
		return err
	}
	return tensor.Copy(host, moved[0])
}

func inChunks[T float32 | float64](t tensor.Tensor, do func([]T) error) error {
	values, err := tensor.Data[T](t)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(values, chunkLen) {
		if err := do(chunk); err != nil {
			return err
		}
	}
	return nil
}

func convert[To, From float32 | float64](dst []To, src []From) {
	for i, v := range src {
		dst[i] = To(v)
	}
}
