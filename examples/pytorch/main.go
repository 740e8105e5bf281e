// Pytorch is a Go rank that sums a slice together with the PyTorch rank in rank.py.
// README.md says how to start the two.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	var cfg c10d.Config // the rank and the size come from RANK and WORLD_SIZE
	flag.StringVar(&cfg.PyTorch, "pytorch", "1.13", "the Python rank's torch.__version__")
	flag.StringVar(&cfg.InitMethod, "init-method", "env://", "where the ranks find each other")
	flag.Parse()
	if err := run(context.Background(), cfg); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, cfg c10d.Config) (err error) {
	g, err := c10d.Init(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()

	values := []float32{1, 2, 3}
	if err := g.AllReduce(ctx, tensor.Of(values), c10d.Sum); err != nil {
		return err
	}
	fmt.Printf("Go is rank %d and has %v\n", g.Rank(), values)
	return nil
}
