package fsdp

import (
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/module"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// initialize has the first rank of each part fill one unit at a time, and hand out its rows.
func (m *Model) initialize(ctx context.Context, units []Unit) error {
	isFirst := func(g *c10d.Group) bool { return g == nil || g.Rank() == 0 }
	isRoot := func(p *param) bool { return isFirst(p.shards) && isFirst(p.replicas) }
	var failure error
	next := 0 // the index of the first parameter that no unit has had yet
	for i, u := range m.units {
		if failure == nil && (isFirst(m.group) && isFirst(m.cfg.Replicas) || slices.ContainsFunc(u.params, isRoot)) {
			failure = initUnit(i, units[i], tensorsOf(u.values[0]))
		}
		for j, p := range u.params {
			if p.index < next {
				continue
			}
			if next++; !isFirst(p.replicas) {
				continue
			}
			if err := p.shards.ScatterList(ctx, p.value, u.values[0][j].rows, 0); err != nil {
				return m.abort("handing out the first values", err)
			}
		}
	}
	if err := m.agree(ctx, nil, failure); err != nil {
		return err
	}
	return m.abort("broadcasting to the replicas", m.equalizeShards(ctx))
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

func initUnit(index int, u Unit, values []tensor.Tensor) error {
	err := zeroAll(values)
	if err == nil && u.Init != nil {
		err = u.Init(values)
	}
	if err != nil {
		return fmt.Errorf("the Init of unit %d (%q): %w", index, u.Name, err)
	}
	return nil
}

func zeroAll(ts []tensor.Tensor) error {
	for _, t := range ts {
		if err := tensorutil.Zero(t); err != nil {
			return err
		}
	}
	return nil
}
