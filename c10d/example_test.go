package c10d_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

// onThreeRanks runs fn on three ranks, and prints what each returns.
func onThreeRanks(fn func(context.Context, *c10d.Group) (any, error)) {
	var results [3]any
	err := launch.Threads(context.Background(), len(results), func(ctx context.Context, g *c10d.Group) (err error) {
		results[g.Rank()], err = fn(ctx, g)
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	for rank, result := range results {
		fmt.Printf("rank %d: %v\n", rank, result)
	}
}

// Four ranks, here goroutines, add up their numbers. The other examples leave the launch to a helper.
func Example() {
	err := launch.Threads(context.Background(), 4, func(ctx context.Context, g *c10d.Group) error {
		total := []float64{float64(g.Rank())}
		err := g.AllReduce(ctx, tensor.Of(total), c10d.Sum)
		if g.Rank() == 0 {
			fmt.Println("total:", total[0])
		}
		return err
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: total: 6
}

func ExampleGroup_Barrier() {
	var prepared atomic.Bool
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		if g.Rank() == 0 {
			prepared.Store(true)
		}
		err := g.Barrier(ctx)
		return prepared.Load(), err
	})
	// Output:
	// rank 0: true
	// rank 1: true
	// rank 2: true
}

func ExampleGroup_Broadcast() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		x := []int{10 * g.Rank()}
		err := g.Broadcast(ctx, tensor.Of(x), 2)
		return x, err
	})
	// Output:
	// rank 0: [20]
	// rank 1: [20]
	// rank 2: [20]
}

func ExampleGroup_AllReduce() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		x := []float32{1, float32(g.Rank())}
		err := g.AllReduce(ctx, tensor.Of(x), c10d.Sum)
		return x, err
	})
	// Output:
	// rank 0: [3 3]
	// rank 1: [3 3]
	// rank 2: [3 3]
}

func ExampleGroup_AllReduceAsync() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		loss, correct := []float64{float64(g.Rank())}, []int{10}
		first := g.AllReduceAsync(ctx, tensor.Of(loss), c10d.Avg)
		second := g.AllReduceAsync(ctx, tensor.Of(correct), c10d.Sum)
		// Other work can go here, as long as it leaves the two slices alone.
		err := errors.Join(first.Wait(), second.Wait())
		return fmt.Sprint(loss, correct), err
	})
	// Output:
	// rank 0: [1] [30]
	// rank 1: [1] [30]
	// rank 2: [1] [30]
}

func ExamplePreMulSum() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		weights := []float64{0.5, 0.25, 0.25}
		x := []float64{4 * float64(g.Rank())}
		err := g.AllReduce(ctx, tensor.Of(x), c10d.PreMulSum(weights[g.Rank()]))
		return x, err
	})
	// Output:
	// rank 0: [3]
	// rank 1: [3]
	// rank 2: [3]
}

func ExampleGroup_Reduce() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		x := []int{g.Rank()}
		err := g.Reduce(ctx, tensor.Of(x), c10d.Max, 0)
		return x, err
	})
	// Output:
	// rank 0: [2]
	// rank 1: [1]
	// rank 2: [2]
}

func ExampleGroup_AllGather() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		all := make([]int, 2*g.Size())
		err := g.AllGather(ctx, tensor.Of(all), tensor.Of([]int{g.Rank(), 9}))
		return all, err
	})
	// Output:
	// rank 0: [0 9 1 9 2 9]
	// rank 1: [0 9 1 9 2 9]
	// rank 2: [0 9 1 9 2 9]
}

func ExampleGroup_AllGather_inPlace() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		all := make([]int, g.Size())
		own := all[g.Rank():][:1]
		own[0] = 10 + g.Rank()
		err := g.AllGather(ctx, tensor.Of(all), tensor.Of(own))
		return all, err
	})
	// Output:
	// rank 0: [10 11 12]
	// rank 1: [10 11 12]
	// rank 2: [10 11 12]
}

func ExampleGroup_Gather() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		var all []int
		if g.Rank() == 0 {
			all = make([]int, g.Size())
		}
		err := g.Gather(ctx, tensor.Of(all), tensor.Of([]int{10 + g.Rank()}), 0)
		return all, err
	})
	// Output:
	// rank 0: [10 11 12]
	// rank 1: []
	// rank 2: []
}

func ExampleGroup_Scatter() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		var all []int
		if g.Rank() == 0 {
			all = []int{1, 2, 3, 4, 5, 6}
		}
		own := make([]int, 2)
		err := g.Scatter(ctx, tensor.Of(own), tensor.Of(all), 0)
		return own, err
	})
	// Output:
	// rank 0: [1 2]
	// rank 1: [3 4]
	// rank 2: [5 6]
}

func ExampleGroup_ReduceScatter() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		own := make([]int, 1)
		err := g.ReduceScatter(ctx, tensor.Of(own), tensor.Of([]int{1, 10, 100}), c10d.Sum)
		return own, err
	})
	// Output:
	// rank 0: [3]
	// rank 1: [30]
	// rank 2: [300]
}

func ExampleGroup_AllToAll() {
	onThreeRanks(func(ctx context.Context, g *c10d.Group) (any, error) {
		first := 10 * (g.Rank() + 1)
		dst, src := make([]int, 3), []int{first, first + 1, first + 2}
		err := g.AllToAll(ctx, tensor.Of(dst), tensor.Of(src))
		return dst, err
	})
	// Output:
	// rank 0: [10 20 30]
	// rank 1: [11 21 31]
	// rank 2: [12 22 32]
}
