package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/training/module"
)

// joinStages compares the stages' names, and forms a group of those that hold each tied parameter.
// Once all is well it makes their values equal.
func (o *Optimizer) joinStages(ctx context.Context) error {
	if o.cfg.Stages == nil && len(o.cfg.Tied) > 0 {
		return invalid("Tied needs Stages: within one rank, parameters are tied by sharing their memory")
	} else if o.cfg.Stages == nil {
		return nil
	}
	problem := module.CheckStageNames(ctx, o.cfg.Stages, o.untiedNames(), "rename one, or list it in Tied if the two are one parameter")
	for _, name := range o.cfg.Tied {
		problem = cmp.Or(problem, o.formHolders(ctx, name))
	}
	if err := o.agree(ctx, problem); err != nil {
		return err
	}
	return o.eachTied(func(p *param) error { return p.holders.Broadcast(ctx, p.value, 0) })
}

func (o *Optimizer) untiedNames() (names []string) {
	tied := o.tied()
	for name, p := range o.byName {
		if p != nil && !slices.Contains(tied, p) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// tied returns the parameters in the order of Tied, which all stages share, and nil for those that this one lacks.
func (o *Optimizer) tied() []*param {
	params := make([]*param, len(o.cfg.Tied))
	for i, name := range o.cfg.Tied {
		params[i] = o.byName[name]
	}
	return params
}

func (o *Optimizer) formHolders(ctx context.Context, name string) error {
	p, isKnown := o.byName[name]
	color, trains := -1, 0
	var frozen error
	if p != nil {
		color, trains = 0, 1
	} else if isKnown {
		frozen = fmt.Errorf("stage %d does not train %q, which Tied lists", o.cfg.Stages.Rank(), name)
	}
	stages, err := agree.Ints(ctx, o.cfg.Stages, trains, frozen)
	if err != nil {
		return err
	}
	switch holders := len(slices.DeleteFunc(stages, func(trains int) bool { return trains == 0 })); {
	case holders == 0:
		return fmt.Errorf("no stage trains a parameter %q, which Tied lists", name)
	case holders == 1 && o.cfg.Stages.Size() > 1:
		return fmt.Errorf("only one stage has %q, which Tied lists: a tied parameter has one name on all its stages", name)
	}
	g, err := o.cfg.Stages.Split(ctx, color, 0)
	if err != nil || p == nil {
		return err
	}
	var repeated error
	if p.holders != nil {
		repeated = errors.Join(fmt.Errorf("parameter %q is in Tied twice", name), p.holders.Close())
	}
	p.holders = g
	shape, offset := module.Locate(p.placement, p.value.Shape())
	lines := []string{
		fmt.Sprintf("%q as %v%v", name, p.value.DType(), p.value.Shape()), fmt.Sprintf("%q at %v in %v", name, offset, shape),
		p.describeRule(), fmt.Sprintf("NoDecay %v for %q", !p.decays, name),
	}
	if err := agree.Same(ctx, g, lines, repeated); err != nil {
		return fmt.Errorf("the stages that hold it: %w", err)
	}
	return nil
}

func (o *Optimizer) eachTied(do func(*param) error) error {
	for _, name := range o.cfg.Tied {
		if p := o.byName[name]; p != nil {
			if err := do(p); err != nil {
				return fmt.Errorf("tied parameter %q: %w", name, err)
			}
		}
	}
	return nil
}

// sumTiedGrads starts on Stages, since that is the group which a failing stage is sure to break.
func (o *Optimizer) sumTiedGrads(ctx context.Context) error {
	if len(o.cfg.Tied) == 0 {
		return nil
	}
	if err := skipAlike(ctx, o.cfg.Stages, o.tied()); err != nil {
		return err
	}
	return o.eachTied(func(p *param) error {
		err := compareRates(ctx, p.holders, p.rate)
		if err == nil && module.IsSampled(o.steps) {
			err = module.CompareSamples(ctx, p.holders, []module.Replica{module.SampleOf(p.name, p.value)}, o.steps, "load or change it on all its stages")
		}
		if err != nil || p.skipped {
			return err
		}
		return p.holders.AllReduce(ctx, p.grad, c10d.Sum)
	})
}
