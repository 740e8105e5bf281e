package ddp

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// CompressFloat16 is a [Hook] that averages float32 and float64 gradients as float16, and others
// as they are. An element beyond ±65504 becomes infinite.
func CompressFloat16(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	return averageAs(ctx, g, b, tensor.Float16)
}

// CompressBFloat16 is like [CompressFloat16] for bfloat16, which has the range of float32 and three
// bits less precision than float16.
func CompressBFloat16(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	return averageAs(ctx, g, b, tensor.BFloat16)
}

// chunkLen is long enough to fill a network, and short enough to stay in cache between passes.
const chunkLen = 1 << 20

var scratches = sync.Pool{New: func() any { return new([chunkLen]uint16) }}

func averageAs(ctx context.Context, g *c10d.Group, b Bucket, narrow tensor.DType) (bytes int, err error) {
	if dtype := b.Grads.DType(); dtype != tensor.Float32 && dtype != tensor.Float64 {
		return averageUncompressed(ctx, g, b)
	}
	// The halves lie on the bucket's device, which may be all that the backend reaches.
	var halves tensor.Tensor
	if device := b.Grads.Device(); device == tensor.CPU {
		scratch := scratches.Get().(*[chunkLen]uint16)
		defer scratches.Put(scratch)
		halves, err = tensor.Wrap(unsafe.Pointer(scratch), device, narrow, []int{chunkLen}, nil)
	} else {
		halves, err = tensor.New(device, narrow, min(chunkLen, b.Grads.Len()))
	}
	if err != nil {
		return 0, err
	}
	err = withFlat(b.Grads, func(flat tensor.Tensor) (err error) {
		for at := 0; err == nil && at < flat.Len(); at += chunkLen {
			n := min(chunkLen, flat.Len()-at)
			chunk, _ := flat.Narrow(0, at, n) // both are in range
			half, _ := halves.Narrow(0, 0, n)
			err = cmp.Or(tensor.Convert(half, chunk), g.AllReduce(ctx, half, b.average()), tensor.Convert(chunk, half))
		}
		return err
	})
	return b.Grads.Len() * narrow.Size(), errors.Join(err, halves.Free())
}

// average scales first, or else a backend that sums in 16 bits could overflow.
func (b Bucket) average() c10d.ReduceOp { return c10d.PreMulSum(1 / float64(b.Divisor)) }

func averageUncompressed(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error) {
	return b.Grads.Bytes(), g.AllReduce(ctx, b.Grads, b.average())
}

// withFlat lets change work on the elements of grads as a contiguous vector.
func withFlat(grads tensor.Tensor, change func(flat tensor.Tensor) error) (err error) {
	flat := grads
	if !grads.Contiguous() {
		if flat, err = tensorutil.OnHost(grads); err != nil {
			return err
		}
	}
	if flat, err = flat.Reshape(flat.Len()); err != nil {
		return err
	}
	if err := change(flat); err != nil || grads.Contiguous() {
		return err
	}
	return tensor.Copy(grads, flat)
}
