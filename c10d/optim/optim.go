// Package optim updates parameters by SGD, Adam or AdamW, with PyTorch's arithmetic, or by a rule of the program's own.
//
//	o, err := optim.New(params, optim.AdamW{LR: 1e-3, WeightDecay: 0.01})
//	// After each backward pass, and with DDP after Sync:
//	err = o.Step(ctx)
//
// An update is one pass over a parameter, and its bits do not depend on the processor or on how the
// parameter is sharded. Package fsdp divides an optimiser among ranks.
package optim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// Config holds what an optimiser does besides its rule. The zero value is nothing.
type Config struct {
	// NoDecay reports the parameters that weight decay leaves alone, such as biases.
	NoDecay func(name string) bool
	// RuleFor gives a parameter a rule of its own, with another rate, decay or algorithm, or returns nil for the
	// optimiser's. The norm still spans all parameters, and [Optimizer.SetLR] scales all rates alike.
	RuleFor func(name string) Rule
	// MaxNorm scales all gradients down together, if need be, so that their 2-norm is at most this.
	MaxNorm float64
	// SkipNonFinite makes a step do nothing if any gradient is infinite or NaN.
	SkipNonFinite bool

	// Shards is the group of the ranks that hold the other parts of every one of these parameters, and
	// Stages that of the ranks with parameters of other names, as in a pipeline. The norm spans both, and the
	// group of each Placement, so that all their ranks clip and skip alike. Replicas, as under DDP,
	// need neither: they have the same gradients.
	Shards, Stages *c10d.Group
	// Tied names the parameters that several Stages hold, such as an embedding that is also the output layer.
	// They start as the first such stage's, their gradients are summed, and the norm counts them once.
	// Those stages need the same rule, NoDecay and rate.
	Tied []string
}

// An Optimizer keeps the state of a rule for some parameters. It is for one goroutine at a time.
type Optimizer struct {
	rule      settings
	cfg       Config
	params    []*param          // those that train, once each
	byName    map[string]*param // nil for a frozen one
	divisions []division
	steps     int
	hasRates  bool // completeRates has run for the next step
	stats     Stats
	scratch   []float64 // for Elementwise rules
	closed    bool
}

type param struct {
	name        string
	value, grad tensor.Tensor
	placement   mesh.Placement
	rule        *settings
	state       []tensor.Tensor // the master if it has one, then the rule's moments
	rate        module.Rate     // what SetLR was given
	rateScale   float64         // its rule's rate over the optimiser's
	step        []float32       // one element, as PyTorch keeps it
	decays      bool
	skipped     bool        // in the next step, or already updated in it
	holders     *c10d.Group // the stages that have it, if it is tied across them
}

// New returns an optimiser for the params that have a Grad, with all its state allocated and zero. They
// need names of their own, and are floats, on any device and in any layout. Those tied to
// one Value share one Grad, and go by the first name. With a Placement, New is collective over its group.
//
// For a bfloat16 or float16 parameter the optimiser keeps a float32 master, which it updates and rounds into
// the Value. The program may still load or set the Value at any time: the next step starts from what it finds there.
func New(params []ddp.Param, rule Rule) (*Optimizer, error) {
	return NewWithConfig(context.Background(), params, rule, Config{})
}

// NewWithConfig is like [New]. It is collective over the groups in cfg too, and fails on all their ranks or on none.
func NewWithConfig(ctx context.Context, params []ddp.Param, rule Rule, cfg Config) (*Optimizer, error) {
	o := &Optimizer{cfg: cfg, byName: map[string]*param{}}
	m := module.Of(params, []ddp.Buffer{})
	for _, g := range m.Groups() {
		o.divisions = append(o.divisions, division{group: g})
	}
	err := o.agree(ctx, cmp.Or(o.adopt(m, rule), o.checkPlacements(m)))
	if err == nil {
		o.describeDivisions()
		err = o.joinStages(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}

func (o *Optimizer) adopt(m module.Module, rule Rule) (err error) {
	if o.rule, err = settingsOf(rule); err != nil {
		return err
	}
	owners, err := m.Owners()
	if err = cmp.Or(err, checkBelow("MaxNorm", o.cfg.MaxNorm, math.Inf(1))); err != nil {
		return err
	}
	if !m.Trains() && o.cfg.Stages == nil {
		return module.ErrNothingToTrain
	}
	for i, given := range m.Params {
		if o.byName[given.Name] = o.byName[m.Name(owners[i])]; !tensorutil.IsSet(given.Grad) {
			continue
		}
		rule, err := o.ruleFor(given.Name)
		if err != nil {
			return fmt.Errorf("RuleFor(%q): %w", given.Name, err)
		}
		if owners[i] == i {
			err = o.add(given, rule)
		} else if first := o.byName[given.Name]; rule != &o.rule && rule.describe() != first.rule.describe() {
			err = fmt.Errorf("%q is tied to %q, but RuleFor gives it another rule", given.Name, first.name)
		}
		if err != nil {
			return err
		}
	}
	for name := range o.State() {
		if _, taken := o.byName[name]; taken {
			return fmt.Errorf("parameter %q has the name of another's state: rename it", name)
		}
	}
	return nil
}

func (o *Optimizer) ruleFor(name string) (*settings, error) {
	var rule Rule
	if o.cfg.RuleFor != nil {
		rule = o.cfg.RuleFor(name)
	}
	if rule == nil {
		return &o.rule, nil
	}
	s, err := settingsOf(rule)
	if err == nil && s.LR == 0 && o.rule.LR != 0 {
		err = errors.New("the rule has no LR, so the parameter would never change: give it one, or freeze the parameter by leaving out its Grad")
	}
	return &s, err
}

func (o *Optimizer) add(given module.Param, rule *settings) error {
	p := &param{name: given.Name, value: given.Value, grad: given.Grad, placement: given.Placement,
		rule: rule, rate: module.Rate{0}, rateScale: 1, step: []float32{0}}
	if rule.LR != o.rule.LR {
		p.rateScale = rule.LR / o.rule.LR
	}
	p.decays = o.cfg.NoDecay == nil || !o.cfg.NoDecay(p.name)
	o.params, o.byName[p.name] = append(o.params, p), p
	return p.allocateState()
}

// agree makes one rank's error that of all, and compares what decides a step.
func (o *Optimizer) agree(ctx context.Context, err error) error {
	common := []string{fmt.Sprint("MaxNorm ", o.cfg.MaxNorm), fmt.Sprint("SkipNonFinite ", o.cfg.SkipNonFinite), fmt.Sprintf("Tied %q", o.cfg.Tied)}
	var comparisons []agree.Comparison
	if o.cfg.Shards != nil || len(o.divisions) > 0 {
		lines := append(slices.Clip(common), o.rule.describe())
		for _, p := range o.params {
			if lines = append(lines, p.describe()); p.rule != &o.rule {
				lines = append(lines, p.describeRule())
			}
		}
		lines = append(lines, "no more parameters")
		comparisons = append(comparisons, agree.In(o.cfg.Shards, lines))
		for _, d := range o.divisions {
			comparisons = append(comparisons, agree.In(d.group, lines))
		}
	} else if o.cfg.Stages == nil && err != nil {
		return invalid("%w", err)
	}
	if err := agree.SameInAll(ctx, err, append(comparisons, agree.In(o.cfg.Stages, common))...); err != nil {
		return fmt.Errorf("optim: %w", err)
	}
	return nil
}

// describe leaves out the shape, which differs between shards.
func (p *param) describe() string {
	line := fmt.Sprintf("%q as %v", p.name, p.value.DType())
	if !p.decays {
		line += " under NoDecay"
	}
	if g := module.GroupOf(p.placement); g != nil {
		line += fmt.Sprintf(", placed in %d parts of %d along dimension %d", g.Size(), p.placement.Length, p.placement.Dim)
	}
	return line
}

func (p *param) describeRule() string {
	line := fmt.Sprintf("%s for %q", p.rule.describe(), p.name)
	if p.rateScale != 1 {
		line += fmt.Sprintf(", at %v times the optimiser's rate", p.rateScale)
	}
	return line
}

// checkRate refuses a rate from SetLR, or from a checkpoint, that p cannot follow.
func (p *param) checkRate(what string, lr float64) error {
	if math.IsInf(p.rateScale, 0) {
		return fmt.Errorf("%s cannot scale the rate that RuleFor gives %q, since the optimiser's own rule has no LR: set that", what, p.name)
	}
	return checkBelow(what, lr, math.Inf(1))
}

// SetLR sets the learning rate of the following steps, in place of the rule's. A rule from [Config.RuleFor] keeps
// the ratio of its rate to that of the optimiser's own rule. The rate is part of [Optimizer.State].
// Step refuses ranks that set different rates for the parts of one parameter, or for a tied one.
func (o *Optimizer) SetLR(lr float64) error {
	if o.closed {
		return errClosed
	}
	if err := checkBelow("the learning rate", lr, math.Inf(1)); err != nil {
		return invalid("%w", err)
	}
	for _, p := range o.params {
		if err := p.checkRate("SetLR", lr); err != nil {
			return invalid("%w", err)
		}
	}
	for _, p := range o.params {
		p.rate[0] = cmp.Or(lr, Zero)
	}
	return nil
}

// SetGrad says that a parameter's gradient now lies in grad, for frameworks that allocate gradients anew.
func (o *Optimizer) SetGrad(name string, grad tensor.Tensor) error {
	p, err := o.find(name)
	if err != nil {
		return err
	}
	if err := module.CheckGrad(grad, p.value); err != nil {
		return invalid("parameter %q: %w", name, err)
	}
	p.grad = grad
	return nil
}

// SetValue says that a parameter now lies in value, for frameworks that move their weights. Its state stays as it is.
func (o *Optimizer) SetValue(name string, value tensor.Tensor) error {
	p, err := o.find(name)
	if err != nil {
		return err
	}
	if err := module.CheckMoved(value, p.value); err != nil {
		return invalid("parameter %q: %w", name, err)
	}
	p.value = value
	o.describeDivisions()
	return nil
}

// Skip says that a parameter has no gradient in the next step, which then leaves it and its state alone, as
// PyTorch does. A gradient of zeros would still decay it. One that is tied across stages, or
// has a Placement, is skipped only if all the ranks concerned say so.
func (o *Optimizer) Skip(name string) error {
	p, err := o.find(name)
	if err == nil {
		p.skipped = true
	}
	return err
}

func (o *Optimizer) find(name string) (*param, error) {
	switch p, known := o.byName[name]; {
	case o.closed:
		return nil, errClosed
	case !known:
		return nil, invalid("no parameter has the name %q", name)
	case p == nil:
		return nil, invalid("parameter %q is frozen", name)
	default:
		return p, nil
	}
}

// Close frees the state, and the groups of tied parameters. It may be repeated. On the CPU and
// without ties, the garbage collector does as well.
func (o *Optimizer) Close() (err error) {
	for _, p := range o.params {
		if err = errors.Join(err, tensorutil.FreeAll(p.state...)); p.holders != nil {
			err = errors.Join(err, p.holders.Close())
		}
	}
	o.closed, o.params = true, nil
	return err
}

var errClosed = fault.Newf(c10d.ErrClosed, "optim: used after Close")

func invalid(format string, args ...any) error {
	return fmt.Errorf("optim: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}
