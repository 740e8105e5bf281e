// Worker does the [transformer.Job] that its argument describes. It is also built on the last release's
// adapter, so it uses no more of that package than the release has, and NewBackend.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"syscall"

	_ "github.com/gomlx/compute/gobackend"
	_ "github.com/gomlx/go-xla/compute/xla"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/train"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/elastic"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/internal/testing/turns"
	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tests/gomlx/transformer"
)

const seed = 1

type worker struct {
	transformer.Job
	language language
	ddp      *gomlxddp.DDP
	trainer  *train.Trainer
	result   transformer.Result
}

func main() {
	w := &worker{ddp: gomlxddp.Wrap(adam(), gomlxddp.Config{})}
	if len(os.Args) != 2 || json.Unmarshal([]byte(os.Args[1]), &w.Job) != nil {
		log.Fatal("the one argument is a transformer.Job, as JSON")
	}
	w.language = language{w.Model}
	// NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
	if gpus, _ := tensor.Devices("cuda"); len(gpus) < w.Ranks {
		if err := os.Setenv("NCCL_HOSTID", fmt.Sprint("process", os.Getpid())); err != nil {
			log.Fatal(err)
		}
	}
	switch w.Task {
	case transformer.Alone:
		launch.Main(1, w.trainAlone)
	case transformer.Together:
		launch.Main(w.Ranks, func(ctx context.Context, g *c10d.Group) error { return w.trainTogether(ctx, g, w.language.read) })
	case transformer.Killed:
		launch.Elastic(w.Ranks, elastic.Config{Min: w.Ranks}, w.ddp.State(), w.trainAndDieOnce, launch.WithMaxRestarts(1))
	case transformer.Time:
		launch.Main(w.Ranks, w.time)
	}
	log.Fatalf("there is no task %q", w.Task)
}

// batchesOf returns the batches that DDP.Sample divides among so many ranks.
func (w *worker) batchesOf(ranks int) (train.Dataset, error) {
	rows, err := ddp.Sampler{Rows: w.Steps * ranks * w.RankRows, Size: 1, Shuffle: true, Seed: seed}.Batches(0, ranks*w.RankRows)
	return batches{w.language, rows}, err
}

func (w *worker) sample(read func([]int) (train.Batch, error)) train.Dataset {
	return w.ddp.Sample(w.Steps*w.Ranks*w.RankRows, w.Ranks*w.RankRows, seed, read)
}

func (w *worker) newLoop(ctx context.Context, g *c10d.Group) (*train.Loop, error) {
	if w.trainer == nil {
		backend, err := gomlxddp.NewBackend(g)
		if err != nil {
			return nil, err
		}
		w.trainer = w.language.newTrainer(backend, w.ddp)
	}
	return w.ddp.NewLoop(ctx, g, w.trainer)
}

func (w *worker) trainAlone(_ context.Context, g *c10d.Group) error {
	backend, err := gomlxddp.NewBackend(g)
	if err != nil {
		return err
	}
	data, err := w.batchesOf(w.Ranks)
	if err != nil {
		return err
	}
	w.trainer = w.language.newTrainer(backend, adam())
	loop := train.NewLoop(w.trainer)
	loop.OnFirstStep("first", 0, func(*train.Loop, []*tensors.Tensor) error {
		first, err := summarize(w.trainer, transformer.Result{})
		w.result.First = first.Last
		return err
	})
	if _, err := loop.RunSteps(data, w.Steps); err != nil {
		return err
	}
	return w.writeResult(g)
}

func (w *worker) trainTogether(ctx context.Context, g *c10d.Group, read func([]int) (train.Batch, error)) error {
	loop, err := w.newLoop(ctx, g)
	if err != nil {
		return err
	}
	if _, err := loop.RunSteps(w.sample(read), w.Steps-loop.LoopStep); err != nil {
		return err
	}
	return w.writeResult(g)
}

// trainAndDieOnce kills the first rank 0 that gets halfway, while its peers are in that step.
func (w *worker) trainAndDieOnce(ctx context.Context, g *elastic.Generation) error {
	w.result.LocalRanks = append(w.result.LocalRanks, g.LocalRank())
	reads := 0
	return w.trainTogether(ctx, g.Group, func(rows []int) (train.Batch, error) {
		if reads++; g.Rank() == 0 && reads > w.Steps/2 && os.Mkdir("killed", 0o700) == nil {
			return train.Batch{}, syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
		return w.language.read(rows)
	})
}

// time has every rank run GoMLX alone too, so that ranks that share a GPU do so in both cases.
func (w *worker) time(ctx context.Context, g *c10d.Group) error {
	together, err := w.newLoop(ctx, g)
	if err != nil {
		return err
	}
	own, err := w.batchesOf(1)
	if err != nil {
		return err
	}
	steps := func(loop *train.Loop, data train.Dataset) func() error {
		return func() error { _, err := loop.RunSteps(data, w.Steps); return err }
	}
	alone := train.NewLoop(w.language.newTrainer(w.trainer.Backend(), adam()))
	return turns.Time(ctx, g,
		turns.Case{Name: "alone", Calls: 1, Run: steps(alone, own)},
		turns.Case{Name: "together", Calls: 1, Run: steps(together, w.sample(w.language.read))})
}
