package c10d

import (
	"bytes"
	"context"
	"encoding/gob"
	"fmt"
	"reflect"
	"slices"

	"github.com/goc10d/goc10d/internal/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// BroadcastValue returns the root's v on every rank.
//
// Like the other Value functions it sends ordinary Go values, of any size up to
// 1 GiB, with [encoding/gob]: so unexported fields stay behind, fields that point
// at zero arrive as nil, and the type in an interface must be registered.
//
// If a rank cannot encode its
// value, all get [ErrInvalid]; one that cannot decode a value gets [ErrMismatch].
func BroadcastValue[T any](ctx context.Context, g *Group, v T, root int) (T, error) {
	var zero T
	x, err := beginValues(ctx, g, "BroadcastValue", v, g.rank == root, root)
	if err != nil {
		return zero, err
	}
	if g.rank != root {
		x.ours = make([]byte, x.lengths[root])
	}
	if err := g.Broadcast(ctx, tensor.Of(x.ours), root); err != nil {
		return zero, renamed(x.op, err)
	}
	if g.rank == root {
		return v, nil
	}
	return x.decode(x.ours, root)
}

// GatherValues returns every rank's v on the root, in rank order, and nil on the others.
func GatherValues[T any](ctx context.Context, g *Group, v T, root int) ([]T, error) {
	x, err := beginValues(ctx, g, "GatherValues", v, true, root)
	if err != nil {
		return nil, err
	}
	return x.collect(g.rank == root, func(dst []tensor.Tensor) error {
		return g.GatherList(ctx, dst, tensor.Of(x.ours), root)
	})
}

// AllGatherValues returns every rank's v, in rank order. The values may be
// slices whose lengths the other ranks do not know.
func AllGatherValues[T any](ctx context.Context, g *Group, v T) ([]T, error) {
	x, err := beginValues(ctx, g, "AllGatherValues", v, true, 0)
	if err != nil {
		return nil, err
	}
	return x.collect(true, func(dst []tensor.Tensor) error {
		return g.AllGatherList(ctx, dst, tensor.Of(x.ours))
	})
}

const maxValueBytes = 1 << 30

// boxed holds a value, or none for a nil pointer, which gob refuses. Gob would
// drop a field that points at zero, or that is -0, but it keeps every element.
type boxed[T any] struct{ Value []T }

func box[T any](v T) boxed[T] {
	if r := reflect.ValueOf(&v).Elem(); (r.Kind() == reflect.Pointer || r.Kind() == reflect.Interface) && r.IsNil() {
		return boxed[T]{}
	}
	return boxed[T]{[]T{v}}
}

// values is an exchange whose lengths all ranks have learnt.
type values[T any] struct {
	g       *Group
	op      string
	ours    []byte
	lengths []int // by rank
}

func beginValues[T any](ctx context.Context, g *Group, op string, v T, giving bool, root int) (*values[T], error) {
	if err := g.requireGoPeers(op); err != nil {
		return nil, err
	}
	if root < 0 || root >= g.Size() {
		return nil, renamed(op, g.Broadcast(ctx, tensor.Tensor{}, root)) // is refused, and takes its number
	}
	x := &values[T]{g: g, op: op}
	var err error
	if giving {
		if x.ours, err = encode(v); err != nil {
			err = invalid("rank %d cannot encode a %T: %w", g.rank, v, err)
		}
	}
	if x.lengths, err = agree.Ints(ctx, g, len(x.ours), err); err != nil {
		return nil, g.outerError(op, err)
	}
	if peer := slices.IndexFunc(x.lengths, func(n int) bool { return n < 0 || n > maxValueBytes }); peer >= 0 {
		return nil, g.fail(op, fault.Blame(peer, fmt.Errorf("%w: rank %d is in %s, but rank %d in another call", ErrMismatch, g.rank, op, peer)))
	}
	return x, nil
}

func encode[T any](v T) (encoded []byte, err error) {
	defer func() {
		if r := recover(); r != nil { // gob panics on some nil pointers
			err = fmt.Errorf("%v", r)
		}
	}()
	var buffer bytes.Buffer
	if err := gob.NewEncoder(&buffer).Encode(box(v)); err != nil {
		return nil, err
	}
	if buffer.Len() > maxValueBytes {
		return nil, fmt.Errorf("it takes %d bytes, and the limit is %d: send it as a tensor", buffer.Len(), maxValueBytes)
	}
	return buffer.Bytes(), nil
}

func (x *values[T]) collect(taking bool, gather func(dst []tensor.Tensor) error) ([]T, error) {
	var encoded [][]byte
	var dst []tensor.Tensor
	if taking {
		for rank, length := range x.lengths {
			encoded = append(encoded, make([]byte, length))
			dst = append(dst, tensor.Of(encoded[rank]))
		}
	}
	if err := gather(dst); err != nil {
		return nil, renamed(x.op, err)
	}
	var all []T
	for rank, data := range encoded {
		v, err := x.decode(data, rank)
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}

func (x *values[T]) decode(data []byte, from int) (T, error) {
	var got boxed[T]
	var zero T
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&got); err != nil {
		return zero, x.g.fail(x.op, fault.Blame(from, fmt.Errorf("%w: rank %d cannot read the value of rank %d as a %T: %w",
			ErrMismatch, x.g.rank, from, zero, err)))
	}
	if len(got.Value) == 0 {
		return zero, nil
	}
	return got.Value[0], nil
}
