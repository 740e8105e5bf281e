package tensorutil

import (
	"hash/crc32"
	"unsafe"

	"github.com/goc10d/goc10d/bindings"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// blockBytes is the length of a block of goc10d_checksums.
const blockBytes = 4096

// Checksum depends only on the bytes of t's elements, and not on its device or layout. It is the CRC-32C
// of the CRC-32Cs of their blocks, which a device can compute in parallel.
func Checksum(t tensor.Tensor) (uint32, error) {
	if err := raw.Tensor(t).Retain(); err != nil {
		return 0, err
	}
	defer raw.Tensor(t).Release()
	table := crc32.MakeTable(crc32.Castagnoli)
	sums := make([]uint32, (t.Bytes()+blockBytes-1)/blockBytes)
	// Copying one block is faster than a kernel, and never waits for the kernels to load.
	if len(sums) > 1 && t.Device() != tensor.CPU && raw.HasKernels(raw.Tensor(t)) {
		if err := bindings.Checksums(sums, raw.Tensor(t).Described()); err != nil {
			return 0, fault.FromLibrary(err)
		}
	} else {
		data, err := HostBytes(t)
		if err != nil {
			return 0, err
		}
		for i := range sums {
			sums[i] = crc32.Checksum(data[i*blockBytes:min((i+1)*blockBytes, len(data))], table)
		}
	}
	return crc32.Checksum(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(sums))), 4*len(sums)), table), nil
}
