package c10d

import (
	"slices"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/memory/raw"
	"github.com/goc10d/goc10d/tensor"
)

// retain keeps the call's memory from being freed until release.
func (c *Call) retain() (err error) {
	if c.borrowsAll() {
		return nil
	}
	retained := Call{Dst: c.Dst}
	if err = raw.Tensor(c.Dst).Retain(); err != nil {
		return err
	}
	if err = raw.Tensor(c.Src).Retain(); err == nil {
		retained.Src = c.Src
		retained.DstList, err = retainEach(c.DstList)
	}
	if err == nil {
		retained.SrcList, err = retainEach(c.SrcList)
	}
	if err != nil {
		retained.release()
	}
	return err
}

// borrowsAll reports that the call has only Go slices, which nobody can free. A small call on those
// notices the time that it takes to find that out tensor by tensor.
func (c *Call) borrowsAll() bool {
	return raw.Tensor(c.Dst).IsSlice() && raw.Tensor(c.Src).IsSlice() && len(c.DstList)+len(c.SrcList) == 0
}

// retainEach returns the tensors before the first one that it could not retain.
func retainEach(ts []tensor.Tensor) ([]tensor.Tensor, error) {
	for i, t := range ts {
		if err := raw.Tensor(t).Retain(); err != nil {
			return ts[:i], err
		}
	}
	return ts, nil
}

// recordEvents makes a retained call wait only for the work that its tensors' streams hold now.
// If that fails, it releases the call.
func (c *Call) recordEvents() (err error) {
	if c.borrowsAll() || !c.hasCUDATensor() {
		return nil
	}
	if c.events, err = raw.RecordEvents(c.tensors); err == nil {
		return nil
	}
	c.release()
	if err = fromLibrary(err); fault.IsRefusal(err) {
		return err
	}
	return fault.Newf(ErrUnavailable, "%v", err) // the call has not started, so the group is sound
}

func (c *Call) hasCUDATensor() bool {
	onCUDA := func(t tensor.Tensor) bool { return raw.Tensor(t).IsOnCUDA() }
	return onCUDA(c.Dst) || onCUDA(c.Src) || slices.ContainsFunc(c.DstList, onCUDA) || slices.ContainsFunc(c.SrcList, onCUDA)
}

func (c *Call) release() {
	if c.borrowsAll() {
		return
	}
	c.events.Destroy()
	raw.Tensor(c.Dst).Release()
	raw.Tensor(c.Src).Release()
	for _, t := range c.DstList {
		raw.Tensor(t).Release()
	}
	for _, t := range c.SrcList {
		raw.Tensor(t).Release()
	}
}

func (c *Call) tensors(yield func(raw.Tensor) bool) {
	for _, list := range [...][]tensor.Tensor{{c.Dst, c.Src}, c.DstList, c.SrcList} {
		for _, t := range list {
			if !yield(raw.Tensor(t)) {
				return
			}
		}
	}
}
