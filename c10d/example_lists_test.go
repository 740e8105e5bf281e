package c10d_test

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func ExampleGroup_AllGatherList() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		all := make([]int, 3)
		parts, err := tensor.Of(all).Split(0, 1, 2)
		if err != nil {
			return nil, err
		}
		own := slices.Repeat([]int{g.Rank()}, g.Rank())
		err = g.AllGatherList(ctx, parts, tensor.Of(own))
		return all, err
	})
	// Output:
	// rank 0: [1 2 2]
	// rank 1: [1 2 2]
	// rank 2: [1 2 2]
}

func ExampleGroup_GatherList() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		all := make([]int, 3)
		parts := []tensor.Tensor{tensor.Of(all[:0]), tensor.Of(all[:1]), tensor.Of(all[1:])}
		own := slices.Repeat([]int{g.Rank()}, g.Rank())
		err := g.GatherList(ctx, parts, tensor.Of(own), 0)
		return all, err
	})
	// Output:
	// rank 0: [1 2 2]
	// rank 1: [0 0 0]
	// rank 2: [0 0 0]
}

func ExampleGroup_ScatterList() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		var parts []tensor.Tensor
		if g.Rank() == 0 {
			parts = []tensor.Tensor{tensor.Of([]int{}), tensor.Of([]int{7}), tensor.Of([]int{8, 9})}
		}
		own := make([]int, g.Rank())
		err := g.ScatterList(ctx, tensor.Of(own), parts, 0)
		return own, err
	})
	// Output:
	// rank 0: []
	// rank 1: [7]
	// rank 2: [8 9]
}

func ExampleGroup_ReduceScatterList() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		parts := []tensor.Tensor{tensor.Of([]int{}), tensor.Of([]int{1}), tensor.Of([]int{10, 100})}
		own := make([]int, g.Rank())
		err := g.ReduceScatterList(ctx, tensor.Of(own), parts, c10d.Sum)
		return own, err
	})
	// Output:
	// rank 0: []
	// rank 1: [3]
	// rank 2: [30 300]
}

func ExampleGroup_AllToAllList() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		// Every rank sends its number to rank i, i times over.
		var received [][]int
		var dst, src []tensor.Tensor
		for peer := range g.Size() {
			received = append(received, make([]int, g.Rank()))
			dst = append(dst, tensor.Of(received[peer]))
			src = append(src, tensor.Of(slices.Repeat([]int{g.Rank()}, peer)))
		}
		err := g.AllToAllList(ctx, dst, src)
		return received, err
	})
	// Output:
	// rank 0: [[] [] []]
	// rank 1: [[0] [1] [2]]
	// rank 2: [[0 0] [1 1] [2 2]]
}

func ExampleGroup_BroadcastCoalesced() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		weights, steps := []float32{0.5, float32(g.Rank())}, []int64{int64(100 * g.Rank())}
		err := g.BroadcastCoalesced(ctx, []tensor.Tensor{tensor.Of(weights), tensor.Of(steps)}, 1, 1<<20)
		return fmt.Sprint(weights, steps), err
	})
	// Output:
	// rank 0: [0.5 1] [100]
	// rank 1: [0.5 1] [100]
	// rank 2: [0.5 1] [100]
}

func ExampleGroup_AllReduceCoalesced() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		loss, correct := []float32{0.5}, []int64{int64(g.Rank())}
		err := g.AllReduceCoalesced(ctx, []tensor.Tensor{tensor.Of(loss), tensor.Of(correct)}, c10d.Sum, 1<<20)
		return fmt.Sprint(loss, correct), err
	})
	// Output:
	// rank 0: [1.5] [3]
	// rank 1: [1.5] [3]
	// rank 2: [1.5] [3]
}
