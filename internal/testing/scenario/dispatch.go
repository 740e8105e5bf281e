package scenario

import (
	"context"

	"github.com/goc10d/goc10d/c10d"
)

// Run calls the blocking method that c describes.
func Run(ctx context.Context, g *c10d.Group, c c10d.Call) error {
	switch c.Kind {
	case c10d.KindBarrier:
		return g.Barrier(ctx)
	case c10d.KindBroadcast:
		return g.Broadcast(ctx, c.Dst, c.Root)
	case c10d.KindAllReduce:
		return g.AllReduce(ctx, c.Dst, c.Op)
	case c10d.KindReduce:
		return g.Reduce(ctx, c.Dst, c.Op, c.Root)
	case c10d.KindAllGather:
		return g.AllGather(ctx, c.Dst, c.Src)
	case c10d.KindGather:
		return g.Gather(ctx, c.Dst, c.Src, c.Root)
	case c10d.KindScatter:
		return g.Scatter(ctx, c.Dst, c.Src, c.Root)
	case c10d.KindReduceScatter:
		return g.ReduceScatter(ctx, c.Dst, c.Src, c.Op)
	case c10d.KindAllToAll:
		return g.AllToAll(ctx, c.Dst, c.Src)
	case c10d.KindAllGatherList:
		return g.AllGatherList(ctx, c.DstList, c.Src)
	case c10d.KindGatherList:
		return g.GatherList(ctx, c.DstList, c.Src, c.Root)
	case c10d.KindScatterList:
		return g.ScatterList(ctx, c.Dst, c.SrcList, c.Root)
	case c10d.KindReduceScatterList:
		return g.ReduceScatterList(ctx, c.Dst, c.SrcList, c.Op)
	case c10d.KindAllToAllList:
		return g.AllToAllList(ctx, c.DstList, c.SrcList)
	case c10d.KindBroadcastCoalesced:
		return g.BroadcastCoalesced(ctx, c.DstList, c.Root, c.BufferBytes)
	case c10d.KindAllReduceCoalesced:
		return g.AllReduceCoalesced(ctx, c.DstList, c.Op, c.BufferBytes)
	case c10d.KindSend:
		return g.Send(ctx, c.Dst, c.Peer, c.Tag)
	case c10d.KindRecv:
		_, err := g.Recv(ctx, c.Dst, c.Peer, c.Tag)
		return err
	}
	panic("scenario: no method for the kind " + c.Kind.String())
}

// Start calls the Async method that c describes.
func Start(ctx context.Context, g *c10d.Group, c c10d.Call) *c10d.Work {
	switch c.Kind {
	case c10d.KindBarrier:
		return g.BarrierAsync(ctx)
	case c10d.KindBroadcast:
		return g.BroadcastAsync(ctx, c.Dst, c.Root)
	case c10d.KindAllReduce:
		return g.AllReduceAsync(ctx, c.Dst, c.Op)
	case c10d.KindReduce:
		return g.ReduceAsync(ctx, c.Dst, c.Op, c.Root)
	case c10d.KindAllGather:
		return g.AllGatherAsync(ctx, c.Dst, c.Src)
	case c10d.KindGather:
		return g.GatherAsync(ctx, c.Dst, c.Src, c.Root)
	case c10d.KindScatter:
		return g.ScatterAsync(ctx, c.Dst, c.Src, c.Root)
	case c10d.KindReduceScatter:
		return g.ReduceScatterAsync(ctx, c.Dst, c.Src, c.Op)
	case c10d.KindAllToAll:
		return g.AllToAllAsync(ctx, c.Dst, c.Src)
	case c10d.KindAllGatherList:
		return g.AllGatherListAsync(ctx, c.DstList, c.Src)
	case c10d.KindGatherList:
		return g.GatherListAsync(ctx, c.DstList, c.Src, c.Root)
	case c10d.KindScatterList:
		return g.ScatterListAsync(ctx, c.Dst, c.SrcList, c.Root)
	case c10d.KindReduceScatterList:
		return g.ReduceScatterListAsync(ctx, c.Dst, c.SrcList, c.Op)
	case c10d.KindAllToAllList:
		return g.AllToAllListAsync(ctx, c.DstList, c.SrcList)
	case c10d.KindBroadcastCoalesced:
		return g.BroadcastCoalescedAsync(ctx, c.DstList, c.Root, c.BufferBytes)
	case c10d.KindAllReduceCoalesced:
		return g.AllReduceCoalescedAsync(ctx, c.DstList, c.Op, c.BufferBytes)
	case c10d.KindSend:
		return g.SendAsync(ctx, c.Dst, c.Peer, c.Tag)
	case c10d.KindRecv:
		return g.RecvAsync(ctx, c.Dst, c.Peer, c.Tag)
	}
	panic("scenario: no method for the kind " + c.Kind.String())
}
