package fsdp

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/agree"
	"github.com/goc10d/goc10d/internal/module"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Step averages what is not yet averaged, clips, and updates this rank's rows. It is collective over all
// the model's groups.
//
// After [Wrap], all ranks then have the same Values, and rank 0's buffers. The Grads hold unspecified
// values: overwrite or clear them. After [New], the next backward pass starts from zero.
//
// An error breaks the groups, except for [optim.ErrNotFinite], and for shards that differ in their call
// or rate. Those leave the parameters as they were. [c10d.Group.Err] tells the two cases apart.
func (m *Model) Step(ctx context.Context) error {
	if m.closed {
		return errClosed
	} else if m.lender.isBusy() {
		return errInsidePass
	}
	if err := m.agreeOnCall(ctx, call{method: step}); err != nil {
		return err
	}
	err := m.step(ctx)
	for _, p := range m.params {
		p.hasGrad, p.used, p.skipped = false, false, false
	}
	if errors.Is(err, optim.ErrNotFinite) && m.group.Err() == nil {
		return err
	}
	return m.abort("stepping", err)
}

func (m *Model) step(ctx context.Context) error {
	if err := m.compareReplicas(ctx); err != nil {
		return err
	}
	if m.lender == nil {
		return m.stepWrapped(ctx)
	}
	m.lender.endStep()
	if err := m.skipUnused(ctx); err != nil {
		return err
	}
	return m.updateShards(ctx)
}

// compareReplicas compares their rates, and now and then a sample of their rows.
func (m *Model) compareReplicas(ctx context.Context) error {
	if m.steps++; m.cfg.Replicas == nil {
		return nil
	}
	if err := agree.SameDigest(ctx, m.cfg.Replicas, m.rate.Digest(), m.rate.Describe, nil); err != nil {
		return fmt.Errorf("among the Replicas: %w", err)
	}
	if !module.IsSampled(m.steps) {
		return nil
	}
	for _, g := range m.replicas.Groups {
		var samples []module.Replica
		for _, p := range m.params {
			if p.replicas == g {
				samples = append(samples, module.SampleOf(p.name, p.value))
			}
		}
		if err := module.CompareSamples(ctx, g, samples, m.steps, "load or change a parameter on all the Replicas"); err != nil {
			return err
		}
	}
	return nil
}

func (m *Model) stepWrapped(ctx context.Context) error {
	u, cfg := m.units[0], m.cfg
	err := cmp.Or(u.noteUse(), m.skipUnused(ctx))
	switch {
	case err != nil:
	case cfg.MaxNorm == 0 && !cfg.SkipNonFinite && len(cfg.Tied) == 0 && cfg.Replicas == nil && cfg.Wire == 0 && len(m.dividers) == 0:
		err = m.stepByBucket(ctx, u)
	default:
		err = m.stepWhole(ctx, u)
	}
	if err != nil {
		return err
	}
	return m.broadcastBuffers(ctx)
}

// stepByBucket averages, updates and gathers each bucket while it is in the cache. Without
// Wire, the gathers have the same buckets as the reductions.
func (m *Model) stepByBucket(ctx context.Context, u *unit) error {
	for i, b := range u.reduces {
		err := m.reduceBucket(ctx, u, b)
		for j := 0; j < len(b.members) && err == nil; j++ {
			err = m.optimizer.Update(u.params[b.members[j]].name)
		}
		if err == nil {
			err = m.gatherWrapped(ctx, u.gathers[i:][:1])
		}
		if err != nil {
			return err
		}
	}
	return m.optimizer.Step(ctx)
}

func (m *Model) stepWhole(ctx context.Context, u *unit) error {
	if err := m.reduce(ctx, u); err != nil {
		return err
	}
	if err := m.updateShards(ctx); err != nil {
		return err
	}
	return m.gatherWrapped(ctx, u.gathers)
}

// skipUnused tells the optimiser of the parameters that no rank has used, and marks the others as used on all.
func (m *Model) skipUnused(ctx context.Context) error {
	used := make([]bool, len(m.params))
	for i, p := range m.params {
		used[i] = p.used
	}
	for _, g := range []*c10d.Group{m.group, m.cfg.Replicas} {
		if g == nil {
			continue
		}
		if err := agree.AnyEach(ctx, g, used); err != nil {
			return err
		}
	}
	for i, p := range m.params {
		if p.used = used[i]; p.trains && !p.used {
			if err := m.optimizer.Skip(p.name); err != nil {
				return err
			}
		}
	}
	return nil
}

// updateShards averages the shards of the gradients over the replicas, and steps the optimiser.
func (m *Model) updateShards(ctx context.Context) error {
	grads := map[*c10d.Group][]tensor.Tensor{}
	for _, p := range m.params {
		if !p.trains || !p.used {
			continue
		}
		if grads[p.replicas] = append(grads[p.replicas], p.grad); !p.hasGrad { // only another replica has run its unit
			if err := tensorutil.Zero(p.grad); err != nil {
				return err
			}
		}
	}
	for _, g := range m.replicas.Groups {
		if len(grads[g]) == 0 {
			continue
		}
		if err := g.AllReduceCoalesced(ctx, grads[g], c10d.Avg, bucketBytes); err != nil {
			return err
		}
	}
	return m.optimizer.Step(ctx)
}
