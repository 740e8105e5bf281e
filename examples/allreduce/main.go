// Allreduce sums a slice over four processes.
package main

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	launch.Main(4, func(ctx context.Context, g *c10d.Group) error {
		values := []float32{1, float32(g.Rank())}
		if err := g.AllReduce(ctx, tensor.Of(values), c10d.Sum); err != nil {
			return err
		}
		if g.Rank() == 0 {
			fmt.Println("sum over", g.Size(), "ranks:", values)
		}
		return nil
	})
}
