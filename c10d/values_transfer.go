package c10d

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/goc10d/goc10d/internal/facade/codec"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/timeouts"
	"github.com/goc10d/goc10d/tensor"
)

// SendValue sends v to another rank's oldest [RecvValue] with the same tag. It takes the values that [BroadcastValue]
// does, and any number of goroutines may call it at once.
//
// As with [Group.Send], a short value may leave at once, and a long one waits for its receive. If that wait outlasts
// ctx by two seconds the group breaks, so a service passes [context.WithoutCancel] of a request's context.
func SendValue[T any](ctx context.Context, g *Group, v T, to, tag int) error {
	const op = "SendValue"
	if err := g.requireGoPeers(op); err != nil {
		return err
	}
	if to == g.rank {
		return g.opError(op, invalid("a rank cannot send a value to itself"))
	}
	c, e := codec.For[T](), new(envelope)
	label(e, c, sendValue, 0)
	body, err := enclose(g, e, c, &v)
	if err != nil {
		return g.opError(op, err)
	}
	if g.traits.HasTags {
		e.argument = newBodyTag()
	}
	unlock, err := g.lockUntagged(ctx, op, KindSend, to)
	if err != nil {
		return err
	}
	defer unlock()
	if err := g.Send(ctx, envelopeTensor(e, 1), to, tag); err != nil || !e.hasBody() {
		return renamed(op, err)
	}
	return g.moveBody(ctx, op, tag, transfer{kind: KindSend, tensor: tensor.Of(body), peer: to, tag: e.argument})
}

// RecvValue returns the value of a rank's oldest [SendValue] with the same tag, whatever its length, and the
// sender. From may be [AnySource], and any number of goroutines may receive under one tag: each value reaches one of them.
//
// If ctx ends before a value has come, the call is withdrawn as [Group.Recv] is, and no value is lost. One that has begun to
// arrive is returned even so. A value of another type than T, or a tensor, breaks the group with [ErrMismatch].
func RecvValue[T any](ctx context.Context, g *Group, from, tag int) (v T, source int, err error) {
	const op = "RecvValue"
	var zero T
	if err := g.requireGoPeers(op); err != nil {
		return zero, noRank, err
	}
	unlock, err := g.lockUntagged(ctx, op, KindRecv, from)
	if err != nil {
		return zero, noRank, err
	}
	defer unlock()
	c, e := codec.For[T](), new(envelope)
	if source, err = g.Recv(ctx, envelopeTensor(e, 1), from, tag); err != nil {
		return zero, noRank, renamed(op, err)
	}
	if err := checkEnvelope(g, e, c, sendValue, source); err != nil {
		return zero, noRank, g.fail(op, err)
	}
	body := e.newBody()
	if body != nil {
		err := g.moveBody(ctx, op, tag, transfer{kind: KindRecv, tensor: tensor.Of(body), peer: source, tag: e.argument})
		if err != nil {
			return zero, noRank, err
		}
	}
	if err := open(g, e, c, &v, body, source); err != nil {
		return zero, noRank, g.fail(op, err)
	}
	return v, source, nil
}

// newBodyTag draws a tag for one body, which therefore reaches the goroutine that took its envelope and no other
// receive. Among 2^62 tags it meets no other in practice, so none has to be kept from programs.
func newBodyTag() int { return 1<<62 | rand.N(1<<62) }

// moveBody sends or receives the body of an envelope that has moved under envelopeTag. Half a value cannot be
// withdrawn, so the transfer outlives ctx by its grace period, and any failure breaks the group.
func (g *Group) moveBody(ctx context.Context, op string, envelopeTag int, t transfer) error {
	ctx, cancel := timeouts.Extend(ctx, t.grace())
	defer cancel()
	_, err := g.transfers.run(ctx, op, t)
	failure, failed := err.(*OpError) //nolint:errorlint // a transfer returns nothing else
	if !failed {
		return err
	}
	cause := fault.Blame(failure.Peer, fmt.Errorf("%w (in the %d bytes of a value with tag %d)", failure.Err, t.tensor.Bytes(), envelopeTag))
	if g.usable() {
		return g.fail(op, cause)
	}
	return g.opError(op, cause)
}

// lockUntagged makes value calls take turns on a backend without tags, where
// only its place right behind the envelope tells whose a body is.
func (g *Group) lockUntagged(ctx context.Context, op string, kind Kind, peer int) (unlock func(), err error) {
	if g.traits.HasTags || ctx == nil { // the transfer refuses a nil context
		return func() {}, nil
	}
	entry, _ := g.untagged.LoadOrStore([2]int{int(kind), peer}, make(chan struct{}, 1))
	lock := entry.(chan struct{})
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, g.opError(op, fault.Withdrawal(interrupted(ctx, "waiting behind an earlier call")))
	}
}
