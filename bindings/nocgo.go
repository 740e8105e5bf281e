//go:build !cgo

package bindings

import (
	"context"
	"runtime"
	"time"
	"unsafe"
)

var errNoCgo = unavailable("the backends need cgo: build with CGO_ENABLED=1 and a C++ compiler")

// Copy needs cgo.
func Copy(_, _ Tensor) error { return errNoCgo }

// AssignBuckets needs cgo.
func AssignBuckets([]Tensor, []int64) ([]int64, error) { return nil, errNoCgo }

// Update needs cgo.
func Update(Rule, *[5]Tensor, int) error { return errNoCgo }

// SumOfSquares needs cgo.
func SumOfSquares(uint8, int, unsafe.Pointer) (float64, error) { return 0, errNoCgo }

// TensorSumOfSquares needs cgo.
func TensorSumOfSquares(Tensor) (float64, error) { return 0, errNoCgo }

// Convert needs cgo.
func Convert(unsafe.Pointer, uint8, unsafe.Pointer, uint8, int) error { return errNoCgo }

// AdvanceCRC32C takes no data without cgo.
func AdvanceCRC32C(crc uint32, data []byte) (uint32, []byte) { return crc, data }

// Quantize needs cgo.
func Quantize([]QuantizedBlock, []float32) error { return errNoCgo }

// Dequantize needs cgo.
func Dequantize([]float32, []QuantizedBlock) error { return errNoCgo }

// SumQuantized needs cgo.
func SumQuantized(_, _ []QuantizedBlock, _ float64) error { return errNoCgo }

// Zero needs cgo.
func Zero(Tensor) error { return errNoCgo }

// Checksums needs cgo.
func Checksums([]uint32, Tensor) error { return errNoCgo }

// DeviceCount needs cgo.
func DeviceCount(int32) (int, error) { return 0, errNoCgo }

// DeviceDescribe needs cgo.
func DeviceDescribe(_, _ int32) (model string, memoryBytes int64, err error) { return "", 0, errNoCgo }

// DeviceAllocate needs cgo.
func DeviceAllocate(_, _ int32, _ int) (unsafe.Pointer, error) { return nil, errNoCgo }

// DeviceFree needs cgo.
func DeviceFree(_, _ int32, _ unsafe.Pointer) error { return errNoCgo }

// HasKernels needs cgo.
func HasKernels(Tensor) (bool, error) { return false, errNoCgo }

// RecordEvents needs cgo.
func RecordEvents([]Tensor) (uintptr, error) { return 0, errNoCgo }

// DestroyEvents needs cgo.
func DestroyEvents(uintptr) {}

// BackendNames lists the backends that cgo would bring.
func BackendNames() []string { return []string{"threaded", "shm", "gloo", "mpi", "nccl", "fabric"} }

// Probe needs cgo.
func Probe(string) (string, error) { return "", errNoCgo }

// FinalizeMPI has nothing to do without cgo.
func FinalizeMPI(time.Duration) error { return nil }

// CPUQuota knows of no limit without cgo.
func CPUQuota() float64 { return 0 }

// Group cannot exist without cgo.
type Group struct{}

// Waits needs cgo.
func (*Group) Waits() (collectives, transfers Waits) { return nil, nil }

// NewGroup needs cgo.
func NewGroup(context.Context, Config) (*Group, error) { return nil, errNoCgo }

// Backend needs cgo.
func (*Group) Backend() string { return "" }

// Address needs cgo.
func (*Group) Address() string { return "" }

// Disconnect needs cgo.
func (*Group) Disconnect(int, string) error { return errNoCgo }

// AloneBytes needs cgo.
func (*Group) AloneBytes(bool) int { return 0 }

// Add needs cgo.
func (*Group) Add(Tensor) {}

// Describe needs cgo.
func (*Group) Describe(_ uint32, _, _, _ uint8, _ float64, _, _, _ int) {}

// RunFlat needs cgo.
func (*Group) RunFlat(_ Interrupt, _, _ *Tensor) error { return errNoCgo }

// Run needs cgo.
func (*Group) Run(Interrupt, int) error { return errNoCgo }

// SyncParams needs cgo.
func (*Group) SyncParams(_ Interrupt, _, _ int) error { return errNoCgo }

// Alloc needs cgo.
func (*Group) Alloc(Interrupt, uint32, int, bool) (unsafe.Pointer, func(), error) {
	return nil, nil, errNoCgo
}

// TryTransfer needs cgo.
func (*Group) TryTransfer(*Transfer) bool { return false }

// Post needs cgo.
func (*Group) Post(Transfer, *runtime.Pinner) error { return errNoCgo }

// Await needs cgo.
func (*Group) Await(Interrupt) (id uint64, peer int, err error) { return 0, 0, errNoCgo }

// OnCompletion needs cgo.
func (*Group) OnCompletion(func(id uint64, peer int)) {}

// SendRecv needs cgo.
func (*Group) SendRecv(Interrupt, []Transfer) (from int, err error) { return 0, errNoCgo }

// Features needs cgo.
func (*Group) Features() Features { return Features{} }

// Withdraw needs cgo.
func (*Group) Withdraw(uint64) error { return errNoCgo }

// ExplainDeadline needs cgo.
func (*Group) ExplainDeadline(int, string) error { return errNoCgo }

// CheckPresent needs cgo.
func (*Group) CheckPresent(int) error { return nil }

// Abort needs cgo.
func (*Group) Abort(Code, int, string) {}

// Close needs cgo.
func (*Group) Close() error { return nil }

// Destroy needs cgo.
func (*Group) Destroy() {}
