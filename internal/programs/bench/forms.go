package bench

import (
	"context"
	"errors"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

const (
	coalescedTensors = 16
	coalescedBytes   = 25 << 20 // PyTorch's usual bucket
	rowElements      = 16
)

// forms returns the other ways to make the flat calls, on the same buffers.
func forms() []*Op {
	return slices.Concat(asyncForms(), listForms(), coalescedForms(), multiForms(), stridedForms(), valueForms())
}

func formOf(flat, suffix string, pieces int, bind binder) *Op {
	op := flatOps[slices.IndexFunc(flatOps, func(op *Op) bool { return op.Name == flat })]
	form := *op
	form.Name, form.Flat, form.pieces, form.call, form.bind = flat+"_"+suffix, op, pieces, nil, bind
	return &form
}

func asyncForms() []*Op {
	async := func(flat string, c call) *Op {
		op := formOf(flat, "async", 0, nil)
		op.call = c
		return op
	}
	return []*Op{
		async("all_reduce", func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
			return g.AllReduceAsync(ctx, t, c10d.Sum).Wait()
		}),
		async("broadcast", func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
			return g.BroadcastAsync(ctx, t, root).Wait()
		}),
		async("reduce", func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
			return g.ReduceAsync(ctx, t, c10d.Sum, root).Wait()
		}),
		async("all_gather", func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
			return g.AllGatherAsync(ctx, dst, src).Wait()
		}),
		async("gather", func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
			return g.GatherAsync(ctx, dst, src, root).Wait()
		}),
		async("scatter", func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
			return g.ScatterAsync(ctx, dst, src, root).Wait()
		}),
		async("reduce_scatter", func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
			return g.ReduceScatterAsync(ctx, dst, src, c10d.Sum).Wait()
		}),
		async("all_to_all", func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
			return g.AllToAllAsync(ctx, dst, src).Wait()
		}),
		async("barrier", func(ctx context.Context, g *c10d.Group, _, _ tensor.Tensor) error {
			return g.BarrierAsync(ctx).Wait()
		}),
	}
}

// A listCall takes both buffers in pieces.
type listCall func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error

// inPieces cuts each buffer into equal tensors, of the length that piece gives for the two buffers'.
func inPieces(piece func(dst, src, ranks int) (dstPiece, srcPiece int), c listCall) binder {
	return func(g *c10d.Group, dst, src tensor.Tensor) (call, error) {
		dstPiece, srcPiece := piece(dst.Len(), src.Len(), g.Size())
		dsts, dstErr := dst.Split(slices.Repeat([]int{dstPiece}, dst.Len()/dstPiece)...)
		srcs, srcErr := src.Split(slices.Repeat([]int{srcPiece}, src.Len()/srcPiece)...)
		return func(ctx context.Context, g *c10d.Group, _, _ tensor.Tensor) error {
			return c(ctx, g, dsts, srcs)
		}, errors.Join(dstErr, srcErr)
	}
}

func listForms() []*Op {
	list := func(flat, suffix string, c listCall) *Op {
		return formOf(flat, suffix, 0, inPieces(func(dst, src, ranks int) (int, int) {
			share := max(dst, src) / ranks
			return share, share
		}, c))
	}
	return []*Op{
		list("all_gather", "list", func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.AllGatherList(ctx, dst, src[0])
		}),
		list("gather", "list", func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.GatherList(ctx, dst, src[0], root)
		}),
		list("scatter", "list", func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.ScatterList(ctx, dst[0], src, root)
		}),
		list("reduce_scatter", "list", func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.ReduceScatterList(ctx, dst[0], src, c10d.Sum)
		}),
		list("all_to_all", "list", func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.AllToAllList(ctx, dst, src)
		}),
		list("all_to_all", "list_async", func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.AllToAllListAsync(ctx, dst, src).Wait()
		}),
	}
}

func coalescedForms() []*Op {
	coalesced := func(flat, suffix string, c listCall) *Op {
		return formOf(flat, suffix, coalescedTensors, inPieces(func(dst, src, _ int) (int, int) {
			return dst / coalescedTensors, src / coalescedTensors
		}, c))
	}
	return []*Op{
		coalesced("broadcast", "coalesced", func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.BroadcastCoalesced(ctx, ts, root, coalescedBytes)
		}),
		coalesced("all_reduce", "coalesced", func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.AllReduceCoalesced(ctx, ts, c10d.Sum, coalescedBytes)
		}),
		coalesced("all_reduce", "coalesced_async", func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.AllReduceCoalescedAsync(ctx, ts, c10d.Sum, coalescedBytes).Wait()
		}),
	}
}

// multiForms gives each rank two tensors, the halves of the whole buffer. With twice the members, a
// member's part is a quarter of a rank's share, and the rank's two parts are the share's first half.
func multiForms() []*Op {
	multi := func(flat, suffix string, expect func(position, int) float64, c listCall) *Op {
		op := formOf(flat, suffix, 4, nil)
		op.Multi, op.expect = true, expect
		piece := func(length int, e extent) int { return length / [...]int{inPlace: 2, whole: 2, part: 4}[e] }
		op.bind = inPieces(func(dst, src, _ int) (int, int) { return piece(dst, op.dst), piece(src, op.src) }, c)
		return op
	}
	halvesSummed := func(at position, i int) float64 {
		half := at.count / 2
		return summed(at, i%half) + summed(at, half+i%half)
	}
	return []*Op{
		multi("broadcast", "multi", func(at position, i int) float64 {
			return input(root, i%(at.count/2))
		}, func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.BroadcastMulti(ctx, ts, root, 0)
		}),
		multi("all_reduce", "multi", halvesSummed, func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.AllReduceMulti(ctx, ts, c10d.Sum)
		}),
		multi("all_reduce", "multi_async", halvesSummed, func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.AllReduceMultiAsync(ctx, ts, c10d.Sum).Wait()
		}),
		multi("reduce", "multi", func(at position, i int) float64 {
			if at.rank == root && i < at.count/2 {
				return halvesSummed(at, i)
			}
			return ownInput(at, i)
		}, func(ctx context.Context, g *c10d.Group, ts, _ []tensor.Tensor) error {
			return g.ReduceMulti(ctx, ts, c10d.Sum, root, 0)
		}),
		multi("all_gather", "multi", func(at position, i int) float64 {
			return gathered(position{share: at.share / 2}, i%(at.count/2))
		}, func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.AllGatherMulti(ctx, dst, src[:2])
		}),
		multi("reduce_scatter", "multi", func(at position, i int) float64 {
			if i < at.share/2 {
				return halvesSummed(at, at.rank*at.share/2+i)
			}
			return unwritten
		}, func(ctx context.Context, g *c10d.Group, dst, src []tensor.Tensor) error {
			return g.ReduceScatterMulti(ctx, dst[:2], src, c10d.Sum)
		}),
	}
}

// stridedForms takes every other run of elements, and then the runs between those. Both buffers are
// viewed alike, so the results are those of the flat call.
func stridedForms() (all []*Op) {
	for _, flat := range []string{"all_reduce", "broadcast", "send_recv"} {
		all = append(all, strided(flat, "strided", 1), strided(flat, "rows", rowElements))
	}
	return all
}

func strided(flat, suffix string, run int) *Op {
	view := func(t tensor.Tensor) (tensor.Tensor, error) {
		t, err := t.Reshape(t.Len()/2/run, 2, run)
		if err != nil {
			return t, err
		}
		return t.Transpose(0, 1)
	}
	op := formOf(flat, suffix, 2*run, nil)
	op.bind = func(_ *c10d.Group, dst, src tensor.Tensor) (call, error) {
		dst, dstErr := view(dst)
		src, srcErr := view(src)
		return func(ctx context.Context, g *c10d.Group, _, _ tensor.Tensor) error {
			return op.Flat.call(ctx, g, dst, src)
		}, errors.Join(dstErr, srcErr)
	}
	return op
}
