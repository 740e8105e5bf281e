package ddp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/facade/agree"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// A DDP averages the gradients of one module over a group. Its methods may be called from any
// goroutine, and run one at a time.
type DDP struct {
	group   *c10d.Group
	forward func(context.Context, ...tensor.Tensor) ([]tensor.Tensor, error)
	module  module.Module // without what is ignored, and without the gradients, which may move
	cfg     Config
	onHost  bool // all ranks have their gradients there, so all choose the same collectives

	holders module.Holders     // of the whole tensors, which is group, and of each part
	outside []*c10d.Group      // the groups of Placements that have ranks outside group
	samples [][]module.Replica // for each of the holders' groups

	mu      sync.Mutex
	slots   []*slot   // by parameter; nil for a frozen or ignored one
	order   []*slot   // the distinct ones, in the order in which they were put in buckets
	buckets []*bucket // in the order of reduction, which is the same on every rank
	step    step
	stats   Stats

	steps        int             // so far
	samplesDue   bool            // whether the replicas are yet to be compared
	rebuildTries int             // the steps that may yet show the order of arrival
	latest       int             // a rank that took part in the last step
	accumulating int             // the calls of NoSync that are running
	buffersDue   bool            // whether the next Forward broadcasts the buffers
	moved        []tensor.Tensor // the copies that the last Forward made
	closed       bool
}

// New checks that all ranks have the same module, and gives them rank 0's parameters and buffers. A part
// gets the value of the first rank that holds it. New is collective over the groups of the Placements
// too, whose ranks get equal values of the parameters that are whole.
//
// If a rank differs in a name, shape or dtype, in what is frozen or tied, or in cfg, every rank gets
// [c10d.ErrMismatch] with the first difference. If a rank's module or cfg is unusable, every rank
// gets [c10d.ErrInvalid]. In both cases no tensor has changed and the group stays usable.
func New(ctx context.Context, g *c10d.Group, m Module, cfg Config) (*DDP, error) {
	return build(ctx, g, m, cfg, nil)
}

// build is New for a caller that may have found an error of its own, of which all ranks must learn.
func build(ctx context.Context, g *c10d.Group, given Module, cfg Config, localErr error) (*DDP, error) {
	if g == nil {
		return nil, errNilGroup
	}
	m := given.without(cfg)
	cfg.DeviceIDs = slices.Clone(cfg.DeviceIDs)
	d := &DDP{group: g, forward: given.Forward, module: m, cfg: cfg, outside: module.Outside(m.Groups(), g), buffersDue: true}
	localErr = cmp.Or(localErr, cfg.validate(), checkPresent(m, cfg), checkGrads(m, cfg), checkDevices(m, cfg), checkPlacements(g, m, cfg))
	lines := append(m.Describe(), cfg.describe()...)
	comparisons := []agree.Comparison{agree.In(g, lines)}
	for _, other := range d.outside {
		comparisons = append(comparisons, agree.In(other, lines))
	}
	if err := agree.SameInAll(ctx, localErr, comparisons...); err != nil {
		return nil, fmt.Errorf("ddp: %w", err)
	}
	if err := d.start(ctx); err != nil {
		return nil, errors.Join(d.abort("starting", err), d.Close())
	}
	return d, nil
}

// start makes the replicas equal, and the buckets.
func (d *DDP) start(ctx context.Context) (err error) {
	m := d.module
	if d.holders, err = module.SplitHolders(ctx, d.group, m.Groups()); err != nil {
		return err
	}
	if err := d.equalize(ctx); err != nil {
		return fmt.Errorf("broadcasting the module: %w", err)
	}
	onDevice, err := agree.Any(ctx, d.group, slices.ContainsFunc(m.Grads(), func(t tensor.Tensor) bool { return t.Device() != tensor.CPU }))
	if err != nil {
		return err
	}
	if d.onHost = !onDevice; !d.cfg.BucketViews {
		d.rebuildTries = rebuildTries
	}
	d.slots, d.order = newSlots(m.Grads())
	for _, s := range d.order {
		s.group = d.holders.Of(m.Params[s.params[0]].Placement)
	}
	for i := range m.Params {
		m.Params[i].Grad = tensor.Tensor{}
	}
	d.takeSamples()
	if err := d.makeBuckets(ctx); err != nil {
		return fmt.Errorf("making buckets: %w", err)
	}
	d.resetStep()
	return nil
}

// Grad returns the gradient of Params[param]: with Config.BucketViews a view that is valid until
// Close, and otherwise the tensor that was last given for it.
func (d *DDP) Grad(param int) (tensor.Tensor, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.slotOf(param)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return s.grad, nil
}

// SetGrad says that the gradient of Params[param] now lies in grad, for frameworks that allocate
// gradients anew at every step. It comes before Ready, and involves no other rank. grad must not
// overlap another parameter's gradient. A shared gradient moves for all its parameters, and keeps
// the shape of the first of them.
func (d *DDP) SetGrad(param int, grad tensor.Tensor) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	s, err := d.slotOf(param)
	switch {
	case err != nil:
		return err
	case d.cfg.BucketViews:
		return invalid("with BucketViews a gradient never moves: write to the view that Grad returns")
	case s.awaited == 0:
		return invalid("%s is marked as ready, so its gradient cannot move before Sync", d.module.Label(param))
	}
	if err := module.CheckGrad(grad, s.grad); err != nil {
		return invalid("%s: %w", d.module.Label(param), err)
	}
	s.grad = grad
	return nil
}

func (d *DDP) slotOf(param int) (*slot, error) {
	switch {
	case d.closed:
		return nil, errClosed
	case param < 0 || param >= len(d.slots):
		return nil, invalid("no parameter %d in a module of %d", param, len(d.slots))
	case d.slots[param] == nil:
		return nil, invalid("%s is frozen or ignored", d.module.Label(param))
	}
	return d.slots[param], nil
}

// abort breaks the groups and returns the cause. Peers that were left alone would wait for buckets
// that never come, or pair them with this rank's next collective.
func (d *DDP) abort(doing string, err error) error {
	if err == nil {
		return nil
	}
	return agree.Break(fmt.Errorf("ddp: %s: %w", doing, err), slices.Concat([]*c10d.Group{d.group}, d.holders.Groups, d.module.Groups())...)
}

// Close frees the buckets, with any views of them, and can be repeated. Later calls to the other
// methods return [c10d.ErrClosed]. It involves no other rank and leaves the group open, unless a
// bucket has started and Sync has not followed: that breaks the group.
func (d *DDP) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if w := d.step.worker; w != nil {
		_ = d.abort("Close", errors.New("closed between Ready and Sync")) // the peers report it
		_, _ = w.finish(context.Background())                             // it can only report that abort
		d.resetStep()
	}
	owned := append(d.bucketMemory(), d.moved...)
	for _, s := range d.order {
		owned = append(owned, s.saved)
	}
	d.closed, d.step, d.slots, d.order, d.buckets, d.moved = true, step{}, nil, nil, nil, nil
	return errors.Join(tensorutil.FreeAll(owned...), d.holders.Close())
}

var (
	errClosed   = fault.Newf(c10d.ErrClosed, "ddp: used after Close")
	errNilGroup = invalid("the group is nil")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("ddp: %w: %w", c10d.ErrInvalid, fmt.Errorf(format, args...))
}
