package c10d

import (
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// sharing asks the library for memory that the peers reach directly.
type sharing struct {
	bytes  int
	wanted bool
	data   unsafe.Pointer // stays nil where there is no such memory
	free   func()
}

// Alloc is a collective that gives each rank a tensor of zeros, of one size on
// all of them. On shm, ranks work on each other's copies of such a tensor, and
// of views of it, with no buffer between them. Elsewhere it is like [tensor.New].
//
// The memory stays valid until [tensor.Tensor.Free], even if the group ends
// first. If a rank cannot have its tensor, all get an error and the group stays usable.
func (g *Group) Alloc(ctx context.Context, d tensor.Device, t tensor.DType, shape ...int) (tensor.Tensor, error) {
	const op = "Alloc"
	ctx, whole := g.beginCompound(ctx, op)
	defer whole.end()
	if err := g.requireGoPeers(op); err != nil {
		return tensor.Tensor{}, err
	}
	var anywhere byte
	described, err := tensor.Wrap(unsafe.Pointer(&anywhere), d, t, shape, nil)
	if err != nil {
		return tensor.Tensor{}, renamed(op, g.refuse(KindBarrier, err))
	}
	s := &sharing{bytes: described.Bytes(), wanted: d == tensor.CPU}
	if err := g.run(ctx, &Call{Kind: KindBarrier, sharing: s}); err != nil {
		return tensor.Tensor{}, renamed(op, err)
	}

	var result tensor.Tensor
	if s.data != nil {
		result, err = tensor.Wrap(s.data, d, t, shape, nil)
		result = tensor.Tensor(raw.Tensor(result).Adopt(func() error { s.free(); return nil }))
	} else {
		result, err = tensor.New(d, t, shape...)
	}
	if err != nil {
		err = fmt.Errorf("rank %d could not have its tensor: %w", g.Rank(), err)
	}
	if _, err := agree.Ints(ctx, g, 0, err); err != nil {
		return tensor.Tensor{}, errors.Join(g.outerError(op, err), result.Free())
	}
	return result, nil
}
