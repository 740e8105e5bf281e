package c10d

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/codec"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// BroadcastValue returns the root's v on every rank.
//
// Like the other Value functions it sends ordinary Go values, of any size up to 1 GiB. Numbers and strings are
// copied directly, and so are the structs, arrays, slices and pointers made of them. A type with a map, an interface or
// an encoding of its own, or one that contains itself, uses [encoding/gob], which is slower and needs the
// type in an interface to be registered.
//
// A value that would not arrive whole is refused: one with a channel, a function or an unexported field, at any depth.
// Unexported fields are fine in a type with its own encoding, such as [time.Time], and when T is
// a pointer-free type or a slice of one.
//
// If a rank cannot encode its value, all get [ErrInvalid]. Ranks that differ in T get [ErrMismatch].
func BroadcastValue[T any](ctx context.Context, g *Group, v T, root int) (T, error) {
	var zero T
	x := exchange[T]{g: g, call: broadcastValue}
	ctx, whole := g.beginCompound(ctx, x.call.String())
	defer whole.end()
	if err := x.begin(ctx, &v, root); err != nil {
		return zero, err
	}
	e := &x.envelopes[root]
	if g.rank != root {
		x.body = e.newBody()
	}
	if e.hasBody() {
		if err := g.Broadcast(ctx, tensor.Of(x.body), root); err != nil {
			return zero, renamed(x.call.String(), err)
		}
	}
	if g.rank != root {
		v = zero
		if err := open(g, e, x.codec, &v, x.body, root); err != nil {
			return zero, g.fail(x.call.String(), err)
		}
	}
	return v, nil
}

// GatherValues returns every rank's v on the root, in rank order, and nil on the others.
func GatherValues[T any](ctx context.Context, g *Group, v T, root int) ([]T, error) {
	x := exchange[T]{g: g, call: gatherValues}
	ctx, whole := g.beginCompound(ctx, x.call.String())
	defer whole.end()
	if err := x.begin(ctx, &v, root); err != nil {
		return nil, err
	}
	return x.collect(g.rank == root, func(dst []tensor.Tensor) error {
		return g.GatherList(ctx, dst, tensor.Of(x.body), root)
	})
}

// AllGatherValues returns every rank's v, in rank order. The values may be
// slices whose lengths the other ranks do not know.
func AllGatherValues[T any](ctx context.Context, g *Group, v T) ([]T, error) {
	x := exchange[T]{g: g, call: allGatherValues}
	ctx, whole := g.beginCompound(ctx, x.call.String())
	defer whole.end()
	if err := x.begin(ctx, &v, 0); err != nil {
		return nil, err
	}
	return x.collect(true, func(dst []tensor.Tensor) error {
		return g.AllGatherList(ctx, dst, tensor.Of(x.body))
	})
}

// An exchange is one collective on values. It gathers all ranks' envelopes, and makes a second call only if one has a body.
type exchange[T any] struct {
	g         *Group
	call      valueCall
	codec     *codec.Codec[T]
	envelopes []envelope // by rank
	body      []byte     // this rank's
}

// begin gathers the envelopes. Since all ranks see the same ones, all fail or none does.
func (x *exchange[T]) begin(ctx context.Context, v *T, root int) error {
	g, op := x.g, x.call.String()
	if err := g.requireGoPeers(op); err != nil {
		return err
	}
	if root < 0 || root >= g.Size() {
		return renamed(op, g.Broadcast(ctx, tensor.Tensor{}, root)) // is refused, and takes its number
	}
	x.codec, x.envelopes = codec.For[T](), make([]envelope, g.Size())
	ours := &x.envelopes[g.rank]
	label(ours, x.codec, x.call, root)
	var refusal error
	if x.call != broadcastValue || g.rank == root {
		x.body, refusal = enclose(g, ours, x.codec, v)
	}
	if err := g.AllGather(ctx, envelopeTensor(&x.envelopes[0], g.Size()), envelopeTensor(ours, 1)); err != nil {
		return renamed(op, err)
	}
	refused := false
	for peer := range x.envelopes {
		e := &x.envelopes[peer]
		if err := checkEnvelope(g, e, x.codec, x.call, peer); err != nil {
			return g.fail(op, err)
		}
		if e.argument != root {
			return g.fail(op, fault.Blame(peer, fmt.Errorf("%w: the root is %d on rank %d, but %d on rank %d", ErrMismatch, root, g.rank, e.argument, peer)))
		}
		refused = refused || e.length == failedLength
	}
	if refused {
		_, err := agree.Ints(ctx, g, 0, refusal)
		return g.outerError(op, err)
	}
	return nil
}

func (x *exchange[T]) collect(taking bool, gather func(dst []tensor.Tensor) error) ([]T, error) {
	var bodies [][]byte
	if slices.ContainsFunc(x.envelopes, func(e envelope) bool { return e.hasBody() }) {
		var dst []tensor.Tensor
		for rank := 0; taking && rank < len(x.envelopes); rank++ {
			bodies = append(bodies, x.envelopes[rank].newBody())
			dst = append(dst, tensor.Of(bodies[rank]))
		}
		if err := gather(dst); err != nil {
			return nil, renamed(x.call.String(), err)
		}
	}
	if !taking {
		return nil, nil
	}
	all := make([]T, len(x.envelopes))
	for rank := range all {
		var body []byte
		if bodies != nil {
			body = bodies[rank]
		}
		if err := open(x.g, &x.envelopes[rank], x.codec, &all[rank], body, rank); err != nil {
			return nil, x.g.fail(x.call.String(), err)
		}
	}
	return all, nil
}
