package c10d

import (
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// retain keeps the call's memory from being freed until release.
func (c *Call) retain() error {
	if err := raw.Tensor(c.Dst).Retain(); err != nil {
		return err
	}
	if err := raw.Tensor(c.Src).Retain(); err != nil {
		raw.Tensor(c.Dst).Release()
		return err
	}
	if len(c.DstList)+len(c.SrcList) == 0 {
		return nil
	}
	return c.retainLists()
}

func (c *Call) retainLists() (err error) {
	retained := Call{Dst: c.Dst, Src: c.Src}
	if retained.DstList, err = retainEach(c.DstList); err == nil {
		retained.SrcList, err = retainEach(c.SrcList)
	}
	if err != nil {
		retained.release()
	}
	return err
}

func retainEach(ts []tensor.Tensor) (retained []tensor.Tensor, err error) {
	for i := range ts {
		if err := raw.Tensor(ts[i]).Retain(); err != nil {
			return ts[:i], err
		}
	}
	return ts, nil
}

func (c *Call) release() {
	raw.Tensor(c.Dst).Release()
	raw.Tensor(c.Src).Release()
	for i := range c.DstList {
		raw.Tensor(c.DstList[i]).Release()
	}
	for i := range c.SrcList {
		raw.Tensor(c.SrcList[i]).Release()
	}
}
