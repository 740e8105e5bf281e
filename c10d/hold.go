package c10d

import "github.com/goc10d/goc10d/tensor"

// hold keeps the call's memory from being freed until release.
func (c *Call) hold() error {
	if err := c.Dst.Hold(); err != nil {
		return err
	}
	if err := c.Src.Hold(); err != nil {
		c.Dst.Release()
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
		if err := ts[i].Hold(); err != nil {
			return ts[:i], err
		}
	}
	return ts, nil
}

func (c *Call) release() {
	c.Dst.Release()
	c.Src.Release()
	for i := range c.DstList {
		c.DstList[i].Release()
	}
	for i := range c.SrcList {
		c.SrcList[i].Release()
	}
}
