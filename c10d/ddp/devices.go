package ddp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/internal/training/module"
	"github.com/goc10d/goc10d/tensor"
)

// Replicate is [New] for a module on one device, which may be the CPU, a GPU or a virtual device.
// It fills in cfg.DeviceIDs as that device needs.
//
// It moves no parameter: if one sits elsewhere, every rank gets [c10d.ErrInvalid].
func Replicate(ctx context.Context, g *c10d.Group, m Module, device tensor.Device, cfg Config) (*DDP, error) {
	localErr := checkAllOn(device, m.without(cfg))
	if len(cfg.DeviceIDs) > 0 {
		localErr = errors.New("the device is an argument of Replicate: leave DeviceIDs unset")
	}
	if device != tensor.CPU {
		cfg.DeviceIDs = []tensor.Device{device}
	}
	return build(ctx, g, m, cfg, localErr)
}

func checkAllOn(device tensor.Device, m module.Module) error {
	for i, p := range m.Params {
		if tensorutil.IsSet(p.Value) && p.Value.Device() != device {
			return fmt.Errorf("%s is on %v, not on %v, and is never moved: put it there, or name the device that it is on",
				m.Label(i), p.Value.Device(), device)
		}
	}
	return nil
}

// checkDevices applies PyTorch's rules, in which buffers do not count.
func checkDevices(m module.Module, cfg Config) error {
	var devices []tensor.Device
	for i, p := range m.Params {
		device := p.Value.Device()
		if !tensorutil.IsSet(p.Value) || slices.Contains(devices, device) {
			continue
		}
		if devices = append(devices, device); device.Type() != devices[0].Type() {
			return fmt.Errorf("%s is on %v, but an earlier one is on %v: put all parameters on one type of device",
				m.Label(i), device, devices[0])
		}
	}
	switch {
	case len(cfg.DeviceIDs) == 0 && cfg.OutputDevice == tensor.CPU:
		return nil
	case len(cfg.DeviceIDs) > 1:
		return fmt.Errorf("DeviceIDs holds %d devices, and takes at most one: start a rank for each", len(cfg.DeviceIDs))
	case len(devices) > 1:
		return fmt.Errorf("a module on %v moves its own inputs and outputs: leave DeviceIDs and OutputDevice unset", devices)
	case slices.Contains(devices, tensor.CPU):
		return errors.New("the module is on the CPU: leave DeviceIDs and OutputDevice unset")
	case len(cfg.DeviceIDs) == 0:
		return errors.New("OutputDevice needs DeviceIDs: set that to the module's device")
	}
	return checkAllOn(cfg.DeviceIDs[0], m)
}
