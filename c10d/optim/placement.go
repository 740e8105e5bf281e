package optim

import (
	"cmp"
	"context"
	"errors"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/training/module"
)

// A division is a group among which some parameters are divided, as their Placement says.
type division struct {
	group *c10d.Group
	// If several Shards are in the group, all get its sum of squares, and only the first may add that to the norm.
	addsToNorm bool
	// samples are of the whole parameters, which the group's ranks hold alike unless they are different Shards.
	samples []module.Replica
}

func (o *Optimizer) checkPlacements(m module.Module) error {
	if o.cfg.Shards == nil {
		if err := m.CheckPlacements(module.CheckPlacement); err != nil || len(o.divisions) == 0 {
			return err
		}
		return groupext.Of(o.divisions[0].group).Generation().CheckShardable()
	}
	for _, d := range o.divisions {
		if common := len(module.Intersection(d.group, o.cfg.Shards)); common == d.group.Size() && common == o.cfg.Shards.Size() {
			return errors.New("a Placement has the ranks of Config.Shards, under which the norm would count whole parameters on each of them: leave Shards out")
		}
	}
	return m.CheckPlacements(func(p mesh.Placement, shape []int) error { return module.CheckDim(p, len(shape)) }) // a shard of a part has any size
}

// describeDivisions fills in what a step needs of them.
func (o *Optimizer) describeDivisions() {
	for i := range o.divisions {
		d := &o.divisions[i]
		shards := module.Intersection(d.group, o.cfg.Shards)
		d.addsToNorm, d.samples = shards[0] == d.group.Rank(), nil
		for _, p := range o.params {
			if len(shards) == 1 && module.GroupOf(p.placement) == nil {
				d.samples = append(d.samples, module.SampleOf(p.name, p.value))
			}
		}
	}
}

// agreeAmongParts makes the parts of a tensor take one step, so that they stay one tensor's: at one
// rate, and all or none. It also compares the parameters that are whole.
func (o *Optimizer) agreeAmongParts(ctx context.Context) error {
	for _, d := range o.divisions {
		if err := cmp.Or(compareRates(ctx, d.group, o.rate()), skipAlike(ctx, d.group, o.params)); err != nil {
			return err
		}
		if !module.IsSampled(o.steps) {
			continue
		}
		if err := module.CompareSamples(ctx, d.group, d.samples, o.steps,
			"if a parameter is a part, give it a Placement, and if not, give it the same value and gradient on all these ranks"); err != nil {
			return err
		}
	}
	return nil
}
