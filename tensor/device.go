package tensor

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
)

// Device says where a tensor's memory is. The zero value is [CPU].
type Device struct {
	kind  deviceKind
	index int32
}

type deviceKind int32

// Numbered as in goc10d.h.
const (
	cpuKind deviceKind = iota
	cudaKind
	virtualKind
)

var deviceNames = [...]string{cpuKind: "cpu", cudaKind: "cuda", virtualKind: "virtual"}

// CPU is host memory.
var CPU Device

// CUDA returns the GPU with the given index.
func CUDA(index int) Device { return deviceAt(cudaKind, index) }

// Virtual returns one of 16 devices that stand in for GPUs. They keep their
// memory on the host, but only [Copy] and the collectives reach it.
func Virtual(index int) Device { return deviceAt(virtualKind, index) }

// deviceAt keeps an absurd index absurd, where a conversion could wrap it round to a real one.
func deviceAt(kind deviceKind, index int) Device {
	return Device{kind, int32(min(max(index, math.MinInt32), math.MaxInt32))}
}

// ParseDevice reads "cpu", "cuda:1" or "virtual:0", in any case. A missing index means 0.
func ParseDevice(s string) (Device, error) {
	name, number, numbered := strings.Cut(strings.ToLower(strings.TrimSpace(s)), ":")
	if !numbered {
		number = "0"
	}
	index, err := strconv.ParseUint(strings.TrimSpace(number), 10, 31)
	for kind, known := range deviceNames {
		if err == nil && strings.TrimSpace(name) == known && (deviceKind(kind) != cpuKind || index == 0) {
			return Device{deviceKind(kind), int32(index)}, nil
		}
	}
	return CPU, invalid("%q is not a device: write cpu, cuda:N or virtual:N", s)
}

func (d Device) String() string {
	if d.kind == cpuKind {
		return deviceNames[cpuKind]
	}
	return fmt.Sprintf("%s:%d", deviceNames[d.kind], d.index)
}

// Kind returns "cpu", "cuda" or "virtual".
func (d Device) Kind() string { return deviceNames[d.kind] }

// Index returns the device's number among those of its kind.
func (d Device) Index() int { return int(d.index) }

// DeviceInfo describes a device that this process can use.
type DeviceInfo struct {
	Device      Device
	Model       string
	MemoryBytes int64
}

// Devices lists the devices of a kind, "cuda" or "virtual". If there are none,
// the error matches c10d.ErrUnavailable and gives the reason.
func Devices(kind string) ([]DeviceInfo, error) {
	k := deviceKind(slices.Index(deviceNames[:], kind))
	if k != cudaKind && k != virtualKind {
		return nil, invalid("the devices to list are cuda or virtual, not %q", kind)
	}
	count, err := bindings.DeviceCount(int32(k))
	if err != nil {
		return nil, fault.FromLibrary(err)
	}
	infos := make([]DeviceInfo, count)
	for i := range infos {
		info := &infos[i]
		info.Device = deviceAt(k, i)
		if info.Model, info.MemoryBytes, err = bindings.DeviceDescribe(int32(k), int32(i)); err != nil {
			return nil, fault.FromLibrary(err)
		}
	}
	return infos, nil
}

// OnStream returns a view of t for which [Copy] and the collectives first wait
// for the work queued so far on a CUDA stream: a CUstream or cudaStream_t of the
// tensor's device. Otherwise they wait for the legacy default stream. Views of
// the result inherit the stream, which has no effect on other kinds of device.
func (t Tensor) OnStream(stream uintptr) Tensor {
	d := *t.details()
	d.shape, d.strides, d.stream = t.Shape(), t.Strides(), stream
	return t.with(d)
}
