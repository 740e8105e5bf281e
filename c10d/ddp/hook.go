package ddp

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// A Hook takes the place of the average, division included. It leaves its result in b.Grads, and
// returns how many bytes it put into collectives, for [Stats].
//
// It is called for one bucket at a time, in the same order on every rank, often on a goroutine other
// than the caller's. It may make any collective calls on g, but none on the DDP. For a bucket
// of parts, g has only the ranks that hold the same parts.
type Hook func(ctx context.Context, g *c10d.Group, b Bucket) (bytes int, err error)

// A Bucket is the argument of a [Hook].
type Bucket struct {
	// Index counts the buckets of a step from 0.
	Index int
	// Grads holds the gradients end to end, and Params the index of the parameter of each.
	// The memory is the hook's only during the call. The layout changes once, at the rebuild.
	Grads  tensor.Tensor
	Params []int
	// Lengths has the number of elements of each gradient. If it is nil, Grads counts as one.
	Lengths []int
	// Divisor turns the sum over the ranks into the average.
	Divisor int
}

func (d *DDP) runHook(ctx context.Context, b *bucket, divisor int) (int, error) {
	if err := b.awaitEvents(); err != nil { // the hook's calls know only the default stream
		return 0, err
	}
	arg := Bucket{Index: b.index, Grads: b.flat, Divisor: divisor}
	for _, s := range b.slots {
		arg.Params, arg.Lengths = append(arg.Params, s.params[0]), append(arg.Lengths, s.grad.Len())
	}
	bytes, err := d.cfg.Hook(ctx, b.group, arg)
	if err != nil {
		return 0, fmt.Errorf("the hook failed on bucket %d: %w", b.index, err)
	}
	return bytes, nil
}
