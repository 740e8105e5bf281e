package ddp

import (
	"slices"

	"github.com/goc10d/goc10d/c10d"
	"github.com/goc10d/goc10d/internal/memory/tensorutil"
	"github.com/goc10d/goc10d/tensor"
)

// A slot is one gradient. Parameters that share a gradient share a slot.
type slot struct {
	params []int
	group  *c10d.Group   // the ranks that average it
	grad   tensor.Tensor // may move between steps
	bucket *bucket
	view   tensor.Tensor // its part of the bucket's memory, if the bucket has any
	saved  tensor.Tensor // made when it is first needed

	awaited  int  // its parameters that are yet to be marked in this step
	usedHere bool // since the last Sync
	unused   bool // on every rank, as the last Sync found
}

// newSlots returns the slot of each gradient, and the distinct slots from last to first, which is
// how a backward pass usually reaches them.
func newSlots(grads []tensor.Tensor) (byParam, order []*slot) {
	byParam = make([]*slot, len(grads))
	for i, first := range tensorutil.Originals(grads) {
		if !tensorutil.IsSet(grads[i]) {
			continue
		}
		if first == i {
			byParam[i] = &slot{grad: grads[i]}
			order = append(order, byParam[i])
		}
		byParam[i] = byParam[first]
		byParam[i].params = append(byParam[i].params, i)
	}
	slices.Reverse(order)
	return byParam, order
}

// save keeps a copy of the gradient for restore.
func (s *slot) save() (err error) {
	if !tensorutil.IsSet(s.saved) {
		if s.saved, err = tensor.New(s.grad.Device(), s.grad.DType(), s.grad.Len()); err != nil {
			return err
		}
	}
	return tensor.Copy(s.saved, s.grad)
}

func (s *slot) restore() error { return tensor.Copy(s.grad, s.saved) }

func (s *slot) zero() error { return tensorutil.Zero(s.grad) }

func (s *slot) pack() error {
	return tensor.Copy(s.bucket.afterEvents(s.view), s.bucket.afterEvents(s.grad))
}

func (s *slot) unpack() error {
	return tensor.Copy(s.bucket.afterEvents(s.grad), s.bucket.afterEvents(s.view))
}

// unpackAfterHook also waits for the work that the hook has queued on the default stream.
func (s *slot) unpackAfterHook() error { return tensor.Copy(s.bucket.afterEvents(s.grad), s.view) }

// forEach stops at the first error.
func forEach(slots []*slot, do func(*slot) error) error {
	for _, s := range slots {
		if err := do(s); err != nil {
			return err
		}
	}
	return nil
}
