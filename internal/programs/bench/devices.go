package bench

import (
	"context"
	"errors"
	"strings"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/tensor"
)

// Devices are those that the ranks of a host share out.
type Devices []tensor.Device

// ParseDevices takes one device such as cuda:1, or a kind such as cuda for all of its devices.
func ParseDevices(name string) (Devices, error) {
	device, err := tensor.ParseDevice(name)
	if err != nil || device == tensor.CPU || strings.Contains(name, ":") {
		return Devices{device}, err
	}
	infos, err := tensor.Devices(device.Type())
	devices := make(Devices, len(infos))
	for i, info := range infos {
		devices[i] = info.Device
	}
	return devices, err
}

// Of returns the device of a local rank. One that is not known, which is negative, takes the first.
func (ds Devices) Of(localRank int) tensor.Device { return ds[max(localRank, 0)%len(ds)] }

// An operand is a Go slice, and the tensor that the collective gets: the slice, or its copy on a device.
type operand struct {
	host   buffer
	placed tensor.Tensor
}

func newOperand(ctx context.Context, g *c10d.Group, c Case, elements, offset int) (o operand, err error) {
	switch {
	case c.Alloc:
		o.placed, err = g.Alloc(ctx, c.Device, c.DType.DType, elements)
	case c.Device != tensor.CPU:
		o.placed, err = tensor.New(c.Device, c.DType.DType, elements)
	default:
		if !c.Misalign {
			offset = 0
		}
		o.host = c.DType.alloc(elements, offset)
		return operand{o.host, o.host.tensor()}, nil
	}
	if err == nil && c.Device == tensor.CPU {
		o.host = c.DType.over(o.placed)
	} else {
		o.host = c.DType.alloc(elements, 0)
	}
	return o, err
}

func (o operand) fill(p pattern) error {
	o.host.fill(p)
	return o.mirror(o.placed, o.host.tensor())
}

func (o operand) countDiffering(want func(i int) float64) (int64, error) {
	err := o.mirror(o.host.tensor(), o.placed)
	return o.host.countDiffering(want), err
}

func (o operand) mirror(dst, src tensor.Tensor) error {
	if o.placed.Device() == tensor.CPU {
		return nil
	}
	return tensor.Copy(dst, src)
}

func (r *run) free() error { return errors.Join(r.dst.placed.Free(), r.src.placed.Free()) }
