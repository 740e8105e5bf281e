// Gomlx trains a small GoMLX transformer with a process for each GPU, or on two processes where there is none.
// With -dir it saves checkpoints there, and resumes from the last. It is a module of its own, which needs Go 1.27:
//
//	go -C examples/gomlx run . -dir checkpoints
//
// To start a program from it, copy main.go and model.go, and run go mod init and then "go get ." beside them.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"time"

	_ "github.com/gomlx/compute/gobackend"
	_ "github.com/gomlx/go-xla/compute/xla/autoinstall" // XLA, which downloads its plug-in when first used
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/checkpoint"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/metric"
	"github.com/gomlx/gomlx/ml/train/optimizer"
	"github.com/gomlx/gomlx/ui/commandline"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/examples/dataset"
	"github.com/goc10d/goc10d/tensor"
)

const (
	batchRows       = 64 // for all ranks together
	seed            = 1
	saveEvery       = 50
	keptCheckpoints = 2
)

var (
	ranks = flag.Int("n", 0, "the number of processes; by default that of the GPUs, or else 2")
	steps = flag.Int("steps", 300, "the step at which to stop")
	dir   = flag.String("dir", "", "the folder for checkpoints")
)

func main() {
	flag.Parse()
	gpus, _ := tensor.Devices("cuda") // its error says why there are none
	launch.Main(cmp.Or(*ranks, len(gpus), 2), run)
}

func run(ctx context.Context, g *c10d.Group) error {
	data, err := dataset.Digits()
	if err != nil {
		return err
	}
	backend, err := gomlxddp.NewBackend(g)
	if err != nil {
		return err
	}
	store := model.NewStore()
	store.SetParam(model.ParamInitialSeed, int64(seed))
	if *dir != "" {
		if _, err := checkpoint.Build(store).Dir(*dir).Done(); err != nil {
			return err
		}
	}

	d := gomlxddp.Wrap(optimizer.Adam().LearningRate(0.003).Done(), gomlxddp.Config{ClipNorm: 1})
	trainer := train.NewTrainer(backend, store, transformer, loss.SparseCategoricalCrossEntropyLogits, d,
		nil, []metric.Interface{metric.NewSparseCategoricalAccuracy("Accuracy", "acc")})
	loop, err := d.NewLoop(ctx, g, trainer)
	if err != nil {
		return err
	}
	if g.Rank() == 0 {
		fmt.Printf("%d ranks start at step %d\nbackend: %s\n", g.Size(), loop.LoopStep, backend.Description())
		commandline.AttachProgressBar(loop)
	}
	if *dir != "" {
		save := func(*train.Loop, []*tensors.Tensor) error { return d.Save(*dir, keptCheckpoints) }
		train.EveryNSteps(loop, saveEvery, "save", 0, save)
		loop.OnEnd("save", 0, save)
	}
	start, tokens := time.Now(), []float64{0}
	loop.OnFirstStep("start", 0, func(*train.Loop, []*tensors.Tensor) error { // that step compiles the model
		start, tokens[0] = time.Now(), 0
		return nil
	})
	digits := d.Sample(data.Train.Len(), batchRows, seed, func(rows []int) (train.Batch, error) {
		tokens[0] += float64(len(rows) * side)
		return images{&data.Train}.read(rows)
	})
	if _, err := loop.RunSteps(digits, *steps-loop.LoopStep); err != nil {
		return err
	}
	if err := g.AllReduce(ctx, tensor.Of(tokens), c10d.Sum); err != nil {
		return err
	}
	rate := tokens[0] / time.Since(start).Seconds()

	metrics, err := d.Eval(images{&data.Test})
	if err != nil || g.Rank() > 0 {
		return err
	}
	_, err = fmt.Printf("%.0f tokens a second\ntest loss %.6f, accuracy %.3f\n", rate, metrics[0].Value(), metrics[1].Value())
	return err
}
