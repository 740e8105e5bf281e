package c10d

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// AnySource is the peer of a receive that accepts a send from any rank. Such a
// receive fails once any peer has died, or the last one has closed the group.
const AnySource = -1

// Send copies t to the peer's oldest receive with the same tag, which must have
// the same length and dtype. It may block until that receive is made. A rank can
// send to itself only with [Group.SendAsync].
func (g *Group) Send(ctx context.Context, t tensor.Tensor, peer, tag int) error {
	if peer == g.rank && g.usable() {
		refusal := g.opError("Send", invalid("a blocking send to this rank itself would wait for itself: use SendAsync"))
		g.beginTransfer(&Call{Kind: KindSend, Dst: t, Peer: peer, Tag: tag}, refusal)
		return refusal
	}
	return g.SendAsync(ctx, t, peer, tag).Wait()
}

// SendAsync starts [Group.Send].
func (g *Group) SendAsync(ctx context.Context, t tensor.Tensor, peer, tag int) *Work {
	return g.transfer(ctx, &Call{Kind: KindSend, Dst: t, Peer: peer, Tag: tag})
}

// Recv fills t from the peer's oldest send with the same tag, and returns the
// sender. Only ctx limits the wait for that send; [Config.Timeout] does not.
func (g *Group) Recv(ctx context.Context, t tensor.Tensor, peer, tag int) (from int, err error) {
	work := g.RecvAsync(ctx, t, peer, tag)
	err = work.Wait()
	return work.Source(), err
}

// RecvAsync starts [Group.Recv]. [Work.Source] then tells the sender.
func (g *Group) RecvAsync(ctx context.Context, t tensor.Tensor, peer, tag int) *Work {
	return g.transfer(ctx, &Call{Kind: KindRecv, Dst: t, Peer: peer, Tag: tag})
}

func (g *Group) transfer(ctx context.Context, call *Call) *Work {
	work := newWork()
	refusal := g.validate(ctx, call)
	if refusal == nil && g.pendingTransfers.Add(1) > maxPending {
		g.pendingTransfers.Add(-1)
		refusal = g.rejectFull(call, "sends and receives are pending")
	}
	release := func() {
		call.release()
		g.pendingTransfers.Add(-1)
	}
	number := g.beginTransfer(call, refusal)
	if refusal != nil {
		return work.finish(refusal)
	}
	giveUp := func() error { return g.fail(call.Kind.String(), g.blameTransfer(ctx, call)) }
	if ctx.Err() != nil {
		release()
		return work.finish(g.endTransfer(number, noRank, giveUp()))
	}

	gaveUp := make(chan error, 1)
	unwatch := context.AfterFunc(ctx, func() { gaveUp <- giveUp() })
	done := func(peer int, err error) {
		release()
		switch {
		case !unwatch(): // the group breaks, so this call must not report success
			go func() { work.finish(g.endTransfer(number, noRank, <-gaveUp)) }()
		case err != nil:
			work.finish(g.endTransfer(number, noRank, g.mapError(ctx, call.Kind, err)))
		default:
			if call.Kind == KindRecv {
				work.source = peer
			}
			work.finish(g.endTransfer(number, peer, nil))
		}
	}
	if err := g.backend.Post(*call, done); err != nil {
		done(noRank, err)
	}
	return work
}

// blameTransfer returns the error of a transfer whose context has ended. After a
// deadline the peer may be waiting itself, and only the library can tell for whom.
func (g *Group) blameTransfer(ctx context.Context, call *Call) error {
	if builtIn, ok := g.backend.(*native); ok && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		if explained := builtIn.expire(call.Peer, call.waitingFor()); errors.Is(explained, context.DeadlineExceeded) {
			peer, cause := blamed(explained)
			return fault.Blame(peer, withCause(ctx, cause))
		}
	}
	return fault.Blame(call.Peer, interrupted(ctx, call.waitingFor()))
}

func (c *Call) waitingFor() string {
	switch {
	case c.Kind == KindSend:
		return fmt.Sprintf("waiting for rank %d to receive tag %d", c.Peer, c.Tag)
	case c.Peer == AnySource:
		return fmt.Sprintf("waiting for any rank to send tag %d", c.Tag)
	}
	return fmt.Sprintf("waiting for rank %d to send tag %d", c.Peer, c.Tag)
}
