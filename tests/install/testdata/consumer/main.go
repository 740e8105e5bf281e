// Consumer stands for a user's program. The tests copy it into a module of its own.
package main

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	launch.Main(3, func(ctx context.Context, g *c10d.Group) error {
		values := []float32{1, float32(10 * g.Rank())}
		if err := g.AllReduce(ctx, tensor.Of(values), c10d.Sum); err != nil {
			return err
		}
		fmt.Printf("rank %d has %v\n", g.Rank(), values)
		return nil
	})
}
