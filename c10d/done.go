package c10d

import (
	"sync"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// Done returns a channel that is closed once [Group.Err] is not nil. Any goroutine may call it at any time.
//
// From the first call on, this rank watches its peers. A death, a vanished host or a
// failure on another rank then breaks the group within a second, even if no call is running.
// A peer that closes the group has not failed, so only the calls that need it get an error.
func (g *Group) Done() <-chan struct{} {
	if !g.usable() {
		return closedChannel
	}
	g.watcher.start(g.watchPeers)
	return g.ended
}

// doneOp is the [OpError.Op] of a failure that no call has met.
const doneOp = "Done"

// watcher is the goroutine that the first call of Done starts.
type watcher struct {
	once    sync.Once
	running sync.WaitGroup
}

func (w *watcher) start(watch func()) { w.once.Do(func() { w.running.Go(watch) }) }

// wait returns once the goroutine has, and keeps one from starting later.
func (w *watcher) wait() {
	w.once.Do(func() {})
	w.running.Wait()
}

// watchPeers returns once the group is unusable. It polls, since neither shm nor MPI has an event for a failure.
func (g *Group) watchPeers() {
	ticker := time.NewTicker(timeouts.Poll)
	defer ticker.Stop()
	err := g.backend.checkPresent(AnySource)
	for ; err == nil; err = g.backend.checkPresent(AnySource) {
		if g.endsBefore(ticker.C) {
			return
		}
	}
	// A running call may yet finish with what the peer gave, or report the failure under its own name.
	if (g.queue.isDriving() || g.transfers.isDriving()) && g.endsBefore(time.After(timeouts.RootCause)) {
		return
	}
	_ = g.fail(doneOp, err) // Err reports it
}

func (g *Group) endsBefore(tick <-chan time.Time) bool {
	select {
	case <-g.ended:
		return true
	case <-tick:
		return false
	}
}

// isDriving takes the lock itself.
func (d *driver) isDriving() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.driving
}
