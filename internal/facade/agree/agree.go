// Package agree is how the ranks of a group come to one decision: on an error, on a
// description, on a vote, or on giving up. While all is well each function makes one flat
// collective. Text travels only after a failure.
//
// An error from here does not say whether the group is still usable. Its Err method does.
package agree

import (
	"context"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// Group is the part of a *c10d.Group that is needed here. Package c10d imports this one.
type Group interface {
	Rank() int
	Size() int
	AllGather(ctx context.Context, dst, src tensor.Tensor) error
	Broadcast(ctx context.Context, t tensor.Tensor, root int) error
	Abort(cause error)
}

// A nullable is a pointer to a group, which keeps its nil as an interface would not.
type nullable interface {
	comparable
	Group
}

// A reducer is a *c10d.Group, whose Op is c10d.ReduceOp.
type reducer[Op any] interface {
	AllReduce(ctx context.Context, t tensor.Tensor, op Op) error
}

// Any reports whether any rank passes true.
func Any[Op any](ctx context.Context, g reducer[Op], mine bool) (bool, error) {
	votes := []bool{mine}
	err := AnyEach(ctx, g, votes)
	return votes[0], err
}

// AnyEach is [Any] for each of several votes, which it replaces with the results.
func AnyEach[Op any](ctx context.Context, g reducer[Op], votes []bool) error {
	var sum Op // The zero op is Sum, which acts on bools as "or".
	return g.AllReduce(ctx, tensor.Of(votes), sum)
}

// Break aborts the groups, of which any may be nil, so that no peer waits for this rank. It returns
// the cause, made to match ErrAborted if its own kind promises a usable group. A nil cause does nothing.
func Break[G nullable](cause error, groups ...G) error {
	if cause == nil {
		return nil
	}
	var none G
	for _, g := range groups {
		if g != none {
			g.Abort(cause)
		}
	}
	if fault.IsRefusal(cause) {
		return fault.Newf(fault.ErrAborted, "%w", cause)
	}
	return cause
}
