package bench

import (
	"context"
	"fmt"
	"strings"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// An Op is a collective that can be timed.
type Op struct {
	Name string

	reduces  bool
	dst, src extent
	call     func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error
	expect   func(at position, i int) float64 // element i of dst, when each src holds input
	// busFactor turns bytes over time into the load on one link, as nccl-tests defines it.
	busFactor func(ranks float64) float64
}

// An extent is the length of one of a collective's buffers.
type extent int

const (
	inPlace extent = iota // no buffer of its own
	whole
	part // one rank's share
)

type position struct{ rank, ranks, share int }

var ops = []*Op{{
	Name: "all_reduce", reduces: true, src: whole,
	call: func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
		return g.AllReduce(ctx, t, c10d.Sum)
	},
	expect:    func(at position, i int) float64 { return inputSum(at.ranks, i) },
	busFactor: func(ranks float64) float64 { return 2 * othersShare(ranks) },
}, {
	Name: "broadcast", src: whole,
	call: func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
		return g.Broadcast(ctx, t, 0)
	},
	expect:    func(_ position, i int) float64 { return input(0, i) },
	busFactor: func(float64) float64 { return 1 },
}, {
	Name: "all_gather", dst: whole, src: part,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.AllGather(ctx, dst, src)
	},
	expect:    func(at position, i int) float64 { return input(i/at.share, i%at.share) },
	busFactor: othersShare,
}, {
	Name: "reduce_scatter", reduces: true, dst: part, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.ReduceScatter(ctx, dst, src, c10d.Sum)
	},
	expect:    func(at position, i int) float64 { return inputSum(at.ranks, at.rank*at.share+i) },
	busFactor: othersShare,
}, {
	Name: "all_to_all", dst: whole, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.AllToAll(ctx, dst, src)
	},
	expect:    func(at position, i int) float64 { return input(i/at.share, at.rank*at.share+i%at.share) },
	busFactor: othersShare,
}}

func othersShare(ranks float64) float64 { return (ranks - 1) / ranks }

func (op *Op) String() string { return op.Name }

// Count returns the elements of the whole buffer that come closest to bytes from
// below, given that an op that splits it needs equal shares, none of them empty.
func (op *Op) Count(bytes, elementBytes, ranks int) int {
	unit := ranks
	if op.dst == inPlace {
		unit = 1
	}
	return max(1, bytes/elementBytes/unit) * unit
}

// ParseOp takes all_reduce, all-reduce, AllReduce and so on.
func ParseOp(name string) (*Op, error) { return lookUp(ops, name) }

func lookUp[T fmt.Stringer](choices []T, name string) (none T, _ error) {
	bare := strings.NewReplacer("_", "", "-", "")
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = choice.String()
		if strings.EqualFold(bare.Replace(names[i]), bare.Replace(strings.TrimSpace(name))) {
			return choice, nil
		}
	}
	return none, fmt.Errorf("want one of %s", strings.Join(names, ", "))
}

// unwritten is no value of input.
const unwritten = 101

// input is a hash from 0 to 7: sums of it are exact, and a misplaced chunk shows.
func input(rank, i int) float64 {
	x := (uint64(i)<<16 + uint64(rank) + 1) * 0x9e3779b97f4a7c15
	return float64((x ^ x>>32) * 0x9e3779b97f4a7c15 >> 61)
}

func inputSum(ranks, i int) (sum float64) {
	for rank := range ranks {
		sum += input(rank, i)
	}
	return sum
}
