package gomlxddp

import (
	"reflect"
	"runtime"
	"unsafe"

	"github.com/gomlx/compute/dtypes"
	"github.com/gomlx/gomlx/core/tensors"

	"github.com/goc10d/goc10d/tensor"
)

// elementTypes has the types that both libraries know.
var elementTypes = map[dtypes.DType]tensor.DType{
	dtypes.Bool: tensor.Bool,
	dtypes.Int8: tensor.Int8, dtypes.Int16: tensor.Int16, dtypes.Int32: tensor.Int32, dtypes.Int64: tensor.Int64,
	dtypes.Uint8: tensor.Uint8, dtypes.Uint16: tensor.Uint16, dtypes.Uint32: tensor.Uint32, dtypes.Uint64: tensor.Uint64,
	dtypes.Float16: tensor.Float16, dtypes.BFloat16: tensor.BFloat16,
	dtypes.Float32: tensor.Float32, dtypes.Float64: tensor.Float64,
	dtypes.Complex64: tensor.Complex64, dtypes.Complex128: tensor.Complex128,
}

// withViews calls use with a view of each of flats, which it may read and write. They are valid only during that
// call, which must leave no work on the GPU unfinished, since XLA's streams wait for none of ours.
//
// Each of flats must be a result of a graph, as from [flatten]. GoMLX waits for a graph to finish but not for an
// upload, a result shares its memory with no other, and one dimension leaves XLA no choice of layout.
func (d *device) withViews(flats []*tensors.Tensor, use func(views []tensor.Tensor) error) error {
	defer runtime.KeepAlive(flats) // The garbage collector frees the buffer of a tensor.
	views := make([]tensor.Tensor, len(flats))
	for i, flat := range flats {
		var err error
		if views[i], err = d.view(flat); err != nil {
			return err
		}
	}
	return use(views)
}

func (d *device) view(t *tensors.Tensor) (tensor.Tensor, error) {
	// If GoMLX has a copy on the host, writing to the device would leave that stale.
	if t.HasLocal() || t.IsShared() || !d.holds(t) || t.Rank() > 1 || t.Size() == 0 {
		return mutableView(t)
	}
	return d.viewBuffer(t)
}

// viewWeight returns a flat view through which to change a value that a graph has just read, so that any
// upload has finished. XLA keeps the arguments of a graph in row-major order on the CPU and on GPUs.
func (d *device) viewWeight(t *tensors.Tensor) (tensor.Tensor, error) {
	if t.IsShared() || !d.holds(t) || d.located && !d.hasPointers {
		return mutableView(t)
	}
	t.FinalizeLocal() // A copy on the host would go stale.
	return d.viewBuffer(t)
}

func (d *device) viewBuffer(t *tensors.Tensor) (tensor.Tensor, error) {
	buffer, err := t.Buffer(d.backend, 0)
	if err != nil {
		return tensor.Tensor{}, err
	}
	data, err := buffer.Data()
	if err != nil { // The backend gives no pointers.
		return mutableView(t)
	}
	viewOn := func(memory tensor.Device) (tensor.Tensor, error) {
		return wrap(reflect.ValueOf(data).UnsafePointer(), memory, t)
	}
	if !d.located {
		d.locate(viewOn)
	}
	if !d.hasPointers {
		return mutableView(t)
	}
	return viewOn(d.memory)
}

func wrap(data unsafe.Pointer, memory tensor.Device, t *tensors.Tensor) (tensor.Tensor, error) {
	dtype, ok := elementTypes[t.DType()]
	if !ok {
		return tensor.Tensor{}, invalid("values of type %v cannot be averaged", t.DType())
	}
	return tensor.Wrap(data, memory, dtype, []int{t.Size()}, nil)
}

// bytesOf returns t in host memory, to be read. GoMLX gives a variable new memory at every update
// and reuses the old, so no view may be kept beyond the next graph that runs.
func bytesOf(t *tensors.Tensor) (data []byte, err error) {
	err = t.ConstBytes(func(b []byte) { data = b })
	return data, err
}

// mutableBytesOf is bytesOf for writing: GoMLX takes that memory for t's contents when it next uses t.
func mutableBytesOf(t *tensors.Tensor) (data []byte, err error) {
	err = t.MutableBytes(func(b []byte) { data = b })
	return data, err
}

// mutableView is mutableBytesOf as a flat tensor.
func mutableView(t *tensors.Tensor) (tensor.Tensor, error) {
	data, err := mutableBytesOf(t)
	if err != nil {
		return tensor.Tensor{}, err
	}
	return wrap(unsafe.Pointer(unsafe.SliceData(data)), tensor.CPU, t)
}
