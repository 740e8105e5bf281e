package bindings

// #cgo noescape goc10d_advance_crc32c
// #cgo nocallback goc10d_advance_crc32c
// #include <goc10d.h>
import "C"

import "unsafe"

// Convert is [Copy] for two contiguous tensors in host memory with different float types, and costs less.
func Convert(dst unsafe.Pointer, to uint8, src unsafe.Pointer, from uint8, count int) error {
	return takeError(C.goc10d_convert((*C.uint8_t)(dst), C.int32_t(to), (*C.uint8_t)(src), C.int32_t(from), C.size_t(count)))
}

// AdvanceCRC32C returns the CRC after some of the data, and the rest, as goc10d_advance_crc32c does.
func AdvanceCRC32C(crc uint32, data []byte) (uint32, []byte) {
	taken := C.goc10d_advance_crc32c((*C.uint32_t)(&crc), (*C.uint8_t)(unsafe.SliceData(data)), C.size_t(len(data)))
	return crc, data[taken:]
}

// Quantize fills the first blocks of dst, as goc10d_quantize does.
func Quantize(dst []QuantizedBlock, src []float32) error {
	if len(src) > len(dst)*QuantizedBlockLen {
		return errTooFewBlocks
	}
	return takeError(C.goc10d_quantize(blocksOf(dst), (*C.float)(unsafe.SliceData(src)), C.size_t(len(src))))
}

// Dequantize fills dst from the first blocks of src.
func Dequantize(dst []float32, src []QuantizedBlock) error {
	if len(dst) > len(src)*QuantizedBlockLen {
		return errTooFewBlocks
	}
	return takeError(C.goc10d_dequantize((*C.float)(unsafe.SliceData(dst)), blocksOf(src), C.size_t(len(dst))))
}

// SumQuantized takes src for arrays as long as dst, and adds them as goc10d_sum_quantized does.
func SumQuantized(dst, src []QuantizedBlock, divisor float64) error {
	terms := len(src) / max(1, len(dst))
	return takeError(C.goc10d_sum_quantized(blocksOf(dst), blocksOf(src), C.size_t(len(dst)), C.size_t(terms), C.double(divisor)))
}

var errTooFewBlocks = &Error{Code: Invalid, Peer: -1, Origin: -1, Message: "there are too few blocks for the elements"}

func blocksOf(blocks []QuantizedBlock) *C.goc10d_quantized_block {
	return (*C.goc10d_quantized_block)(unsafe.Pointer(unsafe.SliceData(blocks)))
}
