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
	"github.com/goc10d/goc10d/internal/module"
	"github.com/goc10d/goc10d/tensor"
)

// A Unit is a part of a model whose parameters are needed together, such as one layer.
type Unit struct {
	Name   string // for errors
	Params []Param
	// Init fills the whole parameters, which start as zeros. Only the first rank calls it, and the first
	// that holds each part, for one unit at a time. Without it they stay zero, as for a model that is to be loaded.
	Init func(values []tensor.Tensor) error
}

// A Param describes a parameter that the model is to own. The same Name in several units is one tied
// parameter, whose gradients add up. It has the value from the first of those units.
type Param struct {
	Name   string
	DType  tensor.DType // float32 or float64, unless it is frozen
	Shape  []int
	Frozen bool
	// Placement says that Shape is that of this rank's part of a larger tensor. Passes borrow the part, and
	// its shards and replicas are the ranks that hold the same part.
	Placement mesh.Placement
}

// New shards parameters, gradients and the optimiser's state, as stage 3 of ZeRO does. Beside its
// rows of those, a rank holds three buffers of the size of the largest unit: for the parameters in
// use, for their gradients, and for the next unit, which is fetched meanwhile. Small tensors, and all
// under [Config.Wire], need memory in which to travel too.
//
// New is collective. If a rank's arguments are bad, or if ranks differ, every rank gets an error and the groups stay usable.
func New(ctx context.Context, g *c10d.Group, units []Unit, rule optim.Rule, cfg Config) (*Model, error) {
	if g == nil {
		return nil, errNilGroup
	}
	m := &Model{group: g, cfg: cfg, byName: map[string]*param{}, lender: newLender()}
	var names []string
	for _, u := range units {
		for _, p := range u.Params {
			names, m.dividers = append(names, p.Name), module.AddGroup(m.dividers, p.Placement)
		}
	}
	err := m.formGroups(ctx, append(m.describeUnits(units), cfg.describe(rule, names)...), cmp.Or(cfg.validate(), checkUnits(units)))
	if err == nil {
		err = m.agree(ctx, nil, m.allocateUnits(units))
	}
	if err == nil {
		err = m.initialize(ctx, units)
	}
	if err == nil {
		err = m.makeOptimizer(ctx, rule)
	}
	if err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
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

func (m *Model) allocateUnits(units []Unit) (err error) {
	largest := 0
	for _, u := range units {
		total := 1 // so that an empty tensor does not point past the end
		for _, p := range u.Params {
			bytes, _ := p.bytes()
			total += aligned(bytes)
		}
		largest = max(largest, total)
	}
	var buffers [3]tensor.Tensor // the gradients, and twice the values
	for i := range min(len(buffers), 1+len(units)) {
		if buffers[i], err = m.allocate(m.cfg.Device, tensor.Uint8, largest); err != nil {
			return fmt.Errorf("a buffer for the largest unit: %w", err)
		}
	}
	for _, given := range units {
		u := &unit{name: given.Name}
		if u.grads, err = m.viewsIn(buffers[0], given.Params); err != nil {
			return err
		}
		for i := range min(len(u.values), len(units)) {
			if u.values[i], err = m.viewsIn(buffers[1+i], given.Params); err != nil {
				return err
			}
		}
		for i, described := range given.Params {
			p, err := m.shardOf(described)
			if err != nil {
				return fmt.Errorf("parameter %q: %w", described.Name, err)
			}
			if u.params = append(u.params, p); !p.trains {
				u.grads[i] = whole{}
			}
		}
		m.units = append(m.units, u)
	}
	return m.makeBuckets()
}

func (m *Model) viewsIn(buffer tensor.Tensor, params []Param) (views []whole, _ error) {
	at := 0
	for _, p := range params {
		view, err := viewAt(buffer, at, p.DType, p.Shape...)
		if err != nil {
			return nil, err
		}
		views, at = append(views, cut(m.shards.Of(p.Placement), view)), at+aligned(view.Bytes())
	}
	return views, nil
}

// shardOf allocates a parameter's shards when it first meets its name, so tied memory has one owner.
func (m *Model) shardOf(described Param) (p *param, err error) {
	if p = m.byName[described.Name]; p != nil {
		return p, nil
	}
	p = m.addParam(described.Name, described.Shape, described.Placement, !described.Frozen)
	_, rows := mesh.Chunk(p.rows(), p.shards.Size(), p.shards.Rank())
	shape := append([]int{rows}, p.shape[min(1, len(p.shape)):]...)
	if p.value, err = m.allocate(m.cfg.Device, described.DType, shape...); err == nil && p.trains {
		p.grad, err = m.allocate(m.cfg.Device, described.DType, shape...)
	}
	return p, err
}
