package fsdp

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// initialize has the first rank of each part fill one unit at a time, and hand out its rows.
// It does so in memory, in the parameters' own types.
func (s *sharder) initialize(ctx context.Context, units []Unit, memory tensor.Tensor) error {
	isFirst := func(g *c10d.Group) bool { return g == nil || g.Rank() == 0 }
	isRoot := func(p *param) bool { return isFirst(p.shards) && isFirst(p.replicas) }
	var failure error
	next := 0 // the index of the first parameter that no unit has had yet
	for i, u := range s.units {
		values, err := u.viewsIn(memory, ownType)
		if err != nil {
			return s.abort("handing out the first values", err)
		}
		if failure == nil && (isFirst(s.group) && isFirst(s.cfg.Replicas) || slices.ContainsFunc(u.params, isRoot)) {
			failure = initUnit(i, units[i], values)
		}
		for j, p := range u.params {
			if p.index < next {
				continue
			}
			if next++; !isFirst(p.replicas) {
				continue
			}
			if err := p.shards.ScatterList(ctx, p.value, s.partsOf(p.shards, values.fulls[j].part), 0); err != nil {
				return s.abort("handing out the first values", err)
			}
		}
	}
	if err := s.agree(ctx, nil, failure); err != nil {
		return err
	}
	return s.abort("broadcasting to the replicas", s.equalizeShards(ctx))
}

func (m *Model) equalizeShards(ctx context.Context) error {
	var own module.Module
	for _, p := range m.params {
		own.Params = append(own.Params, module.Param{Value: p.value, Placement: p.placement})
	}
	for _, g := range m.replicas.Groups {
		if err := broadcast(ctx, g, own.HeldBy(m.replicas, g)); err != nil {
			return err
		}
	}
	return m.equalizeWholes(ctx, own.Wholes())
}

func initUnit(index int, u Unit, values views) error {
	err := tensorutil.Zero(values.memory)
	if err == nil && u.Init != nil {
		err = u.Init(appendTensors(nil, values.fulls))
	}
	if err != nil {
		return fmt.Errorf("the Init of unit %d (%q): %w", index, u.Name, err)
	}
	return nil
}
