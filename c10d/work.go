package c10d

import "sync/atomic"

// Work is an Async call. It completes by itself, whether or not anyone waits for it.
type Work struct {
	driver   *driver // whose lock guards done and waiters; nil for a refused call
	done     chan struct{}
	waiters  int32 // goroutines that are blocked in Wait
	finished atomic.Bool
	err      error
	source   int
	sequence uint32 // in the flight recorder
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// finishedWork returns a call that has ended already.
func finishedWork(err error) *Work {
	w := &Work{err: err, source: noRank}
	w.finished.Store(true)
	return w
}

// Wait returns the call's result once it is done. The call's own context bounds the wait.
func (w *Work) Wait() error {
	if !w.finished.Load() {
		w.driver.wait(w)
	}
	return w.err
}

// Done is closed once the call has completed or failed, and has let go of its tensors.
func (w *Work) Done() <-chan struct{} {
	if w.finished.Load() {
		return closedChannel
	}
	w.driver.mu.Lock()
	defer w.driver.mu.Unlock()
	w.driver.engine.recordAwait(w)
	w.driver.request(true)
	return w.channel()
}

// channel needs the lock. Most calls never get one.
func (w *Work) channel() chan struct{} {
	switch {
	case w.finished.Load():
		return closedChannel
	case w.done == nil:
		w.done = make(chan struct{})
	}
	return w.done
}

// Source returns the sender once a receive has succeeded, and -1 otherwise.
func (w *Work) Source() int {
	if !w.finished.Load() {
		return noRank
	}
	return w.source
}

// WaitAll waits for every one of works that is not nil, also after one has failed,
// so that all have let go of their tensors. It returns the first error in the list.
func WaitAll(works ...*Work) (first error) {
	for _, w := range works {
		if w == nil {
			continue
		}
		if err := w.Wait(); first == nil {
			first = err
		}
	}
	return first
}
