package gorgoniaddp_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"gorgonia.org/gorgonia"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gorgoniaddp"
	"github.com/goc10d/goc10d/c10d/launch"
)

// Each of two ranks pulls one weight towards a target of its own. Together they find the mean.
func Example() {
	// These ranks are goroutines, so their graphs are built beforehand, one at a time.
	var weights gorgonia.Nodes
	var machines []gorgonia.VM
	for _, target := range []float64{2, 4} {
		graph := gorgonia.NewGraph()
		w := gorgonia.NewScalar(graph, gorgonia.Float64, gorgonia.WithName("w"), gorgonia.WithValue(0.0))
		miss := gorgonia.Must(gorgonia.Sub(w, gorgonia.NewConstant(target)))
		if _, err := gorgonia.Grad(gorgonia.Must(gorgonia.Square(miss)), w); err != nil {
			log.Fatal(err)
		}
		weights = append(weights, w)
		machines = append(machines, gorgonia.NewTapeMachine(graph, gorgonia.BindDualValues(w)))
	}

	err := launch.Threads(context.Background(), 2, func(ctx context.Context, g *c10d.Group) error {
		vm, params := machines[g.Rank()], gorgonia.Nodes{weights[g.Rank()]}
		sgd := gorgonia.NewVanillaSolver(gorgonia.WithLearnRate(0.25))
		solver, err := gorgoniaddp.Wrap(ctx, g, params, sgd, ddp.Config{})
		if err != nil {
			return err
		}
		for step := 0; step < 20 && err == nil; step++ {
			vm.Reset()
			if err = vm.RunAll(); err == nil {
				err = solver.StepContext(ctx, gorgonia.NodesToValueGrads(params))
			}
		}
		return errors.Join(err, solver.Close())
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%.2f and %.2f\n", weights[0].Value().Data(), weights[1].Value().Data())
	// Output: 3.00 and 3.00
}
