package bindings

// #include <goc10d.h>
import "C"

import "unsafe"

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
