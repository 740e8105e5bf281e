package c10d

import (
	"github.com/goc10d/goc10d/internal/raw"
	"github.com/goc10d/goc10d/tensor"
)

// hold keeps the call's memory from being freed until release.
func (c *Call) hold() error {
	if err := raw.Tensor(c.Dst).Hold(); err != nil {
		return err
	}
	if err := raw.Tensor(c.Src).Hold(); err != nil {
		raw.Tensor(c.Dst).Release()
		return err
	}
	if len(c.DstList)+len(c.SrcList) == 0 {
		return nil
	}
	return c.holdLists()
}

func (c *Call) holdLists() (err error) {
	held := Call{Dst: c.Dst, Src: c.Src}
	if held.DstList, err = holdEach(c.DstList); err == nil {
		held.SrcList, err = holdEach(c.SrcList)
	}
	if err != nil {
		held.release()
	}
	return err
}

func holdEach(ts []tensor.Tensor) (held []tensor.Tensor, err error) {
	for i := range ts {
		if err := raw.Tensor(ts[i]).Hold(); err != nil {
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
