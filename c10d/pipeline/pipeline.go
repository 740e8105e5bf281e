// Package pipeline trains a model whose layers are divided among ranks. Each rank is a stage. A batch is cut
// into microbatches, so that the stages work on different ones at the same time.
//
//	p, err := pipeline.New(ctx, stages, pipeline.Stage{
//		DType: tensor.Float32, Shape: []int{rows, width}, Forward: forward, Backward: backward,
//	}, pipeline.Config{Schedule: pipeline.OneFOneB, Microbatches: 8})
//	// For each batch:
//	err = p.Step(ctx)
//	err = optimizer.Step(ctx)
//
// The package moves activations and their gradients, and leaves the parameters to the stage. Along another
// dimension of a mesh a stage can use DDP or package fsdp. To clip by the whole model's norm, name the
// group of stages in the Config of optim or fsdp.
package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A Stage is this rank's part of the model.
type Stage struct {
	// DType and Shape are those of the output for one microbatch, which is a float. The last stage has none.
	DType tensor.DType
	Shape []int
	// Device is where the tensors of a Pass are.
	Device tensor.Device

	// Forward computes Out from In. The first stage reads the microbatch's data itself, and the last computes its loss.
	Forward func(context.Context, Pass) error
	// Backward computes InGrad from OutGrad, and adds to the gradients of the stage's parameters. Nothing
	// divides those, so for a mean the last stage scales the loss's gradient by 1/Microbatches.
	Backward func(context.Context, Pass) error
}

// A Pass is one microbatch's way through a stage, forward or backward. The first stage has no In or
// InGrad, and the last no Out or OutGrad.
type Pass struct {
	Microbatch int
	// Slot is below [Pipeline.Slots], and no other microbatch has it until this one's backward pass
	// ends. It is an index for whatever else the stage keeps from the forward pass.
	Slot int
	// In and Out stay as they are from the end of the forward pass to that of the backward pass.
	In, Out tensor.Tensor
	// InGrad and OutGrad are for the backward pass alone. InGrad starts as zeros.
	InGrad, OutGrad tensor.Tensor
}

// Config says how the stages take turns. All pass the same.
type Config struct {
	Schedule     Schedule
	Microbatches int
}

const maxMicrobatches = 1 << 16

// A Pipeline is one stage's side of the exchange. It is for one goroutine at a time.
type Pipeline struct {
	group  *c10d.Group // its own, so that its transfers cannot meet the caller's
	stage  Stage
	cfg    Config
	order  []task
	closed bool

	ins     []tensor.Tensor // by slot, as is outs
	outs    []outgoing
	inGrads [2]outgoing // in turn, so that one travels while the next is computed
	outGrad tensor.Tensor
}

// outgoing is memory that may still be on its way to a neighbour.
type outgoing struct {
	tensor.Tensor
	sending *c10d.Work
}

type activation struct {
	DType tensor.DType
	Shape []int
}

// New is a collective that makes rank r of g stage r. If a stage or cfg is bad, or if ranks differ
// in cfg, every rank gets an error and g stays usable.
func New(ctx context.Context, g *c10d.Group, stage Stage, cfg Config) (*Pipeline, error) {
	if g == nil {
		return nil, fmt.Errorf("pipeline: %w: the group is nil", c10d.ErrInvalid)
	}
	outputs, err := c10d.AllGatherValues(ctx, g, activation{stage.DType, stage.Shape})
	if err != nil {
		return nil, fmt.Errorf("pipeline: %w", err)
	}
	p := &Pipeline{stage: stage, cfg: cfg}
	if err = cmp.Or(groupext.Of(g).Generation().CheckShardable(), p.validate(outputs)); err == nil {
		p.order = cfg.Schedule.order(g.Rank(), g.Size(), cfg.Microbatches)
		err = p.allocate(outputs, g.Rank())
	}
	lines := []string{fmt.Sprint("the schedule ", cfg.Schedule), fmt.Sprint(cfg.Microbatches, " microbatches")}
	if err = agree.Same(ctx, g, lines, err); err == nil {
		p.group, err = g.Split(ctx, 0, 0)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("pipeline: %w", err), p.Close())
	}
	groupext.Of(p.group).NeverWithdraw()
	return p, nil
}

func (p *Pipeline) validate(outputs []activation) error {
	for stage, out := range outputs[:len(outputs)-1] {
		if !out.DType.IsFloat() {
			return fmt.Errorf("stage %d needs the DType of its output, a float, and has %v", stage, out.DType)
		}
	}
	switch count := p.cfg.Microbatches; {
	case p.stage.Forward == nil:
		return errors.New("the stage has no Forward")
	case p.cfg.Schedule != GPipe && p.cfg.Schedule != OneFOneB:
		return fmt.Errorf("the schedule is %v, and must be GPipe or OneFOneB", p.cfg.Schedule)
	case count < 1 || count > maxMicrobatches:
		return fmt.Errorf("there must be 1 to %d Microbatches, not %d", maxMicrobatches, count)
	case p.cfg.Schedule == OneFOneB && count < len(outputs):
		return fmt.Errorf("the schedule 1F1B needs a microbatch for each of the %d stages, and has %d: use more, or GPipe", len(outputs), count)
	}
	return nil
}

func (p *Pipeline) allocate(outputs []activation, stage int) (err error) {
	// outputOf returns the zero Tensor beyond either end of the pipeline.
	outputOf := func(stage int) (t tensor.Tensor) {
		if stage >= 0 && stage < len(outputs)-1 && err == nil {
			if t, err = tensor.New(p.stage.Device, outputs[stage].DType, outputs[stage].Shape...); err != nil {
				err = fmt.Errorf("the output of stage %d: %w", stage, err)
			}
		}
		return t
	}
	for range p.cfg.Schedule.slots(stage, len(outputs), p.cfg.Microbatches) {
		p.ins, p.outs = append(p.ins, outputOf(stage-1)), append(p.outs, outgoing{Tensor: outputOf(stage)})
	}
	p.inGrads[0].Tensor, p.inGrads[1].Tensor, p.outGrad = outputOf(stage-1), outputOf(stage-1), outputOf(stage)
	return err
}

// Slots returns how many microbatches this stage holds at most, between their forward and backward passes.
func (p *Pipeline) Slots() int { return len(p.ins) }

// Close frees the tensors of the passes, and leaves the caller's group open. It may be repeated.
func (p *Pipeline) Close() (err error) {
	if p.closed = true; p.group != nil {
		err = p.group.Close()
	}
	for _, out := range append(p.inGrads[:], p.outs...) {
		err = cmp.Or(err, out.Free())
	}
	return errors.Join(err, p.outGrad.Free(), tensorutil.FreeAll(p.ins...))
}
