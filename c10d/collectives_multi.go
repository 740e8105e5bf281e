package c10d

import (
	"context"

	"github.com/goc10d/goc10d/tensor"
)

// BroadcastMulti copies the root's ts[rootIndex] to all other tensors of all ranks.
//
// In all Multi forms each rank passes the same number L of tensors, usually one
// per device, and tensor j of rank k acts as member k*L+j of a group of Size*L.
func (g *Group) BroadcastMulti(ctx context.Context, ts []tensor.Tensor, root, rootIndex int) error {
	return g.run(ctx, &Call{Kind: KindBroadcastMulti, DstList: ts, Root: root, RootIndex: rootIndex})
}

// BroadcastMultiAsync starts [Group.BroadcastMulti].
func (g *Group) BroadcastMultiAsync(ctx context.Context, ts []tensor.Tensor, root, rootIndex int) *Work {
	return g.start(ctx, &Call{Kind: KindBroadcastMulti, DstList: ts, Root: root, RootIndex: rootIndex})
}

// AllReduceMulti replaces each of ts with the reduction of all tensors of all
// ranks. Each rank reduces its own first, so floats round once more.
func (g *Group) AllReduceMulti(ctx context.Context, ts []tensor.Tensor, op ReduceOp) error {
	return g.run(ctx, &Call{Kind: KindAllReduceMulti, DstList: ts, Op: op})
}

// AllReduceMultiAsync starts [Group.AllReduceMulti].
func (g *Group) AllReduceMultiAsync(ctx context.Context, ts []tensor.Tensor, op ReduceOp) *Work {
	return g.start(ctx, &Call{Kind: KindAllReduceMulti, DstList: ts, Op: op})
}

// ReduceMulti replaces the root's ts[rootIndex] with the reduction of all
// tensors of all ranks. The others stay unchanged.
func (g *Group) ReduceMulti(ctx context.Context, ts []tensor.Tensor, op ReduceOp, root, rootIndex int) error {
	return g.run(ctx, &Call{Kind: KindReduceMulti, DstList: ts, Op: op, Root: root, RootIndex: rootIndex})
}

// ReduceMultiAsync starts [Group.ReduceMulti].
func (g *Group) ReduceMultiAsync(ctx context.Context, ts []tensor.Tensor, op ReduceOp, root, rootIndex int) *Work {
	return g.start(ctx, &Call{Kind: KindReduceMulti, DstList: ts, Op: op, Root: root, RootIndex: rootIndex})
}

// AllGatherMulti fills each of dst with all src tensors of all ranks: rank k's
// src[j] is part k*L+j. Both lists have L tensors, and none may overlap.
func (g *Group) AllGatherMulti(ctx context.Context, dst, src []tensor.Tensor) error {
	return g.run(ctx, &Call{Kind: KindAllGatherMulti, DstList: dst, SrcList: src})
}

// AllGatherMultiAsync starts [Group.AllGatherMulti].
func (g *Group) AllGatherMultiAsync(ctx context.Context, dst, src []tensor.Tensor) *Work {
	return g.start(ctx, &Call{Kind: KindAllGatherMulti, DstList: dst, SrcList: src})
}

// ReduceScatterMulti fills rank k's dst[j] with the reduction of part k*L+j of
// all src tensors of all ranks. Both lists have L tensors, and none may overlap.
func (g *Group) ReduceScatterMulti(ctx context.Context, dst, src []tensor.Tensor, op ReduceOp) error {
	return g.run(ctx, &Call{Kind: KindReduceScatterMulti, DstList: dst, SrcList: src, Op: op})
}

// ReduceScatterMultiAsync starts [Group.ReduceScatterMulti].
func (g *Group) ReduceScatterMultiAsync(ctx context.Context, dst, src []tensor.Tensor, op ReduceOp) *Work {
	return g.start(ctx, &Call{Kind: KindReduceScatterMulti, DstList: dst, SrcList: src, Op: op})
}

func (c *Call) checkMulti(rank, size int) error {
	info := &kinds[c.Kind]
	dst := argument{role: dstRole, tensors: c.DstList, listed: true}
	src := argument{role: srcRole, tensors: c.SrcList, listed: true}
	if info.src == absent {
		dst.role = listRole
	}
	parts, wholes := dst, src
	if info.base == KindAllGather {
		parts, wholes = src, dst
	}
	locals := len(parts.tensors)
	switch {
	case locals == 0:
		return invalid("%v is empty, and needs at least one tensor", parts.role)
	case info.src != absent && len(wholes.tensors) != locals:
		return invalid("dst has %d tensors and src %d; they need the same number", len(c.DstList), len(c.SrcList))
	case info.rooted && rank == c.Root && (c.RootIndex < 0 || c.RootIndex >= locals):
		return invalid("rootIndex %d is outside the %d tensors", c.RootIndex, locals)
	}
	if err := c.checkMultiples(parts, parts, 1); err != nil {
		return err
	}
	if err := c.checkMultiples(wholes, parts, size*locals); err != nil {
		return err
	}
	return c.checkApart(dst, src, rank, size)
}

// checkMultiples wants each tensor of a to be as long as n of the first part.
func (c *Call) checkMultiples(a, parts argument, n int) error {
	if err := c.checkEach(a); err != nil {
		return err
	}
	part := parts.tensors[0]
	for i, t := range a.tensors {
		if t.DType() != part.DType() || t.Len() != n*part.Len() {
			return invalid("%s has %d x %v, and needs %d x %v to go with %s",
				a.label(i), t.Len(), t.DType(), n*part.Len(), part.DType(), parts.label(0))
		}
	}
	return nil
}
