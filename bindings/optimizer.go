package bindings

/*
#include <goc10d.h>

typedef struct {
	goc10d_rule rule;
	goc10d_tensor tensors[5];
} update_call;

// The addresses come as arguments, so that Go need not pin them.
static goc10d_error* update(update_call call, size_t len, char* value, char* grad, char* state0, char* state1, char* state2) {
	call.tensors[0].data = value;
	call.tensors[1].data = grad;
	call.tensors[2].data = state0;
	call.tensors[3].data = state1;
	call.tensors[4].data = state2;
	return goc10d_update(&call.rule, call.tensors, len);
}

// cgo would search the object behind a void* for pointers, and a tensor may lie in a struct that has some.
static goc10d_error* sum_of_squares(int32_t dtype, int64_t count, char* data, double* sum) {
	return goc10d_sum_of_squares(dtype, count, data, sum);
}
*/
import "C"

import (
	"runtime"
	"unsafe"
)

// Update makes one step of SGD or Adam on the first n of ts, as goc10d_update does.
func Update(r Rule, ts *[5]Tensor, n int) error {
	call := C.update_call{rule: C.goc10d_rule{
		grad_scale: C.double(r.GradScale), grad_decay: C.double(r.GradDecay),
		value_scale: C.double(r.ValueScale), step_size: C.double(r.StepSize),
		momentum: C.double(r.Momentum), gain: C.double(r.Gain),
		beta1: C.double(r.Beta1), beta2: C.double(r.Beta2), eps: C.double(r.Eps), second_correction: C.double(r.SecondCorrection),
		nesterov: flag(r.Nesterov),
	}}
	var pins runtime.Pinner
	defer pins.Unpin()
	for i := range n {
		ts[i].describe(&call.tensors[i], &pins)
	}
	return takeError(C.update(call, C.size_t(n),
		(*C.char)(ts[0].Data), (*C.char)(ts[1].Data), (*C.char)(ts[2].Data), (*C.char)(ts[3].Data), (*C.char)(ts[4].Data)))
}

// SumOfSquares takes a contiguous host array.
func SumOfSquares(dtype uint8, count int, data unsafe.Pointer) (float64, error) {
	var sum C.double
	err := takeError(C.sum_of_squares(C.int32_t(dtype), C.int64_t(count), (*C.char)(data), &sum))
	return float64(sum), err
}

// TensorSumOfSquares takes a tensor that has kernels, on any device.
func TensorSumOfSquares(t Tensor) (float64, error) {
	var pins runtime.Pinner
	defer pins.Unpin()
	described, _ := pinAll([]Tensor{t}, &pins)
	var sum C.double
	err := takeError(C.goc10d_tensor_sum_of_squares(described, &sum))
	return float64(sum), err
}
