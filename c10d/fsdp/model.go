package fsdp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/c10d/checkpoint"
	"github.com/goc10d/goc10d/c10d/ddp"
	"github.com/goc10d/goc10d/c10d/mesh"
	"github.com/goc10d/goc10d/c10d/optim"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// A Model is one rank's part of a sharded model and of its optimiser. It is for one goroutine at a time.
type Model struct {
	group     *c10d.Group
	cfg       Config
	optimizer *optim.Optimizer
	params    []*param          // once each
	byName    map[string]*param // tied names too
	mode      mode

	dividers         []*c10d.Group  // the groups of the Placements
	outside          []*c10d.Group  // those of them that lie within neither group nor the Replicas
	shards, replicas module.Holders // of the whole parameters, and of each part
	steps            int
	rate             module.Rate // in the optimiser's state

	list    []tensor.Tensor                // room for the argument of one List call
	scratch map[tensor.DType]tensor.Tensor // for add
	owned   []tensor.Tensor
	closed  bool
}

func newModel(g *c10d.Group, cfg Config) *Model {
	return &Model{group: g, cfg: cfg, byName: map[string]*param{}, scratch: map[tensor.DType]tensor.Tensor{}}
}

// A mode is what differs between a model from Wrap, which has a [wrapper], and one from New, which has a [sharder].
type mode interface {
	// checkIdle refuses a Step or Close that is called from within one of the model's own methods.
	checkIdle() error
	// lacks reports whether this rank has no gradient of a parameter for the coming step.
	lacks(p *param) bool
	// step averages the gradients that are left, and updates the parameters that some rank has used.
	step(ctx context.Context) error
	// state returns the parameters and buffers.
	state() map[string]checkpoint.Shard
	// drain lets the collectives that run in the background end. The next collective reports a failure of theirs.
	drain()
}

// A param is this rank's rows of a parameter. A scalar counts as one row.
type param struct {
	index            int // in the model
	name             string
	dtype            tensor.DType
	shape            []int // that of all its rows
	placement        mesh.Placement
	shards, replicas *c10d.Group // the ranks with its other rows, and those with the same; the second may be nil
	trains           bool
	value, grad      tensor.Tensor

	// These are since the last step.
	hasGrad bool // grad holds an average
	used    bool // this rank has computed a gradient
	skipped bool // it has none in the next pass or step
}

func (p *param) rows() int {
	if len(p.shape) == 0 {
		return 1
	}
	return p.shape[0]
}

// shardShape returns the shape of this rank's rows.
func (p *param) shardShape() []int {
	_, rows := mesh.Chunk(p.rows(), p.shards.Size(), p.shards.Rank())
	return append([]int{rows}, p.shape[min(1, len(p.shape)):]...)
}

// addParam adds a parameter that has no memory yet.
func (m *Model) addParam(name string, dtype tensor.DType, shape []int, placement mesh.Placement, trains bool) *param {
	p := &param{
		index: len(m.params), name: name, dtype: dtype, shape: slices.Clone(shape), trains: trains,
		placement: placement, shards: m.shards.Of(placement), replicas: m.replicas.Of(placement),
	}
	m.params, m.byName[name] = append(m.params, p), p
	return p
}

// makeOptimizer is collective. The optimiser checks the names of other tensors too, against Tied and those of its state.
func (m *Model) makeOptimizer(ctx context.Context, rule optim.Rule, otherNames []string) (err error) {
	var shards []ddp.Param
	beyondShards := module.Outside(m.dividers, m.group)
	for _, p := range m.params {
		shard := ddp.Param{Name: p.name, Value: p.value, Grad: p.grad}
		// To the optimiser, parts that lie within the group of the shards are just more shards.
		if slices.Contains(beyondShards, p.placement.Group) {
			shard.Placement = p.placement
		}
		shards = append(shards, shard)
	}
	for _, name := range otherNames {
		shards = append(shards, ddp.Param{Name: name, Value: tensor.Of([]bool{})})
	}
	m.optimizer, err = optim.NewWithConfig(ctx, shards, rule, optim.Config{
		NoDecay: m.cfg.NoDecay, RuleFor: m.cfg.RuleFor, MaxNorm: m.cfg.MaxNorm, SkipNonFinite: m.cfg.SkipNonFinite,
		Shards: m.group, Stages: m.cfg.Stages, Tied: m.cfg.Tied,
	})
	if m.cfg.Replicas != nil {
		err = cmp.Or(err, agree.Error(ctx, m.cfg.Replicas, err))
	}
	if first := slices.IndexFunc(m.params, func(p *param) bool { return p.trains }); err == nil && first >= 0 {
		m.rate, err = tensor.Data[float64](m.optimizer.State()[m.params[first].name+module.RateSuffix])
	}
	return err
}

func (m *Model) allocate(device tensor.Device, dtype tensor.DType, shape ...int) (tensor.Tensor, error) {
	t, err := tensor.New(device, dtype, shape...)
	m.owned = append(m.owned, t)
	return t, err
}

// SetLR sets the learning rate of the following steps, as part of State. Step refuses shards or replicas that have set different ones.
func (m *Model) SetLR(lr float64) error { return m.optimizer.SetLR(lr) }

// Stats describes the last step, and is the same on all ranks.
func (m *Model) Stats() optim.Stats { return m.optimizer.Stats() }

// Skip says that this rank has no gradient for a parameter: after [Wrap] in the next step, and after [New]
// in the running or next backward pass of its unit. It counts as zeros. If no rank has had one, Step
// leaves the parameter and its state alone, as it does those of a unit that had no backward pass.
func (m *Model) Skip(name string) error {
	p, err := m.find(name)
	if err == nil {
		p.skipped = true
	}
	return err
}

func (m *Model) find(name string) (*param, error) {
	switch p := m.byName[name]; {
	case m.closed:
		return nil, errClosed
	case p == nil || !p.trains:
		return nil, invalid("no parameter that trains has the name %q", name)
	default:
		return p, nil
	}
}

// Close frees the model's memory, with the tensors that State has returned for it, and leaves the groups open.
// It may be repeated. Later calls return [c10d.ErrClosed].
func (m *Model) Close() (err error) {
	if m.closed {
		return nil
	} else if err := m.mode.checkIdle(); err != nil {
		return err
	}
	m.mode.drain()
	if m.optimizer != nil {
		err = m.optimizer.Close()
	}
	err = errors.Join(err, tensorutil.FreeAll(m.owned...), m.shards.Close(), m.replicas.Close())
	*m = Model{optimizer: m.optimizer, closed: true}
	return err
}

var (
	errClosed   = fault.Newf(c10d.ErrClosed, "fsdp: used after Close")
	errNilGroup = invalid("the group is nil")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("fsdp: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}
