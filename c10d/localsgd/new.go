package localsgd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// New checks that all ranks have the same module and cfg, and gives them rank 0's parameters and buffers. From
// then on each rank keeps its own buffers. New is collective, and fails on every rank or on none, as [ddp.New] does.
//
// Gradients are never read. If some parameters have a Grad, the others are frozen, and if none has, all are
// averaged. Those are float32 or float64, on any device, and need names of their own. All ranks of g hold the
// same part of a parameter that has a Placement.
func New(ctx context.Context, g *c10d.Group, m ddp.Module, cfg Config) (*Averager, error) {
	a := &Averager{cfg: cfg}
	if err := a.start(ctx, g, a.adopt(m)); err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

// Prepare is the part of [New] that needs no group, for an elastic job. Its [Averager.State] outlasts
// the generations, each of which calls [Averager.Start].
func Prepare(m ddp.Module, cfg Config) (*Averager, error) {
	a := &Averager{cfg: cfg}
	if err := a.adopt(m); err != nil {
		return nil, errors.Join(invalid("%w", err), a.Close())
	}
	return a, nil
}

// Start begins a round on g, in place of any earlier group. It gives up an unfinished round: all ranks
// get rank 0's outer parameters as their own, and its buffers. It is collective, and fails as [New] does.
func (a *Averager) Start(ctx context.Context, g *c10d.Group) error {
	if a.closed {
		return errClosed
	}
	return a.start(ctx, g, nil)
}

// adopt makes the outer parameters and their optimiser.
func (a *Averager) adopt(given ddp.Module) (err error) {
	m := module.Of(given.Params, given.Buffers)
	a.module = ddp.Module{Params: slices.Clone(given.Params), Buffers: slices.Clone(given.Buffers)}
	if err := cmp.Or(a.cfg.validate(), m.CheckValues(nil), m.CheckNames(), m.CheckPlacements(module.CheckPlacement)); err != nil {
		return err
	}
	values, allTrain := m.Values()[:len(m.Params)], !m.Trains()
	if i, j, found := tensorutil.PartialOverlap(values); found {
		return fmt.Errorf("%s and %s overlap in part", m.Label(i), m.Label(j))
	}
	a.outer.Buffers = a.module.Buffers
	var trained []ddp.Param
	for i, first := range tensorutil.Originals(values) {
		p := given.Params[i]
		switch trains := tensorutil.IsSet(p.Grad); {
		case trains != tensorutil.IsSet(m.Params[first].Grad):
			return fmt.Errorf("%s and %s are tied, but only one of them is frozen", m.Label(first), m.Label(i))
		case first != i:
			continue
		case trains || allTrain:
			if p, err = a.addParam(p); err != nil {
				return fmt.Errorf("%s: %w", m.Label(i), err)
			}
			trained = append(trained, ddp.Param{Name: p.Name + outerSuffix, Value: p.Value, Grad: p.Grad})
		}
		a.outer.Params = append(a.outer.Params, p)
	}
	if len(trained) == 0 {
		return errors.New("the module has no parameters")
	}
	if a.optimizer, err = optim.New(trained, a.cfg.rule()); err != nil {
		return fmt.Errorf("the outer optimiser: %w", err)
	}
	state := a.State()
	for i := range len(m.Params) + len(m.Buffers) {
		if _, taken := state[m.Name(i)]; taken {
			return fmt.Errorf("%s has the name of a part of the averager's state: rename it", m.Label(i))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		a.samples = append(a.samples, module.Replica{Label: fmt.Sprintf("%q", name), Value: module.Sample(state[name])})
	}
	return nil
}

// addParam returns the outer parameter for one that trains.
func (a *Averager) addParam(given ddp.Param) (outer ddp.Param, err error) {
	value := given.Value
	if value.DType() != tensor.Float32 && value.DType() != tensor.Float64 {
		return outer, fmt.Errorf("it is %v, but only float32 and float64 keep the small changes of a round", value.DType())
	}
	p := &param{name: given.Name, value: value}
	a.params = append(a.params, p)
	if p.outer, err = tensor.New(value.Device(), value.DType(), value.Shape()...); err != nil {
		return outer, err
	}
	if p.change, err = tensor.New(value.Device(), value.DType(), value.Shape()...); err != nil {
		return outer, err
	}
	return ddp.Param{Name: p.name, Value: p.outer, Grad: p.change, Placement: given.Placement}, tensor.Copy(p.outer, value)
}

// start takes this rank's own error, if it has one, of which all ranks must learn.
func (a *Averager) start(ctx context.Context, g *c10d.Group, localErr error) (err error) {
	if g == nil {
		return invalid("the group is nil")
	}
	if err := a.leaveGroup(); err != nil {
		localErr = cmp.Or(localErr, err)
	}
	m := module.Of(a.module.Params, a.module.Buffers)
	lines := append(m.Describe(), a.cfg.describe()...)
	comparisons := []agree.Comparison{agree.In(g, lines)}
	for _, divider := range m.Groups() {
		if localErr == nil && len(module.Intersection(divider, g)) > 1 {
			localErr = fmt.Errorf("ranks of %q hold different parts of a parameter: pass the group of the replicas alone", g.Name())
		}
		comparisons = append(comparisons, agree.In(divider, lines))
	}
	if err := agree.SameInAll(ctx, localErr, comparisons...); err != nil {
		return fmt.Errorf("localsgd: %w", err)
	}
	// The averager compares the replicas itself, with the rest of its state.
	if a.ddp, err = ddp.New(ctx, g, a.outer, ddp.Config{Hook: a.cfg.Hook, MayDiffer: true}); err != nil {
		return fmt.Errorf("localsgd: %w", err)
	}
	a.group = g
	return a.abort(a.beginRound())
}

func (a *Averager) leaveGroup() error {
	d := a.ddp
	if a.group, a.ddp = nil, nil; d == nil {
		return nil
	}
	return d.Close()
}
