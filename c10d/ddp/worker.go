package ddp

import (
	"context"
	"errors"
	"fmt"

	"github.com/goc10d/goc10d/internal/facade/flight"
)

// stepState is what a step has learnt and spent so far.
type stepState struct {
	join  joinState
	stats Stats
}

// A worker averages the buckets that fill up before Sync, one after another.
type worker struct {
	buckets chan *bucket // has room for all
	cancel  context.CancelCauseFunc
	await   func() // tells the flight recorder that the backward pass is over
	done    chan struct{}
	stepState
	err error
}

func startWorker(d *DDP) *worker {
	ctx, await := flight.InBackground(context.Background())
	ctx, cancel := context.WithCancelCause(ctx)
	w := &worker{buckets: make(chan *bucket, len(d.buckets)), cancel: cancel, await: await, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.err = w.run(syncContext{ctx}, d)
	}()
	return w
}

func (w *worker) run(ctx context.Context, d *DDP) (err error) {
	if w.join, err = d.announce(ctx, stepping); err != nil {
		return err
	}
	for b := range w.buckets {
		if err := d.reduce(ctx, b, w.join.divisor, &w.stats); err != nil {
			return err
		}
	}
	return nil
}

// finish waits for the buckets that the worker was given, which ctx now governs.
func (w *worker) finish(ctx context.Context) (stepState, error) {
	w.await()
	close(w.buckets)
	select {
	case <-w.done:
	case <-ctx.Done():
		cause := context.Cause(ctx)
		if !errors.Is(cause, ctx.Err()) {
			cause = fmt.Errorf("%w (%w)", ctx.Err(), cause)
		}
		w.cancel(cause)
		<-w.done
	}
	w.cancel(nil)
	return w.stepState, w.err
}

// A syncContext ends for the reason that the context of Sync did, although the buckets started
// before there was one.
type syncContext struct{ context.Context }

func (c syncContext) Err() error {
	err := c.Context.Err()
	if err != nil && errors.Is(context.Cause(c.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}
