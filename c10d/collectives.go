package c10d

import (
	"context"

	"github.com/goc10d/goc10d/tensor"
)

// Barrier returns once all ranks have called it.
func (g *Group) Barrier(ctx context.Context) error {
	return g.run(ctx, &Call{Kind: KindBarrier})
}

// BarrierAsync starts [Group.Barrier].
func (g *Group) BarrierAsync(ctx context.Context) *Work {
	return g.start(ctx, &Call{Kind: KindBarrier})
}

// Broadcast copies the root's t to every other rank's.
func (g *Group) Broadcast(ctx context.Context, t tensor.Tensor, root int) error {
	return g.run(ctx, &Call{Kind: KindBroadcast, Dst: t, Root: root})
}

// BroadcastAsync starts [Group.Broadcast].
func (g *Group) BroadcastAsync(ctx context.Context, t tensor.Tensor, root int) *Work {
	return g.start(ctx, &Call{Kind: KindBroadcast, Dst: t, Root: root})
}

// AllReduce replaces t, on every rank, with the reduction of all ranks' t.
func (g *Group) AllReduce(ctx context.Context, t tensor.Tensor, op ReduceOp) error {
	return g.run(ctx, &Call{Kind: KindAllReduce, Dst: t, Op: op})
}

// AllReduceAsync starts [Group.AllReduce].
func (g *Group) AllReduceAsync(ctx context.Context, t tensor.Tensor, op ReduceOp) *Work {
	return g.start(ctx, &Call{Kind: KindAllReduce, Dst: t, Op: op})
}

// Reduce replaces the root's t with the reduction of all ranks' t. The others stay unchanged.
func (g *Group) Reduce(ctx context.Context, t tensor.Tensor, op ReduceOp, root int) error {
	return g.run(ctx, &Call{Kind: KindReduce, Dst: t, Op: op, Root: root})
}

// ReduceAsync starts [Group.Reduce].
func (g *Group) ReduceAsync(ctx context.Context, t tensor.Tensor, op ReduceOp, root int) *Work {
	return g.start(ctx, &Call{Kind: KindReduce, Dst: t, Op: op, Root: root})
}

// AllGather fills dst with every rank's src, in rank order, so dst has Size times
// the elements of src. For an in-place call, src is this rank's part of dst.
func (g *Group) AllGather(ctx context.Context, dst, src tensor.Tensor) error {
	return g.run(ctx, &Call{Kind: KindAllGather, Dst: dst, Src: src})
}

// AllGatherAsync starts [Group.AllGather].
func (g *Group) AllGatherAsync(ctx context.Context, dst, src tensor.Tensor) *Work {
	return g.start(ctx, &Call{Kind: KindAllGather, Dst: dst, Src: src})
}

// Gather fills the root's dst with every rank's src, in rank order. On the other
// ranks dst is ignored, and may be the zero Tensor.
func (g *Group) Gather(ctx context.Context, dst, src tensor.Tensor, root int) error {
	return g.run(ctx, &Call{Kind: KindGather, Dst: dst, Src: src, Root: root})
}

// GatherAsync starts [Group.Gather].
func (g *Group) GatherAsync(ctx context.Context, dst, src tensor.Tensor, root int) *Work {
	return g.start(ctx, &Call{Kind: KindGather, Dst: dst, Src: src, Root: root})
}

// Scatter cuts the root's src into Size equal parts, and copies part i to rank
// i's dst. On the other ranks src is ignored, and may be the zero Tensor.
func (g *Group) Scatter(ctx context.Context, dst, src tensor.Tensor, root int) error {
	return g.run(ctx, &Call{Kind: KindScatter, Dst: dst, Src: src, Root: root})
}

// ScatterAsync starts [Group.Scatter].
func (g *Group) ScatterAsync(ctx context.Context, dst, src tensor.Tensor, root int) *Work {
	return g.start(ctx, &Call{Kind: KindScatter, Dst: dst, Src: src, Root: root})
}

// ReduceScatter cuts src into Size equal parts, and fills rank i's dst with the
// reduction of all ranks' part i. For an in-place call, dst is this rank's part of src.
func (g *Group) ReduceScatter(ctx context.Context, dst, src tensor.Tensor, op ReduceOp) error {
	return g.run(ctx, &Call{Kind: KindReduceScatter, Dst: dst, Src: src, Op: op})
}

// ReduceScatterAsync starts [Group.ReduceScatter].
func (g *Group) ReduceScatterAsync(ctx context.Context, dst, src tensor.Tensor, op ReduceOp) *Work {
	return g.start(ctx, &Call{Kind: KindReduceScatter, Dst: dst, Src: src, Op: op})
}

// AllToAll cuts dst and src into Size equal parts, and copies part j of rank i's
// src to part i of rank j's dst.
func (g *Group) AllToAll(ctx context.Context, dst, src tensor.Tensor) error {
	return g.run(ctx, &Call{Kind: KindAllToAll, Dst: dst, Src: src})
}

// AllToAllAsync starts [Group.AllToAll].
func (g *Group) AllToAllAsync(ctx context.Context, dst, src tensor.Tensor) *Work {
	return g.start(ctx, &Call{Kind: KindAllToAll, Dst: dst, Src: src})
}
