package raw

import (
	"iter"

	"github.com/goc10d/goc10d/bindings"
)

// The types of device are numbered as in goc10d.h.
const cpu, cuda = 0, 1

// IsOnCUDA reports whether t has a stream to wait for.
func (t Tensor) IsOnCUDA() bool { return t.more != nil && t.more.DeviceType == cuda }

// HasKernels reports whether all of ts are on one device whose kernels can work on them there.
// If a device is missing, the copy that takes their place says so.
func HasKernels(ts ...Tensor) bool {
	first := ts[0].Details()
	for _, t := range ts {
		if d := t.Details(); d.DeviceType != first.DeviceType || d.DeviceIndex != first.DeviceIndex || d.DeviceType == cpu && d.Merged != nil {
			return false
		}
		if t.IsOnCUDA() {
			described, _ := t.Binding()
			if yes, _ := bindings.HasKernels(described); !yes {
				return false
			}
		}
	}
	return true
}

// Events mark the work that was queued on the streams of some tensors at one moment. They are for a
// call that is made then and runs later, which must not wait for kernels that were launched in between.
// The zero value marks nothing.
type Events struct{ handle uintptr }

// RecordEvents takes retained tensors. It allocates, so callers first look for one on a GPU.
func RecordEvents(ts iter.Seq[Tensor]) (e Events, err error) {
	var onGPUs []bindings.Tensor
	for t := range ts {
		if t.IsOnCUDA() {
			described, _ := t.Binding()
			onGPUs = append(onGPUs, described)
		}
	}
	if len(onGPUs) > 0 {
		e.handle, err = bindings.RecordEvents(onGPUs)
	}
	return e, err
}

// After returns a view of t for which calls wait for the events, in place of its stream.
func (t Tensor) After(e Events) Tensor {
	if e.handle == 0 || !t.IsOnCUDA() {
		return t
	}
	d := *t.more
	d.Stream = e.handle
	return t.With(d)
}

// Destroy ends the use of the events, and of the views that wait for them. It may be repeated.
func (e *Events) Destroy() {
	if e.handle != 0 {
		bindings.DestroyEvents(e.handle)
		e.handle = 0
	}
}
