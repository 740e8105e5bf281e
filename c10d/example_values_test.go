package c10d_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/goc10d/goc10d/c10d"
)

func ExampleBroadcastValue() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		type settings struct {
			Optimizer string
			Rate      float64
		}
		var s settings
		if g.Rank() == 0 {
			s = settings{"adam", 0.001}
		}
		return c10d.BroadcastValue(ctx, g, s, 0)
	})
	// Output:
	// rank 0: {adam 0.001}
	// rank 1: {adam 0.001}
	// rank 2: {adam 0.001}
}

func ExampleGatherValues() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		return c10d.GatherValues(ctx, g, fmt.Sprint("shard-", g.Rank()), 0)
	})
	// Output:
	// rank 0: [shard-0 shard-1 shard-2]
	// rank 1: []
	// rank 2: []
}

func ExampleAllGatherValues() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		return c10d.AllGatherValues(ctx, g, slices.Repeat([]int{7}, g.Rank()))
	})
	// Output:
	// rank 0: [[] [7] [7 7]]
	// rank 1: [[] [7] [7 7]]
	// rank 2: [[] [7] [7 7]]
}

// Each rank finds where its items start among those of all ranks, as with MPI_Exscan.
func ExampleAllGatherValues_prefixSum() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		items := []int{5, 2, 4}[g.Rank()]
		counts, err := c10d.AllGatherValues(ctx, g, items)
		if err != nil {
			return nil, err
		}
		offset := 0
		for _, count := range counts[:g.Rank()] {
			offset += count
		}
		return offset, nil
	})
	// Output:
	// rank 0: 0
	// rank 1: 5
	// rank 2: 7
}

// All ranks find the greatest score and its place, as with MPI_MAXLOC. The lowest rank wins a tie.
func ExampleAllGatherValues_argMax() {
	type candidate struct {
		Score       float64
		Rank, Index int
	}
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		scores := [][]float64{{0.1, 0.4}, {0.3, 0.2, 0.9}, {0.9}}[g.Rank()]
		best := slices.Max(scores)
		all, err := c10d.AllGatherValues(ctx, g, candidate{best, g.Rank(), slices.Index(scores, best)})
		if err != nil {
			return nil, err
		}
		return slices.MaxFunc(all, func(a, b candidate) int { return cmp.Compare(a.Score, b.Score) }), nil
	})
	// Output:
	// rank 0: {0.9 1 2}
	// rank 1: {0.9 1 2}
	// rank 2: {0.9 1 2}
}

func ExampleSendValue() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		const tag = 0
		switch g.Rank() {
		case 0:
			return "sent", c10d.SendValue(ctx, g, []string{"any", "length"}, 2, tag)
		case 2:
			words, _, err := c10d.RecvValue[[]string](ctx, g, 0, tag)
			return words, err
		}
		return "idle", nil
	})
	// Output:
	// rank 0: sent
	// rank 1: idle
	// rank 2: [any length]
}

// Rank 0 takes the others' results in the order in which they come.
func ExampleRecvValue() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		const tag = 0
		if g.Rank() != 0 {
			return "sent", c10d.SendValue(ctx, g, strings.Repeat("ab", g.Rank()), 0, tag)
		}
		results := map[int]string{}
		for range g.Size() - 1 {
			result, source, err := c10d.RecvValue[string](ctx, g, c10d.AnySource, tag)
			if err != nil {
				return nil, err
			}
			results[source] = result
		}
		return results, nil
	})
	// Output:
	// rank 0: map[1:ab 2:abab]
	// rank 1: sent
	// rank 2: sent
}
