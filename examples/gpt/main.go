// Gpt trains a small character-level transformer with any mix of data parallelism, sharding, a pipeline and
// tensor parallelism. The loss does not depend on the layout, and a run can resume with another.
//
//	go run ./examples/gpt
//	go run ./examples/gpt -text book.txt -shards 2 -stages 2 -checkpoint run
//	go run ./examples/gpt -stages 2 -replicas 2 -shards 2 -tensor 2 -batch 32
//	go run ./examples/gpt -replicas 2 -shards 1 -every 50 -int8
//	go run ./examples/gpt -bf16 -nosync -embedding-lr 0.01
package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/fsdp"
	"github.com/goc10d/goc10d/c10d/launch"
	"github.com/goc10d/goc10d/c10d/localsgd"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/c10d/pipeline"
	"github.com/goc10d/goc10d/tensor"
)

func main() {
	j := parseJob()
	launch.Main(j.stages*j.replicas*j.shards*j.tensor, func(ctx context.Context, g *c10d.Group) error {
		r, err := newRun(ctx, g, j)
		if err != nil {
			return err
		}
		if finished, err := r.train(ctx); !finished || err != nil {
			return err
		}
		return r.sample(ctx)
	}, launch.WithGracefulStop())
}

// A run is one rank's part of the job. Its groups close with the world.
type run struct {
	job
	stage
	world, stageGroup *c10d.Group
	dataRank          int                // among the replicas and shards, each of which has its own sequences
	averager          *localsgd.Averager // nil if the replicas average at every step
}

func newRun(ctx context.Context, g *c10d.Group, j job) (*run, error) {
	m, err := mesh.New(ctx, g, mesh.Dim{Name: "stages", Size: j.stages}, mesh.Dim{Name: "replicas", Size: j.replicas},
		mesh.Dim{Name: "shards", Size: j.shards}, mesh.Dim{Name: "tensor", Size: j.tensor})
	if err != nil {
		return nil, err
	}
	stages, stagesErr := m.Group(ctx, "stages")
	replicas, replicasErr := m.Group(ctx, "replicas")
	shards, shardsErr := m.Group(ctx, "shards")
	parts, partsErr := m.Group(ctx, "tensor")
	if err := cmp.Or(stagesErr, replicasErr, shardsErr, partsErr); err != nil {
		return nil, err
	}
	layers, units := describe(j, parts)
	first, end := len(units)*stages.Rank()/j.stages, len(units)*(stages.Rank()+1)/j.stages
	r := &run{job: j, world: g, stageGroup: stages, dataRank: replicas.Rank()*j.shards + shards.Rank()}
	r.stage = stage{layers: layers[first:end], units: units[first:end], taped: map[int]tape{}}
	cfg := fsdp.Config{Stages: stages, Tied: []string{tiedName}, MaxNorm: 1, RuleFor: j.ruleFor}
	if j.bf16 {
		cfg.Compute = tensor.BFloat16
	}
	if j.every == 1 && j.compress {
		r.int8Replicas = replicas
	} else if j.every == 1 {
		cfg.Replicas = replicas
	}
	if r.model, err = fsdp.New(ctx, shards, r.units, j.ruleFor(""), cfg); err == nil && j.every > 1 {
		r.averager, err = r.newAverager(ctx, replicas)
	}
	return r, err
}

// ruleFor gives the embeddings a rate of their own, and spares that of the positions its decay.
func (j job) ruleFor(name string) optim.Rule {
	rule := optim.AdamW{LR: j.lr, Beta1: 0.9, Beta2: 0.99, WeightDecay: 0.1}
	if name == tiedName || name == "positions" {
		rule.LR = cmp.Or(j.embeddingLR, j.lr)
	}
	if name == "positions" {
		rule.WeightDecay = 0
	}
	return rule
}

func (r *run) printf(format string, args ...any) {
	if r.world.Rank() == 0 {
		fmt.Printf(format, args...)
	}
}

// train reports whether it reached the last step, which a signal prevents.
func (r *run) train(ctx context.Context) (finished bool, _ error) {
	const warmUpSteps, saveEvery = 20, 100
	step, err := r.resume(ctx)
	if err != nil {
		return false, err
	}
	count, dataRanks := r.microbatches(), r.replicas*r.shards
	sequences := r.batch / dataRanks / count
	p, err := pipeline.New(ctx, r.stageGroup, r.declare(r.job, sequences), pipeline.Config{Schedule: pipeline.OneFOneB, Microbatches: count})
	if err != nil {
		return false, err
	}
	defer p.Close()
	loss, printed := []float64{0}, step // the sum since that step
	r.output = func(b microbatch, probabilities matrix) {
		// The model averages over the ranks, but only adds over the microbatches.
		loss[0] += crossEntropy(probabilities, b.targets, 1/float32(count)) / float64(dataRanks*r.tensor)
	}

	for start, stop := time.Now(), false; step < r.steps && !stop; {
		// All ranks draw the whole batch, and keep their part.
		all := r.text.draw(rand.New(rand.NewPCG(^r.seed, uint64(step))), dataRanks*count, sequences, r.length)
		r.data = all[r.dataRank*count:]
		step++
		if err := r.model.SetLR(r.lr * min(1, float64(step)/warmUpSteps)); err != nil {
			return false, err
		}
		if err := r.step(ctx, p); err != nil {
			return false, err
		}
		if step%r.every == 0 { // Within a round, no replica waits for another.
			stop, err = launch.StopRequested(ctx, r.world)
		}
		if err == nil && (stop || step == r.steps || step%saveEvery == 0) {
			err = r.save(ctx, step)
		}
		if err == nil && (stop || step == r.steps || step%max(1, min(r.steps/20, saveEvery)) == 0) {
			err = r.world.Reduce(ctx, tensor.Of(loss), c10d.Sum, 0)
			r.printf("step %d/%d  loss %.5f  gradient norm %.4f  %.2fs\n", step, r.steps, loss[0]/float64(step-printed), r.model.Stats().GradNorm, time.Since(start).Seconds())
			loss[0], printed = 0, step
		}
		if err != nil {
			return false, err
		}
	}
	return step >= r.steps, nil
}

func (r *run) step(ctx context.Context, p *pipeline.Pipeline) (err error) {
	if r.noSync {
		err = r.model.NoSync(func() error { return p.Step(ctx) })
	} else {
		err = p.Step(ctx)
	}
	if err == nil {
		err = r.model.Step(ctx)
	}
	if err == nil && r.averager != nil {
		err = r.averager.Step(ctx)
	}
	return err
}

// sample prints what the model makes of the start of the text.
func (r *run) sample(ctx context.Context) error {
	p, err := pipeline.New(ctx, r.stageGroup, r.declare(r.job, 1), pipeline.Config{Microbatches: 1})
	if err != nil {
		return err
	}
	defer p.Close()
	rng, next := rand.New(rand.NewPCG(r.seed, r.seed)), []int{0}
	r.output = func(_ microbatch, probabilities matrix) { next[0] = choose(rng, row(probabilities, r.length-1)) }
	tokens := append([]int{}, r.text.tokens[:r.length]...)
	for range r.sampleLength {
		r.data = []microbatch{{tokens: tokens[len(tokens)-r.length:], length: r.length}}
		if err := p.Forward(ctx); err != nil {
			return err
		}
		if err := r.stageGroup.Broadcast(ctx, tensor.Of(next), r.stages-1); err != nil {
			return err
		}
		tokens = append(tokens, next[0])
	}
	r.printf("a sample:\n%s\n", r.text.decode(tokens[r.length:]))
	return nil
}

func choose(rng *rand.Rand, probabilities []float32) (token int) {
	for left := rng.Float32(); token < len(probabilities)-1; token++ {
		if left -= probabilities[token]; left < 0 {
			break
		}
	}
	return token
}
