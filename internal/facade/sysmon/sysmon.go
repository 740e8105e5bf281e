// Package sysmon keeps the Go runtime's monitor thread asleep during a run of cgo calls.
//
// The monitor sleeps for 10 ms at a time, but each time it takes the processor
// (the runtime's P) from a goroutine in a cgo call, it goes back to waking every
// 70 µs. Where the ranks fill their cores, each wake-up interrupts
// a rank, and its peers wait. The monitor takes the processor if no other is
// idle, or if the goroutine has not been through the scheduler for 10 ms.
// A Guard removes both reasons.
package sysmon

import (
	"os"
	"runtime"
	"sync"
	"time"
)

// yieldEvery leaves a call of a few milliseconds time to end within the runtime's 10 ms.
const yieldEvery = 4 * time.Millisecond

var spare struct {
	sync.Mutex
	guards int
	added  bool
}

// A Guard serves one goroutine at a time. A nil one does nothing.
type Guard struct{ yielded time.Time }

// NewGuard gives a process on one core a second processor until the last Guard
// is closed, unless the environment sets GOMAXPROCS.
func NewGuard() *Guard {
	spare.Lock()
	defer spare.Unlock()
	spare.guards++
	if runtime.NumCPU() == 1 && runtime.GOMAXPROCS(0) == 1 && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(2)
		spare.added = true
	}
	return &Guard{}
}

// Yield comes before each cgo call, and passes through the scheduler when that is due.
func (g *Guard) Yield() {
	if g != nil {
		g.yield()
	}
}

func (g *Guard) yield() {
	if time.Since(g.yielded) >= yieldEvery {
		runtime.Gosched()
		g.yielded = time.Now()
	}
}

// Close must be called once. It keeps a GOMAXPROCS that the program has changed since.
func (g *Guard) Close() {
	if g == nil {
		return
	}
	spare.Lock()
	defer spare.Unlock()
	if spare.guards--; spare.guards > 0 {
		return
	}
	if spare.added && runtime.GOMAXPROCS(0) == 2 {
		runtime.SetDefaultGOMAXPROCS()
	}
	spare.added = false
}
