package fsdp

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/facade/groupext"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// broadcastBufferBytes is small, as memory is what a sharded model lacks.
const broadcastBufferBytes = bucketBytes

// formGroups compares the ranks' arguments, and finds the shards and replicas of each part.
func (m *Model) formGroups(ctx context.Context, lines []string, invalid error) (err error) {
	m.outside = module.Outside(module.Outside(m.dividers, m.group), m.cfg.Replicas)
	if err := m.agree(ctx, lines, cmp.Or(invalid, m.checkOutside(), groupext.Of(m.group).Generation().CheckShardable())); err != nil {
		return err
	}
	if m.shards, err = module.SplitHolders(ctx, m.group, m.dividers); err == nil {
		m.replicas, err = module.SplitHolders(ctx, m.cfg.Replicas, m.dividers)
	}
	return m.abort("forming the groups of the parts", err)
}

// checkOutside refuses a Placement whose ranks would have copies of the whole parameters that nothing keeps equal.
func (m *Model) checkOutside() error {
	for _, g := range m.outside {
		if shards := len(module.Intersection(g, m.group)); shards > 1 && shards*len(module.Intersection(g, m.cfg.Replicas)) != g.Size() {
			return fmt.Errorf("the group %q of a Placement has several shards, and ranks that are neither shards nor Replicas: name those in Config.Replicas", g.Name())
		}
	}
	return nil
}

// agree gives every rank of the mesh an error if one has, or if any but the stages differ in lines.
func (m *Model) agree(ctx context.Context, lines []string, invalid error) error {
	placed := append(slices.Clip(lines), fmt.Sprintf("shard %d of %d, among its Replicas", m.group.Rank(), m.group.Size()))
	comparisons := []agree.Comparison{agree.In(m.group, lines), agree.In(m.cfg.Replicas, placed)}
	for _, g := range m.outside {
		if m.holdsSameRows(g) {
			comparisons = append(comparisons, agree.In(g, append(slices.Clip(lines), fmt.Sprintf("shard %d, in the group of a Placement", m.group.Rank()))))
		} else {
			comparisons = append(comparisons, agree.In(g, lines))
		}
	}
	if err := agree.SameInAll(ctx, invalid, append(comparisons, agree.In(m.cfg.Stages, nil))...); err != nil {
		return fmt.Errorf("fsdp: %w", err)
	}
	return nil
}

// holdsSameRows reports whether the ranks of a Placement's group have the same shard of each whole parameter.
func (m *Model) holdsSameRows(g *c10d.Group) bool { return len(module.Intersection(g, m.group)) == 1 }

// equalizeWholes gives tensors without a Placement the values that the first rank of each Placement's group has.
func (m *Model) equalizeWholes(ctx context.Context, wholes []tensor.Tensor) error {
	for _, g := range m.outside {
		if !m.holdsSameRows(g) {
			continue
		}
		if err := broadcast(ctx, g, wholes); err != nil {
			return err
		}
	}
	return nil
}

// broadcast takes a group that may be nil.
func broadcast(ctx context.Context, g *c10d.Group, ts []tensor.Tensor) error {
	if g == nil || len(ts) == 0 {
		return nil
	}
	return g.BroadcastCoalesced(ctx, tensorutil.Distinct(ts), 0, broadcastBufferBytes)
}

// abort breaks the groups and returns the cause, since the other ranks would wait for this one.
func (m *Model) abort(doing string, err error) error {
	if err == nil {
		return nil
	}
	groups := slices.Concat([]*c10d.Group{m.group, m.cfg.Replicas, m.cfg.Stages}, m.shards.Groups, m.replicas.Groups, m.dividers)
	return agree.Break(fmt.Errorf("fsdp: %s: %w", doing, err), groups...)
}
