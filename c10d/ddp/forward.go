package ddp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// Forward calls the module's forward function.
//
// On the first call, and on the first after each Sync or Join, it begins with [DDP.SyncBuffers].
// That call is collective if the module has buffers.
//
// With Config.DeviceIDs it copies inputs to that device, and outputs to the output device, unless
// they are there. The DDP frees those copies at Close, or after the next Forward that is not passed them.
func (d *DDP) Forward(ctx context.Context, inputs ...tensor.Tensor) (outputs []tensor.Tensor, err error) {
	if err := d.beforeForward(ctx); err != nil {
		return nil, err
	}
	if len(d.cfg.DeviceIDs) == 0 {
		return d.forward(ctx, inputs...)
	}
	var copies []tensor.Tensor
	defer func() { err = errors.Join(err, d.replaceCopies(copies, inputs)) }()
	device := d.cfg.DeviceIDs[0]
	moved, err := move(inputs, device, &copies)
	if err != nil {
		return nil, fmt.Errorf("ddp: moving inputs to %v: %w", device, err)
	}
	if outputs, err = d.forward(ctx, moved...); err != nil {
		return nil, err
	}
	device = cmp.Or(d.cfg.OutputDevice, device)
	if outputs, err = move(outputs, device, &copies); err != nil {
		return nil, fmt.Errorf("ddp: moving outputs to %v: %w", device, err)
	}
	return outputs, nil
}

func (d *DDP) beforeForward(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed:
		return errClosed
	case d.forward == nil:
		return invalid("the module has no Forward function")
	case !d.buffersDue:
		return nil
	}
	return d.syncBuffers(ctx)
}

// move returns ts with those that are elsewhere copied to device, and adds them to copies.
func move(ts []tensor.Tensor, device tensor.Device, copies *[]tensor.Tensor) ([]tensor.Tensor, error) {
	moved := slices.Clone(ts)
	for i, t := range ts {
		if !tensorutil.IsSet(t) || t.Device() == device {
			continue
		}
		var err error
		if moved[i], err = tensor.New(device, t.DType(), t.Shape()...); err != nil {
			return nil, err
		}
		*copies = append(*copies, moved[i])
		if err := tensor.Copy(moved[i], t); err != nil {
			return nil, err
		}
	}
	return moved, nil
}

// replaceCopies frees the last pass's copies, but for those that a recurrent model fed back.
func (d *DDP) replaceCopies(copies, inputs []tensor.Tensor) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errors.Join(errClosed, tensorutil.FreeAll(copies...))
	}
	var old []tensor.Tensor
	for _, t := range d.moved {
		if slices.ContainsFunc(inputs, t.Overlaps) {
			copies = append(copies, t)
		} else {
			old = append(old, t)
		}
	}
	d.moved = copies
	return tensorutil.FreeAll(old...)
}

// SyncBuffers gives every rank the buffers of rank 0, or with Config.Uneven those of the highest
// rank that has not joined. A model without a forward function calls it before its forward pass.
//
// It is collective, but does nothing if there are no buffers or Config.LocalBuffers is set.
func (d *DDP) SyncBuffers(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return errClosed
	}
	return d.syncBuffers(ctx)
}

func (d *DDP) syncBuffers(ctx context.Context) error {
	if d.cfg.LocalBuffers || len(d.module.Buffers) == 0 {
		return nil
	}
	if err := d.checkIdle("SyncBuffers"); err != nil {
		return err
	}
	t, err := d.announce(ctx, syncingBuffers)
	if err == nil {
		err = d.broadcastBuffers(ctx, t.source)
	}
	return d.abort("broadcasting buffers", err)
}

func (d *DDP) broadcastBuffers(ctx context.Context, source int) error {
	d.buffersDue = false
	buffers := d.module.Values()[len(d.module.Params):]
	return d.group.BroadcastCoalesced(ctx, tensorutil.Distinct(buffers), source, broadcastBufferBytes)
}
