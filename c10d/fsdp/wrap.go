package fsdp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/module"
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/internal/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Wrap shards the optimiser's state and work, as stage 1 of ZeRO does. The caller keeps whole Values
// and Grads, computes the gradients as it likes, and calls [Model.Step].
//
// Like [ddp.New], Wrap checks that all ranks have the same module, and gives them rank 0's values. The
// parameters must suit [optim.New]. If not, or if ranks differ, every rank gets an error, no
// tensor has changed and the groups stay usable.
func Wrap(ctx context.Context, g *c10d.Group, given ddp.Module, rule optim.Rule, cfg Config) (*Model, error) {
	if g == nil {
		return nil, errNilGroup
	}
	m := &Model{group: g, cfg: cfg, byName: map[string]*param{}, wrapped: module.Of(given.Params, given.Buffers)}
	m.dividers = m.wrapped.Groups()
	var names, buffers []string
	for _, p := range given.Params {
		names = append(names, p.Name)
	}
	for _, b := range given.Buffers {
		buffers = append(buffers, b.Name)
	}
	owners, err := m.wrapped.Owners()
	err = m.formGroups(ctx, append(m.wrapped.Describe(), cfg.describe(rule, names)...),
		cmp.Or(cfg.validate(), err, m.wrapped.CheckPlacements(module.CheckPlacement)))
	if err == nil {
		err = m.agree(ctx, nil, cmp.Or(m.adopt(owners), module.CheckStageNames(ctx, cfg.Stages, buffers, "give each stage's buffers names of their own")))
	}
	if err == nil {
		err = m.makeOptimizer(ctx, rule)
	}
	if err == nil {
		err = m.abort("broadcasting the module", m.equalize(ctx, rule))
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// adopt makes shards that are views of the module's own tensors.
func (m *Model) adopt(owners []int) error {
	u := &unit{}
	for i, given := range m.wrapped.Params {
		first := m.wrapped.Name(owners[i])
		if first != given.Name && slices.Contains(m.cfg.Tied, given.Name) {
			return fmt.Errorf("the list Tied has %q, which goes by its first name %q", given.Name, first)
		}
		if m.byName[given.Name] = m.byName[first]; owners[i] != i || !tensorutil.IsSet(given.Grad) {
			continue
		}
		p := m.addParam(given.Name, given.Value.Shape(), given.Placement, true)
		value, grad := cut(p.shards, given.Value), cut(p.shards, given.Grad)
		p.value, p.grad = value.own(), grad.own()
		u.values[0], u.grads = append(u.values[0], value), append(u.grads, grad)
	}
	for i := range m.wrapped.Params {
		m.wrapped.Params[i].Grad = tensor.Tensor{} // they may move, and the old memory must not be kept
	}
	u.params, m.units = m.params, []*unit{u}
	return m.makeBuckets()
}

// equalize gives all ranks the values of the first. It comes last, so that a failure before it changes nothing.
func (m *Model) equalize(ctx context.Context, rule optim.Rule) error {
	for _, h := range []module.Holders{m.shards, m.replicas} {
		for _, g := range h.Groups {
			if err := broadcast(ctx, g, m.wrapped.HeldBy(h, g)); err != nil {
				return err
			}
		}
	}
	if err := m.equalizeWholes(ctx, m.wrapped.Wholes()); err != nil || len(m.cfg.Tied) == 0 {
		return err
	}
	// A new optimiser makes the rows of the tied parameters equal across the stages once more.
	if err := cmp.Or(m.optimizer.Close(), m.makeOptimizer(ctx, rule)); err != nil {
		return err
	}
	return m.gatherWrapped(ctx, m.units[0].gathers)
}

// broadcastBuffers sends them from the first shard of the first replica.
func (m *Model) broadcastBuffers(ctx context.Context) error {
	buffers := m.wrapped.Values()[len(m.wrapped.Params):]
	if err := broadcast(ctx, m.group, buffers); err != nil {
		return err
	}
	return broadcast(ctx, m.cfg.Replicas, buffers)
}

func (m *Model) gatherWrapped(ctx context.Context, buckets []*bucket) error {
	u := m.units[0]
	for _, b := range buckets {
		work, err := m.startGather(ctx, u, b, u.values[0])
		if err == nil {
			err = finishGather(work, b, u.values[0])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// SetGrad says that a parameter's whole gradient now lies in grad, for frameworks that allocate
// gradients anew. It is for a model from [Wrap], and involves no other rank.
func (m *Model) SetGrad(name string, grad tensor.Tensor) error {
	p, err := m.find(name)
	if err != nil {
		return err
	} else if m.lender != nil {
		return invalid("a model from New owns its gradients: write to those that Backward lends")
	}
	u := m.units[0]
	if err := module.CheckGrad(grad, u.values[0][p.index].Tensor); err != nil {
		return invalid("parameter %q: %w", name, err)
	}
	if grad.Aliases(u.grads[p.index].Tensor) && raw.Tensor(u.grads[p.index].Tensor).Check() == nil {
		return nil
	}
	u.grads[p.index] = cut(p.shards, grad)
	p.grad = u.grads[p.index].own()
	return m.optimizer.SetGrad(p.name, p.grad)
}

// SetValue says that a parameter's whole value now lies in value, for frameworks that move their weights. It is
// for a model from [Wrap], and involves no other rank. Call [Model.State] again afterwards.
func (m *Model) SetValue(name string, value tensor.Tensor) error {
	p, err := m.find(name)
	if err != nil {
		return err
	} else if m.lender != nil {
		return invalid("a model from New owns its values: write to those of State")
	}
	values := m.units[0].values[0]
	if err := module.CheckMoved(value, values[p.index].Tensor); err != nil {
		return invalid("parameter %q: %w", name, err)
	}
	if value.Aliases(values[p.index].Tensor) && raw.Tensor(values[p.index].Tensor).Check() == nil {
		return nil
	}
	for i, given := range m.wrapped.Params {
		if m.byName[given.Name] == p {
			m.wrapped.Params[i].Value = value
		}
	}
	values[p.index] = cut(p.shards, value)
	p.value = values[p.index].own()
	return m.optimizer.SetValue(p.name, p.value)
}
