package fsdp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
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
	} else if err := m.mode.checkIdle(); err != nil {
		return err
	}
	lacks := slices.ContainsFunc(m.params, func(p *param) bool { return p.trains && m.mode.lacks(p) })
	anyLacks, err := m.agreeOnCall(ctx, agree.Mix(stepNumber, m.rate.Digest()), lacks, func() []string {
		return append([]string{"called Step"}, m.rate.Describe()...)
	})
	if err != nil {
		return err
	}
	err = m.stepAgreed(ctx, anyLacks)
	for _, p := range m.params {
		p.hasGrad, p.used, p.skipped = false, false, false
	}
	if errors.Is(err, optim.ErrNotFinite) && m.group.Err() == nil {
		return err
	}
	return m.abort("stepping", err)
}

// stepAgreed is told whether any of the shards lacks a gradient. While none does, no list of the unused parameters travels.
func (m *Model) stepAgreed(ctx context.Context, anyLacks bool) (err error) {
	var voters []*c10d.Group
	if anyLacks {
		voters = append(voters, m.group)
	}
	if m.steps++; m.cfg.Replicas != nil {
		if anyLacks, err = agree.SameDigestAndAny(ctx, m.cfg.Replicas, m.rate.Digest(), m.rate.Describe, anyLacks); err != nil {
			return fmt.Errorf("among the Replicas: %w", err)
		}
		if anyLacks {
			voters = append(voters, m.cfg.Replicas)
		}
	}
	if err := m.compareReplicas(ctx); err != nil {
		return err
	}
	if err := m.skipUnused(ctx, voters); err != nil {
		return err
	}
	return m.mode.step(ctx)
}

// compareReplicas compares a sample of their rows now and then.
func (m *Model) compareReplicas(ctx context.Context) error {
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

// skipUnused tells the optimiser of the parameters that no rank of the groups has used, and marks the others as used on all.
func (m *Model) skipUnused(ctx context.Context, voters []*c10d.Group) error {
	if len(voters) == 0 {
		return nil
	}
	used := make([]bool, len(m.params))
	for i, p := range m.params {
		used[i] = !m.mode.lacks(p)
	}
	for _, g := range voters {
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
		if !p.trains || !p.used || p.replicas == nil {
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
