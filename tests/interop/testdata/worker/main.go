// Worker is one rank under torchrun. It sums the ranks and prints the result.
//
// With -crash, rank 1 fails twice: first after the sum, then without joining,
// which leaves the others' seats taken in the store that torchrun keeps.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	crash := flag.Bool("crash", false, "fail the first two attempts")
	flag.Parse()
	attempt := os.Getenv("TORCHELASTIC_RESTART_COUNT")
	doomed := *crash && os.Getenv("RANK") == "1"
	if doomed && attempt == "1" {
		time.Sleep(time.Second)
		log.Fatal("crashing before Init")
	}

	ctx := context.Background()
	g, err := c10d.Init(ctx, c10d.Config{})
	if err != nil {
		log.Fatal(err)
	}
	sum := []int64{int64(g.Rank() + 1)}
	if err := g.AllReduce(ctx, tensor.Of(sum), c10d.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("attempt %s: rank %d of %d has %d\n", attempt, g.Rank(), g.Size(), sum[0])
	if err := g.Barrier(ctx); err != nil {
		log.Fatal(err)
	}
	if doomed && attempt == "0" {
		log.Fatal("crashing after the sum")
	}
	if err := g.Close(); err != nil {
		log.Fatal(err)
	}
}
