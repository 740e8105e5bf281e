package launch_test

import (
	"context"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func ExampleThreads() {
	err := launch.Threads(context.Background(), 4, func(ctx context.Context, g *c10d.Group) error {
		sum := []int{g.Rank()}
		if err := g.AllReduce(ctx, tensor.Of(sum), c10d.Sum); err != nil {
			return err
		}
		if g.Rank() == 0 {
			fmt.Println(sum, "on", g.Backend())
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// [6] on threaded
	// <nil>
}
