// Bench times the adapter on two ranks beside GoMLX alone, for the comparisons in tests/bench.
package main

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/internal/testing/turns"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

const (
	ranks, rankRows = 2, 61
	hiddenUnits     = 509
	// batches is the length of each run of steps, and of each evaluation.
	batches = 10
)

func main() { launch.Main(ranks, timeAll) }

func perceptron(scope *model.Scope, x *graph.Node) *graph.Node {
	for layer := range 2 {
		x = graph.Tanh(layers.NewDense(scope.In("%d", layer), x, hiddenUnits).WithBias(true).Done())
	}
	return layers.NewDense(scope.In("out"), x, 1).WithBias(true).Done()
}

func batchesOf(rows int) fixture.Batches {
	return slices.Repeat(fixture.Batches{make([]int, rows)}, batches)
}

func timeAll(ctx context.Context, g *c10d.Group) error {
	dir, err := os.MkdirTemp("", "gomlx")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // the times are printed by then

	alone, err := fixture.NewTrainer(fixture.NewStore(1), perceptron, fixture.Adam(), 0)
	if err != nil {
		return err
	}
	handler, err := checkpoint.Build(alone.Store()).Dir(filepath.Join(dir, "alone")).Keep(1).Done()
	if err != nil {
		return err
	}
	newLoop := func(d *gomlxddp.DDP) (*train.Loop, error) {
		trainer, err := fixture.NewTrainer(fixture.NewStore(1), perceptron, d, 0)
		if err != nil {
			return nil, err
		}
		return d.NewLoop(ctx, g, trainer)
	}
	d := gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{})
	loop, err := newLoop(d)
	if err != nil {
		return err
	}
	sharded := gomlxddp.WrapSharded(fixture.AdamRule, gomlxddp.Config{})
	shardedLoop, err := newLoop(sharded)
	if err != nil {
		return err
	}

	steps := func(loop *train.Loop, ds train.Dataset) func() error {
		return func() error { _, err := loop.RunSteps(ds, batches); return err }
	}
	own := batchesOf(rankRows)
	return turns.Time(ctx, g,
		turns.Case{Name: "steps_alone", Calls: 1, Run: steps(train.NewLoop(alone), own)},
		turns.Case{Name: "steps_shard", Calls: 1, Run: steps(loop, d.Shard(batchesOf(ranks*rankRows)))},
		turns.Case{Name: "steps_sample", Calls: 1, Run: steps(loop, d.Sample(batches*ranks*rankRows, ranks*rankRows, 1, fixture.Read))},
		turns.Case{Name: "steps_sharded", Calls: 1, Run: steps(shardedLoop, sharded.Sample(batches*ranks*rankRows, ranks*rankRows, 1, fixture.Read))},
		turns.Case{Name: "eval_alone", Calls: 1, Run: func() error { _, err := alone.Eval(own); return err }},
		turns.Case{Name: "eval", Calls: 1, Run: func() error { _, err := d.Eval(own); return err }},
		turns.Case{Name: "save_alone", Calls: 1, Run: func() error {
			if g.Rank() > 0 {
				return nil
			}
			return handler.Save()
		}},
		turns.Case{Name: "save", Calls: 1, Run: func() error { return d.Save(filepath.Join(dir, "together"), 1) }},
		turns.Case{Name: "save_sharded", Calls: 1, Run: func() error { return sharded.Save(filepath.Join(dir, "sharded"), 1) }},
	)
}
