package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// An Op is a call that can be timed, or a few that go together.
type Op struct {
	Name string
	// Flat is the blocking call on contiguous tensors of which this is another form, if it is one.
	Flat *Op
	// Multi forms leave other results than their flat ones.
	Multi bool

	reduces bool
	splits  bool // the whole buffer into a part for each rank
	pieces  int  // into which each buffer must divide, if not 0
	// shareBytes is the only size of a rank's part that the op takes, if not 0.
	shareBytes int
	dst, src   extent
	call       call
	bind       binder                           // in place of call
	onValues   valueCall                        // what call makes, if the op sends Go values
	expect     func(at position, i int) float64 // element i of dst, when each src holds input
	// busFactor turns bytes over time into the load on one link, as nccl-tests defines it.
	busFactor func(ranks float64) float64
}

type (
	call func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error
	// A binder cuts the buffers into the lists or views that a call takes, so that this is not timed.
	binder func(g *c10d.Group, dst, src tensor.Tensor) (call, error)
)

// A Batch makes one call a number of times.
type Batch func(ctx context.Context, calls int) error

// Bind takes buffers of the op's [Op.Lengths]. One that works in place ignores dst.
func (op *Op) Bind(g *c10d.Group, dst, src tensor.Tensor) (_ Batch, err error) {
	if op.dst == inPlace {
		dst = src
	}
	call := op.call
	if op.bind != nil {
		call, err = op.bind(g, dst, src)
	}
	return func(ctx context.Context, calls int) error {
		for range calls {
			if err := call(ctx, g, dst, src); err != nil {
				return err
			}
		}
		return nil
	}, err
}

// Lengths returns the elements in each buffer, when the whole has count. An op that works in place has no dst.
func (op *Op) Lengths(count, ranks int) (dst, src int) {
	elements := [...]int{whole: count, part: count / ranks}
	return elements[op.dst], elements[op.src]
}

// Offsets returns how many elements into their arrays misaligned buffers start.
func Offsets(count int) (dst, src int) { return count / 16 % 16, count % 16 }

// An extent is the length of one of a collective's buffers.
type extent int

const (
	inPlace extent = iota // no buffer of its own
	whole
	part // one rank's share
)

type position struct{ rank, ranks, count, share int }

// root is the root of every call that has one.
const root = 0

// onRoot gives what the root expects, and what the others do.
func onRoot(ours, others func(position, int) float64) func(position, int) float64 {
	return func(at position, i int) float64 {
		if at.rank == root {
			return ours(at, i)
		}
		return others(at, i)
	}
}

func ownInput(at position, i int) float64      { return input(at.rank, i) }
func summed(at position, i int) float64        { return inputSum(at.ranks, i) }
func gathered(at position, i int) float64      { return input(i/at.share, i%at.share) }
func previousInput(at position, i int) float64 { return input((at.rank+at.ranks-1)%at.ranks, i) }

var ops = slices.Concat(flatOps, forms())

var flatOps = []*Op{{
	Name: "all_reduce", reduces: true, src: whole,
	call: func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
		return g.AllReduce(ctx, t, c10d.Sum)
	},
	expect: summed, busFactor: twiceOthersShare,
}, {
	Name: "broadcast", src: whole,
	call: func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
		return g.Broadcast(ctx, t, root)
	},
	expect: func(_ position, i int) float64 { return input(root, i) }, busFactor: once,
}, {
	Name: "reduce", reduces: true, src: whole,
	call: func(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
		return g.Reduce(ctx, t, c10d.Sum, root)
	},
	expect: onRoot(summed, ownInput), busFactor: once,
}, {
	Name: "all_gather", splits: true, dst: whole, src: part,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.AllGather(ctx, dst, src)
	},
	expect: gathered, busFactor: othersShare,
}, {
	Name: "gather", splits: true, dst: whole, src: part,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.Gather(ctx, dst, src, root)
	},
	expect: onRoot(gathered, func(position, int) float64 { return unwritten }), busFactor: othersShare,
}, {
	Name: "scatter", splits: true, dst: part, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.Scatter(ctx, dst, src, root)
	},
	expect: func(at position, i int) float64 { return input(root, at.rank*at.share+i) }, busFactor: othersShare,
}, {
	Name: "reduce_scatter", reduces: true, splits: true, dst: part, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.ReduceScatter(ctx, dst, src, c10d.Sum)
	},
	expect: func(at position, i int) float64 { return summed(at, at.rank*at.share+i) }, busFactor: othersShare,
}, {
	Name: "all_to_all", splits: true, dst: whole, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		return g.AllToAll(ctx, dst, src)
	},
	expect:    func(at position, i int) float64 { return input(i/at.share, at.rank*at.share+i%at.share) },
	busFactor: othersShare,
}, {
	Name: "barrier", src: whole,
	call:   func(ctx context.Context, g *c10d.Group, _, _ tensor.Tensor) error { return g.Barrier(ctx) },
	expect: ownInput, busFactor: func(float64) float64 { return 0 },
}, {
	Name: "ping_pong", src: whole, call: pingPong,
	expect: func(at position, i int) float64 { return input(at.rank&^1, i) }, busFactor: func(float64) float64 { return 2 },
}, {
	Name: "exchange", dst: whole, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		previous, next := neighbours(g)
		return c10d.WaitAll(g.SendAsync(ctx, src, next, 0), g.RecvAsync(ctx, dst, previous, 0))
	},
	expect: previousInput, busFactor: once,
}, {
	Name: "send_recv", dst: whole, src: whole,
	call: func(ctx context.Context, g *c10d.Group, dst, src tensor.Tensor) error {
		previous, next := neighbours(g)
		return g.SendRecv(ctx, dst, previous, src, next, 0)
	},
	expect: previousInput, busFactor: once,
}}

// pingPong passes t from each even rank to the next and back.
func pingPong(ctx context.Context, g *c10d.Group, t, _ tensor.Tensor) error {
	return inTurns(g, func(peer int) error { return g.Send(ctx, t, peer, 0) }, func(peer int) error {
		_, err := g.Recv(ctx, t, peer, 0)
		return err
	})
}

// inTurns has each even rank send to the next, and then receive from it.
func inTurns(g *c10d.Group, send, recv func(peer int) error) (err error) {
	peer := g.Rank() ^ 1
	for sender := 0; sender < 2 && peer < g.Size() && err == nil; sender++ {
		if g.Rank()%2 == sender {
			err = send(peer)
		} else {
			err = recv(peer)
		}
	}
	return err
}

func neighbours(g *c10d.Group) (previous, next int) {
	return (g.Rank() + g.Size() - 1) % g.Size(), (g.Rank() + 1) % g.Size()
}

func once(float64) float64                   { return 1 }
func othersShare(ranks float64) float64      { return (ranks - 1) / ranks }
func twiceOthersShare(ranks float64) float64 { return 2 * othersShare(ranks) }

// OpNames lists what [ParseOp] takes.
func OpNames() string { return names(ops) }

func (op *Op) String() string { return op.Name }

// Count returns the elements of the whole buffer that come closest to bytes from
// below, given that an op that splits it needs equal shares, none of them empty.
func (op *Op) Count(bytes, elementBytes, ranks int) int {
	if op.shareBytes > 0 {
		return op.shareBytes / elementBytes * ranks
	}
	unit := max(op.pieces, 1)
	if op.splits {
		unit *= ranks
	}
	return max(1, bytes/elementBytes/unit) * unit
}

// ParseOp takes all_reduce, all-reduce, AllReduce and so on.
func ParseOp(name string) (*Op, error) { return lookUp(ops, name) }

func lookUp[T fmt.Stringer](choices []T, name string) (none T, _ error) {
	bare := strings.NewReplacer("_", "", "-", "")
	for _, choice := range choices {
		if strings.EqualFold(bare.Replace(choice.String()), bare.Replace(strings.TrimSpace(name))) {
			return choice, nil
		}
	}
	return none, fmt.Errorf("want one of %s", names(choices))
}

func names[T fmt.Stringer](choices []T) string {
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = choice.String()
	}
	return strings.Join(names, ", ")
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
