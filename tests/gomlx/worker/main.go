// Worker trains the fixture's model on several processes, one of which may kill itself. Each rank that
// finishes writes its state to a file.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

var (
	dir      = flag.String("dir", "", "the folder for checkpoints and results")
	ranks    = flag.Int("ranks", 2, "the number of processes")
	steps    = flag.Int("steps", 24, "the step at which to stop; two make an update")
	noisy    = flag.Bool("noisy", false, "use dropout and a running mean")
	killAt   = flag.Int("kill-at", -1, "the step at whose start rank 0 gets SIGKILL")
	minRanks = flag.Int("min-ranks", 0, "make the job elastic, with no checkpoints")
	sharded  = flag.Bool("sharded", false, "shard the optimiser, with checkpoints in an elastic job too")
	replace  = flag.Bool("replace", false, "replace the killed process of an elastic job")
)

// newTrainer resumes from the last checkpoint.
func newTrainer(checkpoints string) (*gomlxddp.DDP, *train.Trainer) {
	d := gomlxddp.Wrap(fixture.Adam(), gomlxddp.Config{})
	if *sharded {
		d = gomlxddp.WrapSharded(fixture.AdamRule, gomlxddp.Config{})
	}
	store, modelFn := fixture.NewStore(1), fixture.Model
	if *noisy {
		modelFn = fixture.NoisyModel
	}
	if _, err := checkpoint.Build(store).Dir(checkpoints).Done(); err != nil {
		log.Fatal(err)
	}
	trainer, err := fixture.NewTrainer(store, modelFn, d, 2)
	if err != nil {
		log.Fatal(err)
	}
	return d, trainer
}

func main() {
	flag.Parse()
	checkpoints := filepath.Join(*dir, "checkpoints")
	d, trainer := newTrainer(checkpoints)

	fit := func(ctx context.Context, g *c10d.Group, mayDie bool, hook train.OnStepFn) error {
		loop, err := d.NewLoop(ctx, g, trainer)
		if err != nil {
			return err
		}
		if g.Rank() == 0 {
			fmt.Printf("%d ranks start at step %d\n", g.Size(), loop.LoopStep)
		}
		loop.OnStep("test", 0, hook)
		read := func(rows []int) (train.Batch, error) {
			if mayDie && g.Rank() == 0 && loop.LoopStep == *killAt {
				return train.Batch{}, syscall.Kill(os.Getpid(), syscall.SIGKILL)
			}
			return fixture.Read(rows)
		}
		if _, err := loop.RunSteps(d.Sample(fixture.Rows, fixture.BatchRows, 7, read), *steps-loop.LoopStep); err != nil {
			return err
		}
		data, err := json.Marshal(fixture.StateOf(trainer.Store()))
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(*dir, fmt.Sprintf("rank%d.json", g.Rank())), data, 0o600)
	}

	if *minRanks == 0 {
		launch.Main(*ranks, func(ctx context.Context, g *c10d.Group) error {
			return fit(ctx, g, true, func(*train.Loop, []*tensors.Tensor) error { return d.Save(checkpoints, 1) })
		})
	}
	var opts []launch.Option
	if *replace {
		opts = append(opts, launch.WithMaxRestarts(1))
	}
	cfg := elastic.Config{Min: *minRanks, Silence: time.Minute}
	state := new(elastic.State)
	if !*sharded {
		state = d.State()
	}
	launch.Elastic(*ranks, cfg, state, func(ctx context.Context, g *elastic.Generation) error {
		if *sharded {
			if err := d.Clear(trainer.Store().RootScope()); err != nil {
				return err
			}
			d, trainer = newTrainer(checkpoints)
		}
		killed := filepath.Join(*dir, "killed")
		_, err := os.Stat(killed)
		beforeKill, isWhole := err != nil, g.Size() == *ranks
		return fit(ctx, g.Group, beforeKill, func(loop *train.Loop, _ []*tensors.Tensor) error {
			if *sharded {
				if err := d.Save(checkpoints, 1); err != nil {
					return err
				}
			}
			if loop.LoopStep == *killAt-1 && isWhole {
				if err := os.WriteFile(killed, nil, 0o600); err != nil {
					return err
				}
			}
			// A job this short would otherwise end before all processes have joined.
			for !isWhole && (*replace || beforeKill) {
				if err := g.CheckMembers(ctx); err != nil {
					return err
				}
				time.Sleep(10 * time.Millisecond)
			}
			return g.CheckMembers(ctx)
		})
	}, opts...)
}
