package c10d

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// waitDelay is how long pending calls are left to a Wait that is likely to come.
	waitDelay = time.Millisecond
	// busyWaits is how many waits within waitDelay keep all calls moving by themselves.
	busyWaits = 32
	// longBytes is the size from which a call takes far longer than starting a goroutine for it.
	longBytes = 1 << 20
)

// A driver decides which goroutine drives a group's pending collectives, or its pending transfers. A goroutine
// in Wait does so itself, since handing the work to another thread takes longer than a small call.
//
// While a call is pending, a goroutine is driving, or a background goroutine has been started, or the timer
// is set. The timer serves programs that have so far waited for their calls at once.
//
// The methods need the lock unless they say otherwise.
type driver struct {
	mu     sync.Mutex
	engine engine

	running context.Context // of the call that is in the backend, if it is one call
	ticking bool            // a timer will check the contexts of the pending calls

	driving   bool  // a goroutine is in the backend or about to be
	blocked   int32 // the goroutines in Wait that depend on the driving one
	woke      bool  // the driving goroutine has made another runnable
	unblocked bool  // the call that finished last had a goroutine in Wait

	inLibrary bool          // the driving goroutine is in the library, whose group must not be destroyed
	left      chan struct{} // made by awaitLibrary, and closed when that goroutine has left

	lazy    bool // a goroutine in Wait drove last, so new calls are left to the timer
	waits   int  // since the timer was set
	started bool // a background goroutine has yet to take the lock
	timing  bool // the timer is set
	timer   *time.Timer
}

// An engine is what a driver drives. Its methods get the lock.
type engine interface {
	pending() bool
	// recordAwait notes that the program now waits for w.
	recordAwait(w *Work)
	// long reports whether the pending calls are too long to be left to the timer.
	long() bool
	// step finishes at least one pending call, and unlocks meanwhile.
	step()
	// checkContexts starts to end the pending calls whose contexts have ended. It reports whether any call is pending.
	checkContexts() bool
}

// wait takes the lock itself, and returns once w has finished.
func (d *driver) wait(w *Work) {
	d.mu.Lock()
	d.engine.recordAwait(w)
	if !w.finished.Load() && d.engine.pending() && d.tryDrive() {
		for !w.finished.Load() && d.engine.pending() {
			d.yield()
			d.engine.step()
		}
		d.stopDriving(d.engine.pending())
	}
	if w.finished.Load() {
		d.mu.Unlock()
		return
	}
	w.waiters++
	d.blocked++
	done := w.channel()
	d.mu.Unlock()
	<-done
}

// tryDrive lets a goroutine drive that has to wait anyway, unless another is driving.
func (d *driver) tryDrive() bool {
	if d.driving {
		return false
	}
	d.driving, d.lazy = true, true
	d.waits++
	return true
}

// stopDriving takes the result of engine.pending, which costs a small call too much through the interface.
func (d *driver) stopDriving(pending bool) {
	d.driving, d.woke = false, false
	if pending {
		d.request(d.blocked > 0 || d.engine.long())
	}
}

// enterLibrary unlocks for the driver of a usable group, and leaveLibrary locks again.
func (d *driver) enterLibrary() {
	d.inLibrary = true
	d.mu.Unlock()
}

func (d *driver) leaveLibrary() {
	d.mu.Lock()
	d.inLibrary = false
	if d.left != nil {
		close(d.left)
	}
}

// awaitLibrary takes the lock itself. It returns once the driver of an unusable group has left.
func (d *driver) awaitLibrary() {
	d.mu.Lock()
	left := closedChannel
	if d.inLibrary {
		left = make(chan struct{})
		d.left = left
	}
	d.mu.Unlock()
	<-left
}

// yield runs the goroutines that the driver has woken. They would otherwise wait for
// this processor while the driver sits in the library.
func (d *driver) yield() {
	if d.woke {
		d.woke = false
		d.mu.Unlock()
		runtime.Gosched()
		d.mu.Lock()
	}
}

func (d *driver) finish(w *Work, err error) {
	w.err = err
	w.finished.Store(true)
	if w.done != nil {
		close(w.done)
		d.blocked -= w.waiters
		d.woke, d.unblocked = true, w.waiters > 0
	}
}

// request makes sure that the pending calls get a driver.
func (d *driver) request(now bool) {
	switch {
	case d.driving || d.started:
	case now || !d.lazy:
		d.started = true
		go d.runInBackground(&d.started)
	case !d.timing:
		d.timing, d.waits = true, 0
		if d.timer == nil {
			d.timer = time.AfterFunc(waitDelay, func() { d.runInBackground(&d.timing) })
		} else {
			d.timer.Reset(waitDelay)
		}
	}
}

// runInBackground takes the lock itself. It clears started or timing, whichever announced it.
func (d *driver) runInBackground(announced *bool) {
	d.mu.Lock()
	*announced = false
	busy := announced == &d.timing && d.waits >= busyWaits
	if !d.driving && d.engine.pending() {
		d.driving, d.lazy = true, busy
		for !d.lazy && d.engine.pending() {
			d.unblocked = false
			d.yield()
			d.engine.step()
			// A goroutine whose Wait has just ended can drive its next call itself.
			d.lazy = d.unblocked && d.blocked == 0 && !d.engine.long()
		}
		d.stopDriving(d.engine.pending())
	}
	d.mu.Unlock()
}
