// Training times data-parallel training, checkpoints and recovery, for the comparisons in the folder above.
//
// Run it without arguments for its usage.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	const usage = "usage: training sync | checkpoint | checkpoint-memory SCALE | sharding large|small | pipeline | " +
		"sharding-memory ddp|wrap|new RANKS UNITS SCALE | step FASHION_MNIST_DIR | elastic-step FASHION_MNIST_DIR | recovery"
	args := os.Args[1:]
	is := func(mode string, more int) bool { return len(args) == 1+more && args[0] == mode }
	number := func(i int) int {
		n, err := strconv.Atoi(args[i])
		if err != nil {
			log.Fatal(usage)
		}
		return n
	}
	switch {
	case is("sync", 0):
		launch.Main(2, timeSync)
	case is("checkpoint", 0):
		launch.Main(2, timeCheckpoints)
	case is("checkpoint-memory", 1):
		launch.Main(2, func(ctx context.Context, g *c10d.Group) error { return measureCheckpointMemory(ctx, g, number(1)) })
	case is("sharding", 1) && models[args[1]] != nil:
		launch.Main(2, func(ctx context.Context, g *c10d.Group) error { return timeSharding(ctx, g, models[args[1]]) })
	case is("pipeline", 0):
		launch.Main(2, timePipeline)
	case is("sharding-memory", 4):
		launch.Main(number(2), func(ctx context.Context, g *c10d.Group) error {
			return measureShardingMemory(ctx, g, args[1], number(3), number(4))
		})
	case is("step", 1):
		launch.Main(2, func(ctx context.Context, g *c10d.Group) error { return timeStep(ctx, g, args[1]) })
	case is("elastic-step", 1):
		launch.Elastic(2, elastic.Config{Min: 2}, &elastic.State{}, func(ctx context.Context, g *elastic.Generation) error {
			return timeElasticStep(ctx, g, args[1])
		})
	case is("recovery", 0):
		timeRecovery()
	}
	log.Fatal(usage)
}

// reportGrowth prints how far run raises any rank's peak memory.
func reportGrowth(ctx context.Context, g *c10d.Group, bytes int, run func() error) error {
	before, start := peakBytes(), time.Now()
	if err := run(); err != nil {
		return err
	}
	grown := []int{peakBytes() - before}
	if err := g.AllReduce(ctx, tensor.Of(grown), c10d.Max); err != nil || g.Rank() > 0 {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"bytes": bytes, "us": time.Since(start).Microseconds(), "GrownBytes": grown[0]})
}
