package c10d

import (
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// Contexts are never watched, which would cost more than a small call. A call that waits in the
// library has a tick every 20 ms, and each tick asks the contexts of all pending calls.

// Err is the tick. It takes the lock itself.
func (p *progress) Err() error {
	// The library ends the running call itself, since only it can name the ranks that are late.
	if p.running != nil && p.running.Err() != nil {
		return p.running.Err()
	}
	// A goroutine that holds the lock may be waiting for the library, which is waiting for this.
	if p.mu.TryLock() {
		defer p.mu.Unlock()
		p.engine.checkContexts()
	}
	return nil
}

// tickByTimer makes ticks for as long as calls are pending. It serves the transfers that are posted,
// which may be pending amid others that never wait.
func (p *progress) tickByTimer() {
	if p.ticking {
		return
	}
	p.ticking = true
	time.AfterFunc(timeouts.Poll, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ticking = false
		if p.running != nil && p.running.Err() != nil || p.engine.checkContexts() {
			p.tickByTimer()
		}
	})
}
