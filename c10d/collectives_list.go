package c10d

import (
	"context"

	"github.com/goc10d/goc10d/tensor"
)

// AllGatherList fills dst[i] with rank i's src. Like all List forms it allows
// parts of different lengths, which [tensor.Tensor.Split] cuts from one tensor.
// Where ranks do not know each other's lengths, use [AllGatherValues].
func (g *Group) AllGatherList(ctx context.Context, dst []tensor.Tensor, src tensor.Tensor) error {
	return g.run(ctx, &Call{Kind: KindAllGatherList, DstList: dst, Src: src})
}

// AllGatherListAsync starts [Group.AllGatherList].
func (g *Group) AllGatherListAsync(ctx context.Context, dst []tensor.Tensor, src tensor.Tensor) *Work {
	return g.start(ctx, &Call{Kind: KindAllGatherList, DstList: dst, Src: src})
}

// GatherList fills the root's dst[i] with rank i's src. On the other ranks dst is ignored.
func (g *Group) GatherList(ctx context.Context, dst []tensor.Tensor, src tensor.Tensor, root int) error {
	return g.run(ctx, &Call{Kind: KindGatherList, DstList: dst, Src: src, Root: root})
}

// GatherListAsync starts [Group.GatherList].
func (g *Group) GatherListAsync(ctx context.Context, dst []tensor.Tensor, src tensor.Tensor, root int) *Work {
	return g.start(ctx, &Call{Kind: KindGatherList, DstList: dst, Src: src, Root: root})
}

// ScatterList copies the root's src[i] to rank i's dst. On the other ranks src is ignored.
func (g *Group) ScatterList(ctx context.Context, dst tensor.Tensor, src []tensor.Tensor, root int) error {
	return g.run(ctx, &Call{Kind: KindScatterList, Dst: dst, SrcList: src, Root: root})
}

// ScatterListAsync starts [Group.ScatterList].
func (g *Group) ScatterListAsync(ctx context.Context, dst tensor.Tensor, src []tensor.Tensor, root int) *Work {
	return g.start(ctx, &Call{Kind: KindScatterList, Dst: dst, SrcList: src, Root: root})
}

// ReduceScatterList fills rank i's dst with the reduction of all ranks' src[i].
func (g *Group) ReduceScatterList(ctx context.Context, dst tensor.Tensor, src []tensor.Tensor, op ReduceOp) error {
	return g.run(ctx, &Call{Kind: KindReduceScatterList, Dst: dst, SrcList: src, Op: op})
}

// ReduceScatterListAsync starts [Group.ReduceScatterList].
func (g *Group) ReduceScatterListAsync(ctx context.Context, dst tensor.Tensor, src []tensor.Tensor, op ReduceOp) *Work {
	return g.start(ctx, &Call{Kind: KindReduceScatterList, Dst: dst, SrcList: src, Op: op})
}

// AllToAllList copies rank i's src[j] to rank j's dst[i].
func (g *Group) AllToAllList(ctx context.Context, dst, src []tensor.Tensor) error {
	return g.run(ctx, &Call{Kind: KindAllToAllList, DstList: dst, SrcList: src})
}

// AllToAllListAsync starts [Group.AllToAllList].
func (g *Group) AllToAllListAsync(ctx context.Context, dst, src []tensor.Tensor) *Work {
	return g.start(ctx, &Call{Kind: KindAllToAllList, DstList: dst, SrcList: src})
}

// BroadcastCoalesced broadcasts each of ts, which may mix dtypes or be empty.
// They are grouped by dtype and device, and travel in buffers of at most
// bufferBytes, two in flight. All ranks pass the same bufferBytes.
func (g *Group) BroadcastCoalesced(ctx context.Context, ts []tensor.Tensor, root, bufferBytes int) error {
	return g.run(ctx, &Call{Kind: KindBroadcastCoalesced, DstList: ts, Root: root, BufferBytes: bufferBytes})
}

// BroadcastCoalescedAsync starts [Group.BroadcastCoalesced].
func (g *Group) BroadcastCoalescedAsync(ctx context.Context, ts []tensor.Tensor, root, bufferBytes int) *Work {
	return g.start(ctx, &Call{Kind: KindBroadcastCoalesced, DstList: ts, Root: root, BufferBytes: bufferBytes})
}

// AllReduceCoalesced all-reduces each of ts, in buffers like those of [Group.BroadcastCoalesced].
func (g *Group) AllReduceCoalesced(ctx context.Context, ts []tensor.Tensor, op ReduceOp, bufferBytes int) error {
	return g.run(ctx, &Call{Kind: KindAllReduceCoalesced, DstList: ts, Op: op, BufferBytes: bufferBytes})
}

// AllReduceCoalescedAsync starts [Group.AllReduceCoalesced].
func (g *Group) AllReduceCoalescedAsync(ctx context.Context, ts []tensor.Tensor, op ReduceOp, bufferBytes int) *Work {
	return g.start(ctx, &Call{Kind: KindAllReduceCoalesced, DstList: ts, Op: op, BufferBytes: bufferBytes})
}
