package tensor

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
)

// Device says where a tensor's memory is. The zero value is [CPU].
type Device struct {
	typ   deviceType
	index int32
}

type deviceType int32

// Numbered as in goc10d.h.
const (
	cpuType deviceType = iota
	cudaType
	virtualType
)

var deviceNames = [...]string{cpuType: "cpu", cudaType: "cuda", virtualType: "virtual"}

// CPU is host memory.
var CPU Device

// CUDA returns the GPU with the given index.
func CUDA(index int) Device { return deviceAt(cudaType, index) }

// Virtual returns one of 16 devices that stand in for GPUs. They keep their
// memory on the host, but only [Copy] and the collectives reach it.
func Virtual(index int) Device { return deviceAt(virtualType, index) }

// deviceAt keeps an absurd index absurd, where a conversion could wrap it round to a real one.
func deviceAt(typ deviceType, index int) Device {
	return Device{typ, int32(min(max(index, math.MinInt32), math.MaxInt32))}
}

// ParseDevice reads "cpu", "cuda:1" or "virtual:0", in any case. A missing index means 0.
func ParseDevice(s string) (Device, error) {
	name, number, numbered := strings.Cut(strings.ToLower(strings.TrimSpace(s)), ":")
	if !numbered {
		number = "0"
	}
	index, err := strconv.ParseUint(strings.TrimSpace(number), 10, 31)
	for typ, known := range deviceNames {
		if err == nil && strings.TrimSpace(name) == known && (deviceType(typ) != cpuType || index == 0) {
			return Device{deviceType(typ), int32(index)}, nil
		}
	}
	return CPU, invalid("%q is not a device: write cpu, cuda:N or virtual:N", s)
}

func (d Device) String() string {
	if d.typ == cpuType {
		return deviceNames[cpuType]
	}
	return fmt.Sprintf("%s:%d", deviceNames[d.typ], d.index)
}

// Type returns "cpu", "cuda" or "virtual".
func (d Device) Type() string { return deviceNames[d.typ] }

// Index returns the device's number among those of its type.
func (d Device) Index() int { return int(d.index) }

// DeviceInfo describes a device that this process can use.
type DeviceInfo struct {
	Device      Device
	Model       string
	MemoryBytes int64
}

// Devices lists the devices of a type, "cuda" or "virtual". If there are none,
// the error matches c10d.ErrUnavailable and gives the reason.
func Devices(typ string) ([]DeviceInfo, error) {
	listed := deviceType(slices.Index(deviceNames[:], typ))
	if listed != cudaType && listed != virtualType {
		return nil, invalid("the devices to list are cuda or virtual, not %q", typ)
	}
	count, err := bindings.DeviceCount(int32(listed))
	if err != nil {
		return nil, fault.FromLibrary(err)
	}
	infos := make([]DeviceInfo, count)
	for i := range infos {
		info := &infos[i]
		info.Device = deviceAt(listed, i)
		if info.Model, info.MemoryBytes, err = bindings.DeviceDescribe(int32(listed), int32(i)); err != nil {
			return nil, fault.FromLibrary(err)
		}
	}
	return infos, nil
}

// OnStream returns a view of t for which [Copy] and the collectives first wait
// for the work queued so far on a CUDA stream: a CUstream or cudaStream_t of the
// tensor's device. Otherwise they wait for the legacy default stream of the context
// that the memory belongs to. An Async call marks that work before it returns, so
// the stream need not outlast it. Views of the result inherit the stream, which has
// no effect on other types of device.
func (t Tensor) OnStream(stream uintptr) Tensor {
	d := *t.details()
	d.Shape, d.Strides, d.Stream = t.Shape(), t.Strides(), stream
	return Tensor(raw.Tensor(t).With(d))
}
