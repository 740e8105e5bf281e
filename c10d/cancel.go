package c10d

import (
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// Contexts are never watched, which would cost more than a small call. They are asked every 20 ms:
// by the library for the call that waits in it, and by a timer for the calls that are pending.

// Err lets the library end the running call itself, since only it can name the ranks that are late.
func (p *progress) Err() error {
	if p.running == nil {
		return nil
	}
	return p.running.Err()
}

// tickByTimer asks the contexts of the pending calls for as long as there are any.
func (p *progress) tickByTimer() {
	if p.ticking {
		return
	}
	p.ticking = true
	time.AfterFunc(timeouts.Tick, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.ticking = false
		if p.running != nil && p.running.Err() != nil || p.engine.checkContexts() {
			p.tickByTimer()
		}
	})
}
