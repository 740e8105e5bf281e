// Watched all-reduces until it is stopped, and each rank prints its process ID after the first time.
// With the argument "elastic" it survives the loss of ranks. With "absent" it hangs: the last rank stays
// in its own code, the one before it waits for it in a subgroup, and the others wait in the world.
package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	switch {
	case slices.Contains(os.Args, "elastic"):
		launch.Elastic(3, elastic.Config{Silence: time.Minute}, &elastic.State{},
			func(ctx context.Context, gen *elastic.Generation) error { return loop(ctx, gen.Group) })
	case slices.Contains(os.Args, "absent"):
		launch.Main(3, hang)
	default:
		launch.Main(2, loop)
	}
}

func announce(g *c10d.Group) { fmt.Println("rank", g.Rank(), "pid", os.Getpid()) }

func loop(ctx context.Context, g *c10d.Group) error {
	x := tensor.Of(make([]float32, 256))
	for i := 0; ; i++ {
		if err := g.AllReduce(ctx, x, c10d.Sum); err != nil {
			return err
		}
		if i == 0 {
			announce(g)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func hang(ctx context.Context, g *c10d.Group) error {
	last := g.Size() - 1
	if g.Rank() < last-1 {
		announce(g)
		_, err := g.Recv(ctx, tensor.Of([]int32{0}), last-1, 7)
		return err
	}
	pair, err := g.Subgroup(ctx, "pair", []int{last - 1, last})
	if err != nil {
		return err
	}
	if announce(g); g.Rank() == last {
		<-ctx.Done()
	}
	return pair.Barrier(ctx)
}
