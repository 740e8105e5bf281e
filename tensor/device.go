package tensor

import (
	"fmt"
	"math"
	"strconv"
	"strings"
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

// Virtual returns a device that stands in for a GPU.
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
