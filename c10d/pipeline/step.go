package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Step makes the forward and backward passes of every microbatch. It is collective. If a pass fails,
// the other stages get its error, and the pipeline is broken; the group that it was made from is not.
// The group's timeout limits each wait for a neighbour.
func (p *Pipeline) Step(ctx context.Context) error { return p.run(ctx, true) }

// Forward is like Step without the backward passes, for evaluation. A slot is free again once its forward pass has ended.
func (p *Pipeline) Forward(ctx context.Context) error { return p.run(ctx, false) }

func (p *Pipeline) run(ctx context.Context, withBackward bool) error {
	if p.closed {
		return fault.Newf(c10d.ErrClosed, "pipeline: used after Close")
	}
	call := 0
	if withBackward {
		call = 1
	}
	describe := func() []string { return []string{[...]string{"called Forward", "called Step"}[call]} }
	if err := agree.SameDigest(ctx, p.group, call, describe, nil); err != nil {
		return fmt.Errorf("pipeline: %w", err)
	}
	err := agree.Break(p.runTasks(ctx, withBackward), p.group)
	for i := range p.outs {
		err = cmp.Or(err, p.outs[i].wait())
	}
	if err = cmp.Or(err, p.inGrads[0].wait(), p.inGrads[1].wait()); err == nil {
		err = p.group.Barrier(ctx) // a later stage is done before an earlier one, which may yet fail
	}
	if err != nil {
		return agree.Break(fmt.Errorf("pipeline: %w", err), p.group)
	}
	return nil
}

func (p *Pipeline) runTasks(ctx context.Context, withBackward bool) error {
	for _, t := range p.order {
		slot := t.microbatch % p.Slots()
		pass := Pass{Microbatch: t.microbatch, Slot: slot, In: p.ins[slot], Out: p.outs[slot].Tensor}
		run, direction := p.forward, "forward"
		if t.isBackward && !withBackward {
			continue
		} else if t.isBackward {
			run, direction = p.backward, "backward"
		}
		if err := run(ctx, pass); err != nil {
			return fmt.Errorf("stage %d, %s pass of microbatch %d: %w", p.group.Rank(), direction, t.microbatch, err)
		}
	}
	return nil
}

func (o *outgoing) wait() error {
	defer func() { o.sending = nil }()
	return c10d.WaitAll(o.sending)
}

// receive has the group's timeout. Recv has none, since a server may wait for ever, but a stage is always due.
func (p *Pipeline) receive(ctx context.Context, t tensor.Tensor, from int) error {
	ctx, cancel := context.WithTimeout(ctx, groupext.Of(p.group).Timeout())
	defer cancel()
	_, err := p.group.Recv(ctx, t, from, 0)
	return err
}

// Sends never block, since in 1F1B two neighbours send to each other at once.
func (p *Pipeline) forward(ctx context.Context, pass Pass) error {
	g, out := p.group, &p.outs[pass.Slot]
	err := out.wait()
	if err == nil && g.Rank() > 0 {
		err = p.receive(ctx, pass.In, g.Rank()-1)
	}
	if err == nil {
		err = p.stage.Forward(ctx, pass)
	}
	if err == nil && g.Rank() < g.Size()-1 {
		out.sending = g.SendAsync(ctx, pass.Out, g.Rank()+1, 0)
	}
	return err
}

func (p *Pipeline) backward(ctx context.Context, pass Pass) error {
	if p.stage.Backward == nil {
		return errors.New("the stage has no Backward")
	}
	g, inGrad := p.group, &p.inGrads[pass.Microbatch%len(p.inGrads)]
	pass.InGrad, pass.OutGrad = inGrad.Tensor, p.outGrad
	err := inGrad.wait()
	if err == nil {
		err = tensorutil.Zero(pass.InGrad)
	}
	if err == nil && g.Rank() < g.Size()-1 {
		err = p.receive(ctx, pass.OutGrad, g.Rank()+1)
	}
	if err == nil {
		err = p.stage.Backward(ctx, pass)
	}
	if err == nil && g.Rank() > 0 {
		inGrad.sending = g.SendAsync(ctx, pass.InGrad, g.Rank()-1, 0)
	}
	return err
}
