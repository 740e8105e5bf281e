package ddp

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// PyTorch's sizes. The first bucket is small so that communication starts early.
const (
	firstBucketBytes     = 1 << 20
	laterBucketBytes     = 25 << 20
	broadcastBufferBytes = 250 << 20
)

// Config tunes a DDP. The zero value suits most models. All ranks pass the same.
type Config struct {
	// BucketBytes is the size at which a bucket of gradients counts as full. A gradient is never
	// split, so a bucket can be larger. Zero means 1 MiB for the first bucket and 25 MiB for the rest.
	BucketBytes int
}

func (c Config) validate() error {
	if c.BucketBytes < 0 {
		return fmt.Errorf("BucketBytes is negative: %d", c.BucketBytes)
	}
	return nil
}

func (c Config) bucketLimits() []int {
	if c.BucketBytes > 0 {
		return []int{c.BucketBytes}
	}
	return []int{firstBucketBytes, laterBucketBytes}
}

// A DDP averages the gradients of one module over a group. Its methods may be called from any
// goroutine, and run one at a time.
type DDP struct {
	group  *c10d.Group
	module Module

	mu      sync.Mutex
	slots   []*slot   // by parameter; nil for a frozen one
	buckets []*bucket // in the order of reduction, which is the same on every rank
	closed  bool
}

// New checks that all ranks have the same module, and gives them rank 0's parameters and buffers.
//
// If a rank differs in a name, shape or dtype, or in what is frozen or tied, every rank gets
// [c10d.ErrMismatch] with the first difference. If a rank's module or cfg is unusable, every rank
// gets [c10d.ErrInvalid]. In both cases no tensor has changed and the group stays usable.
func New(ctx context.Context, g *c10d.Group, m Module, cfg Config) (*DDP, error) {
	if g == nil {
		return nil, fmt.Errorf("ddp: %w: the group is nil", c10d.ErrInvalid)
	}
	if err := verify(ctx, g, m, cfg); err != nil {
		return nil, fmt.Errorf("ddp: %w", err)
	}
	if err := g.BroadcastCoalesced(ctx, distinct(m.values()), 0, broadcastBufferBytes); err != nil {
		return nil, fmt.Errorf("ddp: broadcasting the module: %w", err)
	}

	d := &DDP{group: g, module: Module{Params: slices.Clone(m.Params)}, slots: make([]*slot, len(m.Params))}
	var order []*slot
	for i, first := range originals(m.grads()) {
		switch grad := m.Params[i].Grad; {
		case !isSet(grad):
		case first != i:
			d.slots[i] = d.slots[first]
		default:
			d.slots[i] = &slot{grad: grad}
			order = append(order, d.slots[i])
		}
		d.module.Params[i].Grad = tensor.Tensor{} // the slot alone keeps it, as it may move
	}
	slices.Reverse(order) // a backward pass reaches the last parameters first

	var err error
	if d.buckets, err = newBuckets(order, cfg.bucketLimits()); err != nil {
		return nil, d.abort(fmt.Errorf("ddp: making buckets: %w", err))
	}
	return d, nil
}

// SetGrad says that the gradient of Params[param] now lies in grad, for frameworks that allocate
// gradients anew at every step. It involves no other rank. grad must not overlap another
// parameter's gradient. A shared gradient moves for all its parameters, and keeps the shape of the
// first of them.
func (d *DDP) SetGrad(param int, grad tensor.Tensor) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return errClosed
	case param < 0 || param >= len(d.slots):
		return fmt.Errorf("ddp: %w: no parameter %d in a module of %d", c10d.ErrInvalid, param, len(d.slots))
	case d.slots[param] == nil:
		return fmt.Errorf("ddp: %w: %s is frozen", c10d.ErrInvalid, d.module.label(param))
	}
	if err := checkGrad(grad, d.slots[param].grad); err != nil {
		return fmt.Errorf("ddp: %w: %s: %w", c10d.ErrInvalid, d.module.label(param), err)
	}
	d.slots[param].grad = grad
	return nil
}

// Sync returns once every Grad holds the average over the ranks, with the same bits on each.
//
// If it fails, the gradients hold unspecified values and the group is broken. Either way, nothing
// touches the gradients once it has returned.
func (d *DDP) Sync(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errClosed
	}
	// Each bucket is on its way while the next is packed.
	var failure error
	for _, b := range d.buckets {
		if err := b.start(ctx, d.group); err != nil {
			failure = d.abort(fmt.Errorf("ddp: packing gradients: %w", err))
			break
		}
	}
	for _, b := range d.buckets {
		if err := b.finish(); err != nil && failure == nil {
			failure = d.abort(fmt.Errorf("ddp: averaging gradients: %w", err))
		}
	}
	return failure
}

// abort breaks the group and returns cause. Peers that were left alone would wait for buckets that
// never come, or pair them with this rank's next collective.
func (d *DDP) abort(cause error) error {
	d.group.Abort(cause)
	return cause
}

// Close frees the buckets. It involves no other rank, leaves the group open, and can be repeated.
// Later calls to the other methods return [c10d.ErrClosed].
func (d *DDP) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	buckets := d.buckets
	d.closed, d.buckets, d.slots = true, nil, nil
	return freeBuckets(buckets)
}

var errClosed = fault.Newf(c10d.ErrClosed, "ddp: used after Close")
