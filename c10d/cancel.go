package c10d

import (
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// Contexts are never watched, which would cost more than a small call. They are asked every 20 ms:
// by the library for the call that waits in it, and by a timer for the calls that are pending.

// Err lets the library end the running call itself, since only it can name the ranks that are late.
func (d *driver) Err() error {
	if d.running == nil {
		return nil
	}
	return d.running.Err()
}

// tickByTimer asks the contexts of the pending calls for as long as there are any.
func (d *driver) tickByTimer() {
	if d.ticking {
		return
	}
	d.ticking = true
	time.AfterFunc(timeouts.Tick, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.ticking = false
		if d.running != nil && d.running.Err() != nil || d.engine.checkContexts() {
			d.tickByTimer()
		}
	})
}
