package bindings

// #include <goc10d.h>
import "C"

import (
	"runtime"
	"unsafe"
)

// DeviceCount returns how many devices of a type there are, or why there are none.
func DeviceCount(deviceType int32) (int, error) {
	var count C.int32_t
	err := takeError(C.goc10d_device_count(C.int32_t(deviceType), &count))
	return int(count), err
}

// DeviceDescribe returns a device's model and the size of its memory.
func DeviceDescribe(deviceType, index int32) (model string, memoryBytes int64, err error) {
	var info C.goc10d_device_info
	err = takeError(C.goc10d_device_describe(C.int32_t(deviceType), C.int32_t(index), &info))
	return C.GoString(&info.model[0]), int64(info.memory_bytes), err
}

// DeviceAllocate returns zeroed memory on a device.
func DeviceAllocate(deviceType, index int32, bytes int) (unsafe.Pointer, error) {
	var data unsafe.Pointer
	err := takeError(C.goc10d_device_allocate(C.int32_t(deviceType), C.int32_t(index), C.int64_t(bytes), &data)) //nolint:gocritic // cgo's expansion
	return data, err
}

// DeviceFree releases memory from DeviceAllocate.
func DeviceFree(deviceType, index int32, data unsafe.Pointer) error {
	return takeError(C.goc10d_device_free(C.int32_t(deviceType), C.int32_t(index), data))
}

// HasKernels reports whether Copy can convert t, and Update change it, on its own device.
func HasKernels(t Tensor) (bool, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	described, _ := pinAll([]Tensor{t}, &pins)
	var yes C.int32_t
	err := takeError(C.goc10d_has_kernels(described, &yes))
	return yes != 0, err
}

// Zero sets the elements of a tensor on a device to zero.
func Zero(t Tensor) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	described, _ := pinAll([]Tensor{t}, &pins)
	return takeError(C.goc10d_zero(described))
}

// Checksums fills sums with those of the blocks of a tensor on a device, as goc10d_checksums does.
func Checksums(sums []uint32, t Tensor) error {
	var pins runtime.Pinner
	defer pins.Unpin()
	described, _ := pinAll([]Tensor{t}, &pins)
	return takeError(C.goc10d_checksums(described, (*C.uint32_t)(unsafe.SliceData(sums)), C.size_t(len(sums))))
}

// RecordEvents marks the work that is queued on the streams of ts. The result may serve as a View's Stream.
func RecordEvents(ts []Tensor) (uintptr, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	tensors, count := pinAll(ts, &pins)
	var events C.uintptr_t
	err := takeError(C.goc10d_events_record(tensors, count, &events))
	return uintptr(events), err
}

// DestroyEvents releases a result of RecordEvents.
func DestroyEvents(events uintptr) { C.goc10d_events_destroy(C.uintptr_t(events)) }
