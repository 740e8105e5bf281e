package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
)

// ErrNotFinite reports a step that could not clip, because a gradient is infinite or NaN. Nothing has
// changed, and training can go on.
var ErrNotFinite = errors.New("the gradients are not finite")

// Stats describes a step.
type Stats struct {
	// GradNorm is the 2-norm of all gradients before clipping. It is 0 unless MaxNorm or SkipNonFinite is set.
	GradNorm float64
	// Skipped says that the gradients were not finite, so that nothing changed.
	Skipped bool
}

// Stats describes the last step.
func (o *Optimizer) Stats() Stats { return o.stats }

// Step updates the parameters. It leaves the gradients as they are, but for the sum of those in
// [Config.Tied], so clear them before the next backward pass adds to them. It is collective over the
// groups of the [Config] and of the Placements, and the context serves only for that. Any error but
// [ErrNotFinite] breaks those groups.
func (o *Optimizer) Step(ctx context.Context) error {
	if o.closed {
		return errClosed
	}
	defer func() {
		o.hasRates = false
		for _, p := range o.params {
			p.skipped = false
		}
	}()
	if err := o.step(ctx); err != nil {
		// The other ranks would wait for this one, or go on without its update.
		groups := []*c10d.Group{o.cfg.Shards, o.cfg.Stages}
		for _, d := range o.divisions {
			groups = append(groups, d.group)
		}
		for _, p := range o.params {
			groups = append(groups, p.holders)
		}
		if err = fmt.Errorf("optim: %w", err); slices.ContainsFunc(groups, func(g *c10d.Group) bool { return g != nil }) {
			return agree.Break(err, groups...)
		}
		return err
	}
	if o.stats.Skipped && !o.cfg.SkipNonFinite {
		return fmt.Errorf("optim: %w", ErrNotFinite)
	}
	return nil
}

func (o *Optimizer) step(ctx context.Context) (err error) {
	for _, p := range o.params {
		if err := errors.Join(raw.Tensor(p.value).Check(), raw.Tensor(p.grad).Check()); err != nil {
			return fmt.Errorf("parameter %q: %w", p.name, err)
		}
	}
	o.steps++
	o.completeRates()
	if err := compareRates(ctx, o.cfg.Shards, o.rate()); err != nil {
		return err
	}
	if err := o.agreeAmongParts(ctx); err != nil {
		return err
	}
	if err := o.sumTiedGrads(ctx); err != nil {
		return err
	}
	o.stats = Stats{}
	if o.cfg.MaxNorm > 0 || o.cfg.SkipNonFinite {
		if o.stats.GradNorm, err = o.gradNorm(ctx); err != nil {
			return err
		}
	}
	if o.stats.Skipped = math.IsNaN(o.stats.GradNorm) || math.IsInf(o.stats.GradNorm, 0); o.stats.Skipped {
		return nil
	}
	scale := 1.0
	if o.cfg.MaxNorm > 0 {
		scale = min(1, o.cfg.MaxNorm/(o.stats.GradNorm+1e-6))
	}
	for _, p := range o.params {
		if err := o.update(p, scale); err != nil {
			return err
		}
	}
	return nil
}

// Update makes one parameter's part of the next step at once, as is fastest while its gradient is still
// in the cache. Step then does the rest. It cannot be used with MaxNorm, SkipNonFinite, Tied or a Placement.
func (o *Optimizer) Update(name string) error {
	p, err := o.find(name)
	if err != nil {
		return err
	}
	if o.cfg.MaxNorm > 0 || o.cfg.SkipNonFinite || len(o.cfg.Tied) > 0 || len(o.divisions) > 0 {
		return invalid("with MaxNorm, SkipNonFinite, Tied or a Placement, an update must wait for all gradients: call Step alone")
	}
	o.completeRates()
	if err := o.update(p, 1); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	return nil
}

func (o *Optimizer) update(p *param, gradScale float64) error {
	if p.skipped {
		return nil
	}
	if p.rate[0] != 0 {
		if err := p.checkRate("the rate that was loaded", p.rate[0]); err != nil {
			return fmt.Errorf("%w: parameter %q: %w", c10d.ErrInvalid, p.name, err)
		}
	}
	p.step[0]++
	p.skipped = true
	var err error
	if scalars := p.rule.at(p, gradScale); p.rule.elementwise != nil {
		err = p.updateElementwise(scalars, &o.scratch)
	} else {
		err = tensorutil.Update(scalars, p.value, p.grad, p.state...)
	}
	if err != nil {
		return fmt.Errorf("updating %q: %w", p.name, err)
	}
	return nil
}

// completeRates gives the rate that was loaded also to the parameters that the checkpoint had none for,
// such as one that was frozen then.
func (o *Optimizer) completeRates() {
	if o.hasRates {
		return
	}
	o.hasRates = true
	if loaded := slices.IndexFunc(o.params, func(p *param) bool { return p.rate[0] != 0 }); loaded >= 0 {
		for _, p := range o.params {
			p.rate[0] = cmp.Or(p.rate[0], o.params[loaded].rate[0])
		}
	}
}

// rate returns that of the first parameter. It stands for all, as SetLR sets all.
func (o *Optimizer) rate() module.Rate {
	if len(o.params) == 0 {
		return nil
	}
	return o.params[0].rate
}

// compareRates takes a group that may be nil.
func compareRates(ctx context.Context, g *c10d.Group, rate module.Rate) error {
	if g == nil {
		return nil
	}
	return agree.SameDigest(ctx, g, rate.Digest(), rate.Describe, nil)
}

// skipAlike leaves a parameter skipped only if all ranks of g have skipped it. If not, it has a gradient
// of zeros on those that have. An entry is nil on a rank that lacks the parameter.
func skipAlike(ctx context.Context, g *c10d.Group, params []*param) error {
	used := make([]bool, len(params))
	for i, p := range params {
		used[i] = p != nil && !p.skipped
	}
	if err := agree.AnyEach(ctx, g, used); err != nil {
		return err
	}
	for i, p := range params {
		if p != nil && p.skipped && used[i] {
			if err := tensorutil.Zero(p.grad); err != nil {
				return fmt.Errorf("parameter %q: %w", p.name, err)
			}
			p.skipped = false
		}
	}
	return nil
}
