package ddp_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

// Two ranks fit a line. Each knows one point, which alone would not be enough.
func Example() {
	points := []struct{ x, y float32 }{{-1, -1}, {1, 5}}

	err := launch.Threads(context.Background(), 2, func(ctx context.Context, g *c10d.Group) error {
		line, grad := make([]float32, 2), make([]float32, 2)
		d, err := ddp.New(ctx, g, ddp.Module{Params: []ddp.Param{
			{Name: "line", Value: tensor.Of(line), Grad: tensor.Of(grad)},
		}}, ddp.Config{})
		if err != nil {
			return err
		}
		p := points[g.Rank()]
		for range 20 {
			miss := line[0]*p.x + line[1] - p.y
			grad[0], grad[1] = miss*p.x, miss
			if err := d.Sync(ctx); err != nil {
				return errors.Join(err, d.Close())
			}
			line[0] -= 0.5 * grad[0]
			line[1] -= 0.5 * grad[1]
		}
		if g.Rank() == 0 {
			fmt.Printf("y = %.2fx + %.2f\n", line[0], line[1])
		}
		return d.Close()
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: y = 3.00x + 2.00
}
