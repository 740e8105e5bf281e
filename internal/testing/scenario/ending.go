package scenario

import (
	"context"
	"sync/atomic"
)

// EndingAfter returns a context that is cancelled just after its Err has returned nil that many times.
// So a test can end a context at a point inside a call, with no timer.
func EndingAfter(parent context.Context, checks int) context.Context {
	ctx, cancel := context.WithCancel(parent)
	e := &ending{Context: ctx, cancel: cancel}
	e.left.Store(int64(checks))
	return e
}

type ending struct {
	context.Context //nolint:containedctx // it is a context
	cancel          context.CancelFunc
	left            atomic.Int64
}

func (e *ending) Err() error {
	err := e.Context.Err()
	if e.left.Add(-1) == 0 {
		e.cancel()
	}
	return err
}
