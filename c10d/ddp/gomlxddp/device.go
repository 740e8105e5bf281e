package gomlxddp

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/gomlx/compute"
	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	"github.com/gomlx/gomlx/ml/model"

	"github.com/goc10d/goc10d/tensor"
)

// A device is where all graphs run: the first of the trainer's backend.
type device struct {
	backend compute.Backend
	execs   map[string]*graph.Exec

	// memory is where the backend's pointers lead, if hasPointers. The first view finds that out.
	memory               tensor.Device
	hasPointers, located bool
}

func newDevice(backend compute.Backend) *device {
	return &device{backend: backend, execs: map[string]*graph.Exec{}}
}

// refuseAssignment explains why an executor cannot have a device of its choice. GoMLX compiles such
// a graph only for a mesh, and even then puts the batch on the first device.
func refuseAssignment(exec *model.Exec) error {
	assignment := exec.DeviceAssignment()
	if len(assignment) == 0 {
		return nil
	}
	exec.WithDeviceAssignment(nil) // Or else GoMLX would fail first, and ask for a mesh.
	return invalid("the trainer is assigned the devices %v, but GoMLX trains on a single device only if that is its backend's first: "+
		"leave out WithDeviceAssignment, and give each rank a backend that sees one GPU, as XLA's option visible_devices does", assignment)
}

// holds reports whether t is in the device's memory.
func (d *device) holds(t *tensors.Tensor) bool {
	backend, err := t.Backend()
	return err == nil && backend == d.backend && t.IsOnDevice(0)
}

// call runs fn on the device, and leaves the inputs to the caller. It compiles fn once for each name and
// each list of shapes, so the name must say all else that fn depends on.
func (d *device) call(name string, fn graph.CanonicalExecGraphFn, inputs []*tensors.Tensor) ([]*tensors.Tensor, error) {
	name = fmt.Sprint(name, len(inputs))
	if d.execs[name] == nil {
		hasInputs := len(inputs) > 0
		exec, err := graph.NewExecCanonical(d.backend, fn, len(inputs), -1, !hasInputs, hasInputs, true)
		if err != nil {
			return nil, err
		}
		d.execs[name] = exec.SetMaxCache(-1)
	}
	args := make([]any, len(inputs))
	for i, t := range inputs {
		args[i] = t
	}
	return d.execs[name].Call(args...)
}

func (d *device) close() {
	for _, exec := range d.execs {
		exec.Finalize()
	}
	clear(d.execs)
}

// xlaBackend is what this package needs of go-xla's backend, which a program need not link.
type xlaBackend interface {
	IsCPU() bool
	IsCUDA() bool
	Config() string
}

// locate finds where the backend's pointers lead, given a view of a result for any device.
// If it cannot be sure, as with a TPU, data goes through the host.
func (d *device) locate(viewOn func(tensor.Device) (tensor.Tensor, error)) {
	d.located, d.hasPointers, d.memory = true, false, tensor.CPU
	xla, isXLA := d.backend.(xlaBackend)
	if d.backend.HasSharedBuffers() || isXLA && xla.IsCPU() && !xla.IsCUDA() {
		d.hasPointers = true
		return
	}
	if !isXLA {
		return
	}
	// A copy asks the driver which GPU has the memory. The likely one comes first, since asking about
	// another leaves a context on it. Without a driver the list is empty.
	gpus, _ := tensor.Devices("cuda")
	likely := likelyOrdinal(xla.Config())
	for i := range gpus {
		gpu := tensor.CUDA((likely + i) % len(gpus))
		if view, err := viewOn(gpu); err == nil && isReadable(view) {
			d.hasPointers, d.memory = true, gpu
			return
		}
	}
}

func isReadable(view tensor.Tensor) bool {
	first, err := view.Narrow(0, 0, 1)
	if err != nil {
		return false
	}
	onHost, err := tensor.New(tensor.CPU, view.DType(), 1)
	return err == nil && tensor.Copy(onHost, first) == nil
}

var visibleDevices, digits = regexp.MustCompile(`,visible_devices=[^,]*`), regexp.MustCompile(`\d+`)

// likelyOrdinal returns CUDA's number for the first device of a backend: the lowest that XLA may see.
func likelyOrdinal(config string) int {
	var visible []int
	for _, field := range digits.FindAllString(visibleDevices.FindString(config), -1) {
		if ordinal, err := strconv.Atoi(field); err == nil {
			visible = append(visible, ordinal)
		}
	}
	if len(visible) == 0 {
		return 0
	}
	return slices.Min(visible)
}
