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
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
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
	m := newModel(g, cfg)
	w := &wrapper{Model: m, module: module.Of(given.Params, given.Buffers)}
	m.mode, m.dividers = w, w.module.Groups()
	var names, buffers []string
	for _, p := range given.Params {
		names = append(names, p.Name)
	}
	for _, b := range given.Buffers {
		buffers = append(buffers, b.Name)
	}
	owners, err := w.module.Owners()
	if cfg.Compute != 0 {
		err = errors.New("the setting Compute is for New: give Wrap a module of bfloat16 parameters, of which the optimiser keeps float32 masters")
	}
	err = m.formGroups(ctx, append(w.module.Describe(), cfg.describe(rule, names)...),
		cmp.Or(cfg.validate(), err, w.module.CheckPlacements(module.CheckPlacement)))
	if err == nil {
		err = m.agree(ctx, nil, cmp.Or(w.adopt(owners, rule), module.CheckStageNames(ctx, cfg.Stages, buffers, "give each stage's buffers names of their own")))
	}
	if err == nil {
		err = m.makeOptimizer(ctx, rule, w.otherNames())
	}
	if err == nil {
		err = m.abort("broadcasting the module", w.equalize(ctx, rule))
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// A wrapper is the mode of a model from Wrap. The parameters that train are one unit.
type wrapper struct {
	*Model
	module        module.Module
	unit          unit
	values, grads []fullTensor
}

func (w *wrapper) checkIdle() error    { return nil }
func (w *wrapper) drain()              {}
func (w *wrapper) lacks(p *param) bool { return p.skipped }

// adopt makes shards that are views of the module's own tensors.
func (w *wrapper) adopt(owners []int, rule optim.Rule) error {
	for i, given := range w.module.Params {
		first := w.module.Name(owners[i])
		if err := w.checkTiedName(given.Name, first, rule); err != nil {
			return err
		}
		if w.byName[given.Name] = w.byName[first]; owners[i] != i || !tensorutil.IsSet(given.Grad) {
			continue
		}
		p := w.addParam(given.Name, given.Value.DType(), given.Value.Shape(), given.Placement, true)
		p.value, p.grad = p.shardOf(given.Value), p.shardOf(given.Grad)
		w.values, w.grads = append(w.values, p.cut(given.Value)), append(w.grads, p.cut(given.Grad))
	}
	for i := range w.module.Params {
		w.module.Params[i].Grad = tensor.Tensor{} // they may move, and the old memory must not be kept
	}
	w.unit.params = w.params
	// The whole values are the only ones, so Wire must not round them.
	if err := w.assignBuckets(&w.unit, w.values, w.grads, 0); err != nil {
		return err
	}
	return w.placeBuckets([]*unit{&w.unit}, false)
}

// checkTiedName refuses settings for a parameter's further name, which the optimiser never sees.
func (w *wrapper) checkTiedName(name, first string, rule optim.Rule) error {
	if name == first {
		return nil
	} else if slices.Contains(w.cfg.Tied, name) {
		return fmt.Errorf("the list Tied has %q, which goes by its first name %q", name, first)
	}
	if firsts := w.cfg.ruleFor(first); firsts != nil {
		rule = firsts
	}
	if own := w.cfg.ruleFor(name); own != nil && describeRule(own) != describeRule(rule) {
		return fmt.Errorf("%q is tied to %q, but RuleFor gives it another rule", name, first)
	}
	return nil
}

// otherNames returns those of the frozen parameters and the buffers.
func (w *wrapper) otherNames() (names []string) {
	for i := range len(w.module.Params) + len(w.module.Buffers) {
		if name := w.module.Name(i); w.byName[name] == nil {
			names = append(names, name)
		}
	}
	return names
}

// equalize gives all ranks the values of the first. It comes last, so that a failure before it changes nothing.
func (w *wrapper) equalize(ctx context.Context, rule optim.Rule) error {
	for _, h := range []module.Holders{w.shards, w.replicas} {
		for _, g := range h.Groups {
			if err := broadcast(ctx, g, w.module.HeldBy(h, g)); err != nil {
				return err
			}
		}
	}
	if err := w.equalizeWholes(ctx, w.module.Wholes()); err != nil || len(w.cfg.Tied) == 0 {
		return err
	}
	// A new optimiser makes the rows of the tied parameters equal across the stages once more.
	if err := cmp.Or(w.optimizer.Close(), w.makeOptimizer(ctx, rule, w.otherNames())); err != nil {
		return err
	}
	return w.gather(ctx, &w.unit, w.unit.gathers, w.values)
}

func (w *wrapper) step(ctx context.Context) error {
	err := w.unit.noteUse(w.grads)
	switch cfg := &w.cfg; {
	case err != nil:
	case cfg.MaxNorm == 0 && !cfg.SkipNonFinite && len(cfg.Tied) == 0 && cfg.Replicas == nil && cfg.Wire == 0 && len(w.dividers) == 0:
		err = w.stepByBucket(ctx)
	default:
		err = w.stepWhole(ctx)
	}
	if err != nil {
		return err
	}
	// The buffers come from the first shard of the first replica.
	var buffers []tensor.Tensor
	for _, b := range w.module.Buffers {
		buffers = append(buffers, b.Value)
	}
	if err := broadcast(ctx, w.group, buffers); err != nil {
		return err
	}
	return broadcast(ctx, w.cfg.Replicas, buffers)
}

// stepByBucket averages, updates and gathers each bucket while it is in the cache. Without
// Wire, the gathers have the same buckets as the reductions.
func (w *wrapper) stepByBucket(ctx context.Context) error {
	u := &w.unit
	for i, b := range u.reduces {
		err := w.reduce(ctx, u, u.reduces[i:][:1], w.grads)
		for j := 0; j < len(b.members) && err == nil; j++ {
			err = w.optimizer.Update(u.params[b.members[j]].name)
		}
		if err == nil {
			err = w.gather(ctx, u, u.gathers[i:][:1], w.values)
		}
		if err != nil {
			return err
		}
	}
	return w.optimizer.Step(ctx)
}

func (w *wrapper) stepWhole(ctx context.Context) error {
	u := &w.unit
	if err := w.reduce(ctx, u, u.reduces, w.grads); err != nil {
		return err
	}
	if err := w.updateShards(ctx); err != nil {
		return err
	}
	return w.gather(ctx, u, u.gathers, w.values)
}

// SetGrad says that a parameter's whole gradient now lies in grad, for frameworks that allocate
// gradients anew. It is for a model from [Wrap], and involves no other rank.
func (m *Model) SetGrad(name string, grad tensor.Tensor) error {
	p, err := m.find(name)
	w, isWrapped := m.mode.(*wrapper)
	if err != nil {
		return err
	} else if !isWrapped {
		return invalid("a model from New owns its gradients: write to those that Backward lends")
	}
	if err := module.CheckGrad(grad, w.values[p.index].Tensor); err != nil {
		return invalid("parameter %q: %w", name, err)
	}
	if grad.Aliases(w.grads[p.index].Tensor) && raw.Tensor(w.grads[p.index].Tensor).Check() == nil {
		return nil
	}
	w.grads[p.index], p.grad = p.cut(grad), p.shardOf(grad)
	return m.optimizer.SetGrad(p.name, p.grad)
}

// SetValue says that a parameter's whole value now lies in value, for frameworks that move their weights. It is
// for a model from [Wrap], and involves no other rank. Call [Model.State] again afterwards.
func (m *Model) SetValue(name string, value tensor.Tensor) error {
	p, err := m.find(name)
	w, isWrapped := m.mode.(*wrapper)
	if err != nil {
		return err
	} else if !isWrapped {
		return invalid("a model from New owns its values: write to those of State")
	}
	if err := module.CheckMoved(value, w.values[p.index].Tensor); err != nil {
		return invalid("parameter %q: %w", name, err)
	}
	if value.Aliases(w.values[p.index].Tensor) && raw.Tensor(w.values[p.index].Tensor).Check() == nil {
		return nil
	}
	for i, given := range w.module.Params {
		if m.byName[given.Name] == p {
			w.module.Params[i].Value = value
		}
	}
	w.values[p.index], p.value = p.cut(value), p.shardOf(value)
	return m.optimizer.SetValue(p.name, p.value)
}
