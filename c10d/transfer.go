package c10d

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// AnySource is the peer of a receive that accepts a send from any rank, and serves
// those that wait in turn. Such a receive fails once any peer has died, or the last one has closed the group.
const AnySource = -1

// Send copies t to the peer's oldest receive with the same tag, which must have
// the same length and dtype. A short send may return before that receive is made, and a
// mismatch then shows in a later call or in [Group.Close]. A long one waits. A rank can
// send to itself only with [Group.SendAsync].
//
// If ctx ends before the peer can see the send, it is withdrawn, and the group stays usable. A send
// that already waits for its receive then gets a second to finish, and after that breaks the group.
func (g *Group) Send(ctx context.Context, t tensor.Tensor, peer, tag int) error {
	_, err := g.transfers.run(ctx, "Send", transfer{kind: KindSend, tensor: t, peer: peer, tag: tag})
	return err
}

// SendAsync starts [Group.Send].
func (g *Group) SendAsync(ctx context.Context, t tensor.Tensor, peer, tag int) *Work {
	return g.transfers.start(ctx, "Send", transfer{kind: KindSend, tensor: t, peer: peer, tag: tag})
}

// Recv fills t from the peer's oldest send with the same tag, and returns the
// sender. Only ctx limits the wait for that send; [Config.Timeout] does not.
//
// If ctx ends before a send has matched the receive, it is withdrawn: Recv returns the error of ctx,
// the message goes to a later receive, and the group stays usable. After a match it finishes and returns nil,
// unless its sender stalls for seconds, which breaks the group. The backend nccl cannot withdraw a receive that has started.
func (g *Group) Recv(ctx context.Context, t tensor.Tensor, peer, tag int) (from int, err error) {
	return g.transfers.run(ctx, "Recv", transfer{kind: KindRecv, tensor: t, peer: peer, tag: tag})
}

// RecvAsync starts [Group.Recv]. [Work.Source] then tells the sender.
func (g *Group) RecvAsync(ctx context.Context, t tensor.Tensor, peer, tag int) *Work {
	return g.transfers.start(ctx, "Recv", transfer{kind: KindRecv, tensor: t, peer: peer, tag: tag})
}

// SendRecv sends src to one rank while it fills dst from another, or from the same,
// so that a ring of such calls cannot deadlock. The two halves match like a [Group.Send]
// and a [Group.Recv] with that tag. The tensors may differ in length, and must not overlap.
//
// It is withdrawn if ctx has already ended. If ctx ends later the group breaks, since one half may be done.
func (g *Group) SendRecv(ctx context.Context, dst tensor.Tensor, from int, src tensor.Tensor, to, tag int) error {
	_, err := g.transfers.run(ctx, "SendRecv",
		transfer{kind: KindSend, paired: true, tensor: src, peer: to, tag: tag},
		transfer{kind: KindRecv, paired: true, tensor: dst, peer: from, tag: tag})
	return err
}

// transfer is a send or a receive.
type transfer struct {
	kind      Kind
	paired    bool   // it is half of a SendRecv, and so cannot be withdrawn alone
	sequence  uint32 // in the flight recorder
	tensor    tensor.Tensor
	peer, tag int
}

// validateTransfers checks a send, a receive or both in that order, and retains their tensors if they are good
// and ctx has not ended.
func (g *Group) validateTransfers(ctx context.Context, op string, blocking bool, list []transfer) error {
	if !g.usable() {
		return g.unusable(op)
	}
	var err error
	first, last := &list[0], &list[len(list)-1]
	switch receivesOwn := last.kind == KindRecv && (last.peer == g.rank || last.peer == AnySource); {
	case ctx == nil:
		err = errNilContext
	case blocking && first.kind == KindSend && first.peer == g.rank && !receivesOwn:
		err = invalid("a blocking send to this rank itself would wait for itself: use SendAsync")
	case first == last:
		err = first.retain(g.Size(), "the tensor")
	case first.tensor.Overlaps(last.tensor):
		err = invalid("dst overlaps src")
	default:
		if err = first.retain(g.Size(), "src"); err != nil {
			break
		}
		if err = last.retain(g.Size(), "dst"); err != nil {
			first.release()
		}
	}
	if err == nil && ctx.Err() != nil {
		for i := range list {
			list[i].release()
		}
		err = fault.Withdrawal(interrupted(ctx, "before the call started"))
	}
	if err != nil {
		return g.opError(op, err)
	}
	return nil
}

// retain checks the transfer, and keeps its memory from being freed until release.
func (t *transfer) retain(size int, label string) error {
	if (t.peer < 0 || t.peer >= size) && (t.kind != KindRecv || t.peer != AnySource) {
		return invalid("peer %d is outside the group of %d ranks", t.peer, size)
	}
	if t.tag < 0 {
		return invalid("tag %d is negative", t.tag)
	}
	if err := raw.Tensor(t.tensor).Check(); err != nil {
		return invalid("%s: %w", label, err)
	}
	return raw.Tensor(t.tensor).Retain()
}

func (t *transfer) release() { raw.Tensor(t.tensor).Release() }

// describe is for a retained transfer, so a Free since it was checked does not matter.
func (t *transfer) describe(d *bindings.Transfer) {
	d.Sending, d.Peer, d.Tag = t.kind == KindSend, t.peer, t.tag
	d.Tensor = raw.Tensor(t.tensor).Described()
}

func (t *transfer) waitingFor() string {
	switch {
	case t.kind == KindSend:
		return fmt.Sprintf("waiting for rank %d to receive tag %d", t.peer, t.tag)
	case t.peer == AnySource:
		return fmt.Sprintf("waiting for any rank to send tag %d", t.tag)
	}
	return fmt.Sprintf("waiting for rank %d to send tag %d", t.peer, t.tag)
}
