package fsdp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"unsafe"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// A Unit is a part of a model whose parameters are needed together, such as one layer.
type Unit struct {
	Name   string // for errors
	Params []Param
	// Init fills the whole parameters, which start as zeros of their own types. Only the first rank calls it, and the first
	// that holds each part, for one unit at a time. Without it they stay zero, as for a model that is to be loaded.
	Init func(values []tensor.Tensor) error
}

// A Param describes a parameter that the model is to own. The same Name in several units is one tied
// parameter, whose gradients add up. It has the value from the first of those units.
type Param struct {
	Name   string
	DType  tensor.DType // a float type, unless it is frozen
	Shape  []int
	Frozen bool
	// Placement says that Shape is that of this rank's part of a larger tensor. Passes borrow the part, and
	// its shards and replicas are the ranks that hold the same part.
	Placement mesh.Placement
}

// New shards parameters, gradients and the optimiser's state, as stage 3 of ZeRO does. Beside its
// rows of those, a rank holds buffers of the size of the largest unit: for the parameters in use, for
// their gradients, and for the next unit, which is fetched meanwhile. Shards on the CPUs of one host do without
// the third. Small tensors, and those that change their type to travel, need memory in which to do so too.
//
// New is collective. If a rank's arguments are bad, or if ranks differ, every rank gets an error and the groups stay usable.
func New(ctx context.Context, g *c10d.Group, units []Unit, rule optim.Rule, cfg Config) (*Model, error) {
	if g == nil {
		return nil, errNilGroup
	}
	m := newModel(g, cfg)
	s := &sharder{Model: m}
	m.mode = s
	var names []string
	for _, u := range units {
		for _, p := range u.Params {
			names, m.dividers = append(names, p.Name), module.AddGroup(m.dividers, p.Placement)
		}
	}
	err := m.formGroups(ctx, append(m.describeUnits(units), cfg.describe(rule, names)...), cmp.Or(cfg.validate(), checkUnits(units)))
	if err == nil {
		err = s.choosePrefetching(ctx)
	}
	var memory tensor.Tensor
	if err == nil {
		memory, err = s.allocateUnits(units)
		err = m.agree(ctx, nil, err)
	}
	if err == nil {
		err = s.initialize(ctx, units, memory)
	}
	if err == nil {
		err = m.makeOptimizer(ctx, rule, nil)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// A sharder is the mode of a model from New.
type sharder struct {
	*Model
	prefetcher
	units []*lentUnit

	inPass bool
	lent   [2][]tensor.Tensor // room for the arguments of a pass
	noSync map[call]bool      // inside NoSync, the calls that the ranks have agreed on so far; else nil
}

// A lentUnit is a unit of a model from New.
type lentUnit struct {
	unit
	name    string
	buffers []views // its values in each of the buffers that all units share
	grads   views   // in the buffer that all units share
	current *views  // where its whole values are, or are on their way to; nil if nowhere

	// These get memory of their own once NoSync needs them.
	kept, sums views
	hasSums    bool // sums holds gradients that are yet to be sent
}

func (s *sharder) checkIdle() error {
	switch {
	case s.inPass:
		return errInsidePass
	case s.noSync != nil:
		return invalid("Step and Close cannot be called inside NoSync: call them once it has returned")
	}
	return nil
}

func (s *sharder) lacks(p *param) bool { return !p.used }

func (s *sharder) step(ctx context.Context) error {
	s.endStep()
	for _, u := range s.units {
		if err := s.sendSums(ctx, u); err != nil {
			return err
		}
	}
	return s.updateShards(ctx)
}

func (p Param) describe() string {
	text := fmt.Sprintf("%q %v%s", p.Name, p.DType, module.DescribeShape(p.Placement, p.Shape))
	if p.Frozen {
		text += ", frozen"
	}
	return text
}

// bytes fails if p describes no tensor.
func (p Param) bytes() (int, error) {
	described, err := tensor.Wrap(unsafe.Pointer(&p), tensor.CPU, p.DType, p.Shape, nil)
	return described.Bytes(), err
}

func checkUnits(units []Unit) error {
	if len(units) == 0 {
		return errors.New("there are no units")
	}
	known, lastUnit := map[string]Param{}, map[string]int{}
	for i, u := range units {
		for _, p := range u.Params {
			first, isTied := known[p.Name]
			_, err := p.bytes()
			switch err = cmp.Or(err, module.CheckPlacement(p.Placement, p.Shape)); {
			case p.Name == "":
				return fmt.Errorf("unit %d (%q) has a parameter without a name", i, u.Name)
			case err != nil:
				return fmt.Errorf("parameter %q: %w", p.Name, err)
			case isTied && lastUnit[p.Name] == i:
				return fmt.Errorf("unit %d (%q) lists %q twice", i, u.Name, p.Name)
			case isTied && (first.describe() != p.describe() || module.GroupOf(first.Placement) != module.GroupOf(p.Placement)):
				return fmt.Errorf("one name ties %v in unit %d to %v in unit %d: make them alike, or rename one", first.describe(), lastUnit[p.Name], p.describe(), i)
			}
			known[p.Name], lastUnit[p.Name] = p, i
		}
	}
	return nil
}

func (m *Model) describeUnits(units []Unit) (lines []string) {
	for i, u := range units {
		for _, p := range u.Params {
			lines = append(lines, fmt.Sprintf("%v%s in unit %d", p.describe(), module.DescribeGroup(m.dividers, p.Placement), i))
		}
		lines = append(lines, fmt.Sprintf("no more parameters in unit %d", i))
	}
	return append(lines, "no more units")
}

// allocateUnits returns the memory of the buffers, which also has room for any unit in its own types.
func (s *sharder) allocateUnits(units []Unit) (memory tensor.Tensor, err error) {
	lentBytes, ownBytes := 0, 0
	for _, given := range units {
		u := &lentUnit{name: given.Name}
		for _, described := range given.Params {
			if s.byName[described.Name] == nil { // so tied memory has one owner
				s.addParam(described.Name, described.DType, described.Shape, described.Placement, !described.Frozen)
			}
			u.params = append(u.params, s.byName[described.Name])
		}
		s.units = append(s.units, u)
		lentBytes, ownBytes = max(lentBytes, u.bytes(s.valueType)), max(ownBytes, u.bytes(ownType))
	}
	if s.holders = make([]*lentUnit, 1); s.prefetches && len(units) > 1 {
		s.holders = append(s.holders, nil)
	}
	if memory, err = s.allocate(s.cfg.Device, tensor.Uint8, max(ownBytes, (1+len(s.holders))*lentBytes)); err != nil {
		return memory, fmt.Errorf("the buffers for the largest unit: %w", err)
	}
	var plain []*unit
	for _, u := range s.units {
		if err := s.placeUnit(u, memory, lentBytes); err != nil {
			return memory, err
		}
		plain = append(plain, &u.unit)
	}
	return memory, cmp.Or(s.allocateShards(), s.placeBuckets(plain, s.prefetches))
}

// placeUnit makes a unit's views of the buffers, which follow each other in memory, and its buckets.
func (s *sharder) placeUnit(u *lentUnit, memory tensor.Tensor, bufferBytes int) (err error) {
	memory = flat(memory)
	if u.grads, err = u.viewsIn(memory, s.gradType); err != nil {
		return err
	}
	u.buffers = make([]views, len(s.holders))
	for i := range u.buffers {
		if u.buffers[i], err = u.viewsIn(elements(memory, (1+i)*bufferBytes, bufferBytes), s.valueType); err != nil {
			return err
		}
	}
	return s.assignBuckets(&u.unit, u.buffers[0].fulls, u.grads.fulls, s.cfg.Wire)
}

// These give the type in which a parameter's value or gradient is held, or 0 for none.
func ownType(p *param) tensor.DType                { return p.dtype }
func (s *sharder) valueType(p *param) tensor.DType { return narrowed(p.dtype, s.cfg.Compute) }

func (s *sharder) gradType(p *param) tensor.DType {
	if !p.trains {
		return 0
	}
	return s.valueType(p)
}

func (s *sharder) allocateShards() (err error) {
	for _, p := range s.params {
		if p.value, err = s.allocate(s.cfg.Device, p.dtype, p.shardShape()...); err == nil && p.trains {
			p.grad, err = s.allocate(s.cfg.Device, p.dtype, p.shardShape()...)
		}
		if err != nil {
			return fmt.Errorf("parameter %q: %w", p.name, err)
		}
	}
	return nil
}
