//go:build xla

package traffic

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"os"
	"reflect"
	"testing"

	"github.com/gomlx/compute"
	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/ml/layers"
	"github.com/gomlx/gomlx/ml/layers/norm"
	"github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/gomlx/gomlx/ml/train/loss"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp/gomlxddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/testing/gpudoubles"
	"github.com/goc10d/goc10d/tensor"
	"github.com/goc10d/goc10d/tests/gomlx/fixture"
)

// jobVariable holds a job as JSON, and makes a copy of this program one of its ranks, which prints a report.
const jobVariable = "TRAFFIC_TEST_JOB"

type job struct {
	Ranks     int
	Backend   string // the group's
	BatchNorm bool
	Sharded   bool

	Rank  int
	Store string // the path of a file store
}

// A count is what one rank has done for a while.
type count struct {
	ToHost, ToDevice int64 // bytes, by XLA and by goc10d together
	NCCL             map[string]int64
}

// A report is what one rank has seen.
type report struct {
	Start   count // NewLoop and the first step, which creates the weights and broadcasts them
	Restart count // another NewLoop, which broadcasts the weights and the optimiser's state, and a step
	Step    count // the last step

	Contexts int64 // CUDA's, each of which takes memory on its GPU
	GPUs     []int // those that hold any of the weights
	State    fixture.State
}

func TestMain(m *testing.M) {
	if !gpudoubles.InUse() {
		log.Fatal("run these tests through scripts/xla-shim.sh")
	}
	text, isJob := os.LookupEnv(jobVariable)
	if !isJob {
		os.Exit(m.Run())
	}
	os.Exit(gpudoubles.Run(func() int { // Each rank makes a panel of its own.
		if err := runRank(context.Background(), text); err != nil {
			log.Fatal(err)
		}
		return 0
	}))
}

func runRank(ctx context.Context, text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	g, err := c10d.Init(ctx, c10d.Config{Backend: j.Backend, Rank: j.Rank, Size: j.Ranks, InitMethod: "file://" + j.Store})
	if err != nil {
		return err
	}
	return errors.Join(j.train(ctx, g), g.Close())
}

const width = 256

// batches has a batch for each step of a job.
var batches = fixture.Batches{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}, {12, 13, 14, 15}}

// newTrainer makes a model with weights of two dtypes. All its variables but the last bias have width elements or more.
func (j job) newTrainer(backend compute.Backend, seed int64, opt optimizer.Interface) *train.Trainer {
	perceptron := func(scope *model.Scope, x *graph.Node) *graph.Node {
		for i, dtype := range []dtypes.DType{dtypes.Float32, dtypes.Float32, dtypes.Float64} {
			x = graph.Tanh(layers.NewDense(scope.In("%d", i), graph.ConvertDType(x, dtype), width).WithBias(true).Done())
			if i == 0 && j.BatchNorm {
				x = norm.BatchNorm(scope, x, -1).Done()
			}
		}
		return layers.NewDense(scope.In("out"), graph.ConvertDType(x, dtypes.Float32), 1).WithBias(true).Done()
	}
	return train.NewTrainer(backend, fixture.NewStore(seed), perceptron, loss.MeanSquaredError, opt, nil, nil)
}

// adam takes steps so small that rounding does not grow in a model this wide.
func adam() optimizer.Interface { return optimizer.Adam().LearningRate(0.005).Epsilon(0.1).Done() }

func (j job) train(ctx context.Context, g *c10d.Group) error {
	backend, err := gomlxddp.NewBackend(g)
	if err != nil {
		return err
	}
	d := gomlxddp.Wrap(adam(), gomlxddp.Config{})
	if j.Sharded { // The limit is never reached, but the norm is computed.
		d = gomlxddp.WrapSharded(optim.Adam{LR: 0.005, Eps: 0.1}, gomlxddp.Config{ClipNorm: 1e6})
	}
	trainer := j.newTrainer(backend, int64(1+g.Rank()), d)

	var r report
	var loop *train.Loop
	for step, counted := range []*count{&r.Start, &r.Restart, new(count), &r.Step} {
		*counted = countOf(func() {
			if step < 2 {
				if loop, err = d.NewLoop(ctx, g, trainer); err != nil {
					return
				}
			}
			_, err = loop.RunSteps(d.Shard(batches[step:step+1]), 1)
		})
		if err != nil {
			return err
		}
	}
	r.Contexts = gpudoubles.Shared.Contexts.Load()
	if r.GPUs, err = gpusOf(backend, trainer.Store()); err != nil {
		return err
	}
	r.State = fixture.StateOf(trainer.Store())
	return json.NewEncoder(os.Stdout).Encode(r)
}

func countOf(fn func()) count {
	panel := gpudoubles.Shared
	toHost, toDevice := panel.BytesToHost.Load(), panel.BytesToDevice.Load()
	calls := gpudoubles.CallsOf(fn)
	return count{panel.BytesToHost.Load() - toHost, panel.BytesToDevice.Load() - toDevice, calls}
}

// gpusOf relies on Copy, which refuses a tensor whose memory is not on its device.
func gpusOf(backend compute.Backend, store *model.Store) (found []int, _ error) {
	gpus, _ := tensor.Devices("cuda") // There are none beside the CPU plug-in.
	for _, gpu := range gpus {
		for v := range store.IterVariables() {
			if !v.Trainable {
				continue
			}
			buffer, err := v.MustValue().Buffer(backend, 0)
			if err != nil {
				return nil, err
			}
			data, err := buffer.Data()
			if err != nil {
				return nil, err
			}
			view, err := tensor.Wrap(reflect.ValueOf(data).UnsafePointer(), gpu.Device, tensor.Uint8, []int{1}, nil)
			if err == nil && tensor.Copy(tensor.Of(make([]byte, 1)), view) == nil {
				found = append(found, gpu.Device.Index())
				break
			}
		}
	}
	return found, nil
}
