//go:build backends

package integration_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/internal/testing/scenario"
	"github.com/goc10d/goc10d/tensor"
)

// stepRunner takes one rank's steps. It checks each result that comes without an error.
type stepRunner struct {
	trial
	t testing.TB
	g *c10d.Group

	rng      *rand.Rand // draws alike on all ranks
	returned []func()   // each checks that a tensor has not changed since its call returned
}

func (p *stepRunner) step(ctx context.Context, number int) error {
	p.rng = rand.New(rand.NewPCG(p.Seed, uint64(number)+1))
	switch choice := p.rng.IntN(9); {
	case p.Fault == mismatchFault && number == p.Step:
		return p.disagree(ctx)
	case choice == 0:
		return p.reduceAllocated(ctx)
	case choice == 1:
		return p.train(ctx)
	case choice == 2:
		return p.queueUp(ctx)
	case choice == 3 && p.Sends:
		return p.exchange(ctx)
	case choice == 4 && p.Sends:
		return p.shift(ctx)
	case choice == 5:
		return p.runAhead(ctx)
	case choice == 6 && p.withdraws():
		tags := []int{1 << 20, 1<<20 + 1, 1<<20 + 2} // beyond those of the other steps
		return scenario.Race{Seed: p.rng.Uint64(), Tags: tags, Messages: 2, AnySource: true}.Run(ctx, p.t, p.g)
	}
	return p.try(ctx, p.scenario())
}

// length is spread evenly over the powers of two, up to a megabyte of int32.
func (p *stepRunner) length() int { return 1 + p.rng.IntN(1<<p.rng.IntN(19)) }

func (p *stepRunner) scenario() scenario.Scenario {
	s := scenario.Scenario{
		Kind: pick(p.rng, scenario.Kinds...), DType: pick(p.rng, scenario.DTypes...), Op: pick(p.rng, scenario.Ops...),
		Root: p.rng.IntN(p.g.Size()), Seed: p.rng.Uint64N(1 << 16), Exact: p.Backend == "auto",
	}
	if s.Len = p.length() / s.DType.Size(); !scenario.Defined(s.Op, s.DType) {
		s.Op = c10d.Sum
	}
	own := rand.New(rand.NewPCG(s.Seed, uint64(p.g.Rank())))
	s.Dst, s.Src = pick(own, scenario.Layouts...), pick(own, scenario.Layouts...)
	s.InPlace, s.Async = own.IntN(2) == 0, own.IntN(2) == 0
	return s
}

func (p *stepRunner) try(ctx context.Context, s scenario.Scenario) error {
	buffers, err := s.Try(ctx, p.t, p.g)
	for _, b := range buffers {
		poison := bytes.Repeat([]byte{1}, b.Bytes())
		b.Write(p.t, poison)
		p.returned = append(p.returned, func() { b.Expect(p.t, poison, "after its call had returned") })
	}
	return err
}

func (p *stepRunner) disagree(ctx context.Context) error {
	s := p.scenario()
	s.Kind, s.DType, s.Op = pick(p.rng, c10d.KindAllReduce, c10d.KindReduce, c10d.KindReduceScatter), tensor.Int32, c10d.Sum
	change := pick(p.rng, func() { s.Len++ }, func() { s.DType = tensor.Uint32 },
		func() { s.Op = c10d.Max }, func() { s.Kind = c10d.KindAllGather })
	if p.g.Rank() == p.Victim {
		change()
	}
	err := p.try(ctx, s)
	if onlyGives := s.Kind == c10d.KindReduce && p.g.Rank() != s.Root; onlyGives && err == nil {
		err = p.g.Barrier(ctx)
	}
	require.Error(p.t, err, "calls that disagree")
	return err
}

// checkAndPoison checks a tensor whose call has returned, and overwrites it. A peer
// that still reads it then gets a wrong result, and one that writes is seen.
func checkAndPoison[T int32 | float32](p *stepRunner, x []T, want T, err error) {
	const poison = -77
	all := func(want T, when string) {
		require.Equal(p.t, -1, slices.IndexFunc(x, func(each T) bool { return each != want }), "the first element that is not %v %s", want, when)
	}
	if err == nil {
		all(want, "in a result")
	}
	setAll(x, poison)
	p.returned = append(p.returned, func() { all(poison, "after its call had returned") })
}

// rankSum is the sum of rank+1 over the group.
func (p *stepRunner) rankSum() int32 { return int32(p.g.Size() * (p.g.Size() + 1) / 2) }

func (p *stepRunner) reduceAllocated(ctx context.Context) error {
	shared, err := p.g.Alloc(ctx, tensor.CPU, tensor.Int32, p.length())
	if err != nil {
		return err
	}
	x, err := tensor.Data[int32](shared)
	require.NoError(p.t, err)
	for range 4 {
		setAll(x, int32(p.g.Rank()+1))
		err = p.g.AllReduce(ctx, shared, c10d.Sum)
		if checkAndPoison(p, x, p.rankSum(), err); err != nil {
			break
		}
	}
	p.returned = append(p.returned, func() { require.NoError(p.t, shared.Free()) })
	return err
}

// runAhead makes more short calls with one root than a giver may be ahead by.
func (p *stepRunner) runAhead(ctx context.Context) (err error) {
	root, reduces, rank := p.rng.IntN(p.g.Size()), p.rng.IntN(2) == 0, int32(p.g.Rank())
	for i := int32(1); i <= 100 && err == nil; i++ {
		x, want := slices.Repeat([]int32{i * (rank + 1)}, 1+p.length()/64), i*int32(root+1)
		if reduces {
			want, err = i*(rank+1), p.g.Reduce(ctx, tensor.Of(x), c10d.Sum, root)
		} else {
			err = p.g.Broadcast(ctx, tensor.Of(x), root)
		}
		if reduces && p.g.Rank() == root {
			want = i * p.rankSum()
		}
		checkAndPoison(p, x, want, err)
	}
	return err
}

// queueUp has several collectives under way at once.
func (p *stepRunner) queueUp(ctx context.Context) (first error) {
	xs, works := make([][]int32, 3), make([]*c10d.Work, 3)
	for i := range xs {
		xs[i] = slices.Repeat([]int32{int32((i + 1) * (p.g.Rank() + 1))}, p.length())
		works[i] = p.g.AllReduceAsync(ctx, tensor.Of(xs[i]), c10d.Sum)
	}
	for i, work := range works {
		err := work.Wait()
		checkAndPoison(p, xs[i], int32(i+1)*p.rankSum(), err)
		first = cmp.Or(first, err)
	}
	return first
}

// exchange sends to and receives from each peer.
func (p *stepRunner) exchange(ctx context.Context) (first error) {
	n, rank := p.length(), p.g.Rank()
	var finishers []func()
	await := func(work *c10d.Work, x []int32, want int) {
		finishers = append(finishers, func() {
			err := work.Wait()
			checkAndPoison(p, x, int32(want), err)
			first = cmp.Or(first, err)
		})
	}
	for peer := range p.g.Size() {
		if peer != rank {
			out, in := slices.Repeat([]int32{int32(10*rank + peer)}, n), make([]int32, n)
			await(p.g.SendAsync(ctx, tensor.Of(out), peer, n), out, 10*rank+peer)
			await(p.g.RecvAsync(ctx, tensor.Of(in), peer, n), in, 10*peer+rank)
		}
	}
	for _, finish := range finishers {
		finish()
	}
	return first
}

// shift passes messages around the ring with blocking calls, from memory that a peer can read.
func (p *stepRunner) shift(ctx context.Context) error {
	n, rank, size := p.length(), p.g.Rank(), p.g.Size()
	shared, err := p.g.Alloc(ctx, tensor.CPU, tensor.Int32, n)
	if err != nil {
		return err
	}
	out, err := tensor.Data[int32](shared)
	require.NoError(p.t, err)
	for distance := 1; distance < size && err == nil; distance++ {
		from, in := (rank+size-distance)%size, make([]int32, n)
		setAll(out, int32(rank))
		err = p.g.SendRecv(ctx, tensor.Of(in), from, shared, (rank+distance)%size, n)
		checkAndPoison(p, out, int32(rank), err)
		checkAndPoison(p, in, int32(from), err)
	}
	p.returned = append(p.returned, func() { require.NoError(p.t, shared.Free()) })
	return err
}

func (p *stepRunner) train(ctx context.Context) error {
	var module ddp.Module
	var grads [][]float32
	for _, name := range []string{"weight", "bias"} {
		value := make([]float32, p.length())
		grad := slices.Repeat([]float32{float32(p.g.Size() * (p.g.Rank() + 1))}, len(value))
		grads = append(grads, grad)
		module.Params = append(module.Params, ddp.Param{Name: name, Value: tensor.Of(value), Grad: tensor.Of(grad)})
	}
	d, err := ddp.New(ctx, p.g, module, ddp.Config{})
	if err != nil {
		return err
	}
	err = d.Sync(ctx)
	for _, grad := range grads {
		checkAndPoison(p, grad, float32(p.rankSum()), err)
	}
	return errors.Join(err, d.Close())
}
