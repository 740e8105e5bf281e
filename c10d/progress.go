package c10d

import (
	"context"
	"runtime"
	"sync"
	"time"
)

const (
	// progressDelay is how long pending calls are left to a Wait that is likely to come.
	progressDelay = time.Millisecond
	// busyWaits is how many waits within progressDelay keep all calls moving by themselves.
	busyWaits = 32
	// longBytes is the size from which a call takes far longer than starting a goroutine for it.
	longBytes = 1 << 20
)

// progress decides which goroutine drives a group's pending collectives, or its
// pending transfers. One that waits does so itself, since handing the work to another
// thread takes longer than a small call. A background goroutine serves the calls that
// nobody waits for: at once, unless the last Wait came first, and then after a delay.
//
// Its methods need the lock unless they say otherwise.
type progress struct {
	mu     sync.Mutex
	engine engine

	running context.Context // of the call that the driver has passed to the backend, if it is one call
	ticking bool            // a timer is set to make the next tick

	driving   bool  // a goroutine, the driver, is in the backend or about to be
	blocked   int32 // goroutines in Wait that depend on the driver
	woke      bool  // the driver has made a goroutine runnable
	unblocked bool  // the call that finished last had a goroutine in Wait

	inLibrary bool          // the driver is in the library, so its group must not be destroyed
	left      chan struct{} // made by awaitLibrary, and closed when the driver has left

	lazy    bool // a waiter drove last
	waits   int  // since the timer was set
	started bool // a background goroutine has yet to take the lock
	timing  bool // the timer is set
	timer   *time.Timer
}

// An engine is what a progress drives. Its methods get the lock.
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
func (p *progress) wait(w *Work) {
	p.mu.Lock()
	p.engine.recordAwait(w)
	if !w.finished.Load() && p.engine.pending() && p.tryDrive() {
		for !w.finished.Load() && p.engine.pending() {
			p.yield()
			p.engine.step()
		}
		p.stopDriving(p.engine.pending())
	}
	if w.finished.Load() {
		p.mu.Unlock()
		return
	}
	w.waiters++
	p.blocked++
	done := w.channel()
	p.mu.Unlock()
	<-done
}

// tryDrive makes a goroutine that has to wait anyway the driver, unless there is one.
func (p *progress) tryDrive() bool {
	if p.driving {
		return false
	}
	p.driving, p.lazy = true, true
	p.waits++
	return true
}

// stopDriving is told whether calls are pending, which its caller can see faster.
func (p *progress) stopDriving(pending bool) {
	p.driving, p.woke = false, false
	if pending {
		p.request(p.blocked > 0 || p.engine.long())
	}
}

// enterLibrary unlocks for the driver of a usable group, and leaveLibrary locks again.
func (p *progress) enterLibrary() {
	p.inLibrary = true
	p.mu.Unlock()
}

func (p *progress) leaveLibrary() {
	p.mu.Lock()
	p.inLibrary = false
	if p.left != nil {
		close(p.left)
	}
}

// awaitLibrary takes the lock itself. It returns once the driver of an unusable group has left.
func (p *progress) awaitLibrary() {
	p.mu.Lock()
	left := closedChannel
	if p.inLibrary {
		left = make(chan struct{})
		p.left = left
	}
	p.mu.Unlock()
	<-left
}

// yield runs the goroutines that the driver has woken. They would otherwise wait for
// this processor while the driver sits in the library.
func (p *progress) yield() {
	if p.woke {
		p.woke = false
		p.mu.Unlock()
		runtime.Gosched()
		p.mu.Lock()
	}
}

func (p *progress) finish(w *Work, err error) {
	w.err = err
	w.finished.Store(true)
	if w.done != nil {
		close(w.done)
		p.blocked -= w.waiters
		p.woke, p.unblocked = true, w.waiters > 0
	}
}

// request makes sure that the pending calls get a driver.
func (p *progress) request(now bool) {
	switch {
	case p.driving || p.started:
	case now || !p.lazy:
		p.started = true
		go p.runInBackground(&p.started)
	case !p.timing:
		p.timing, p.waits = true, 0
		if p.timer == nil {
			p.timer = time.AfterFunc(progressDelay, func() { p.runInBackground(&p.timing) })
		} else {
			p.timer.Reset(progressDelay)
		}
	}
}

// runInBackground takes the lock itself, and clears the flag that stood for its coming.
func (p *progress) runInBackground(coming *bool) {
	p.mu.Lock()
	*coming = false
	busy := coming == &p.timing && p.waits >= busyWaits
	if !p.driving && p.engine.pending() {
		p.driving, p.lazy = true, busy
		for !p.lazy && p.engine.pending() {
			p.unblocked = false
			p.yield()
			p.engine.step()
			// A goroutine whose Wait has just ended can drive its next call itself.
			p.lazy = p.unblocked && p.blocked == 0 && !p.engine.long()
		}
		p.stopDriving(p.engine.pending())
	}
	p.mu.Unlock()
}
