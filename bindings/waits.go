package bindings

import (
	"sync/atomic"
	"time"
)

// Waits are the words in which the library counts how long a group's collectives, or its transfers, have
// waited for peers. Any goroutine may read them, even after the group is destroyed.
type Waits []int64

// The words, numbered as in goc10d.h.
const (
	waitsTotal = iota
	waitsAwaited
	waitsByPeer
)

// NewWaits returns zeros for a group of that size. They have whole cache lines, as ranks may share a process.
func NewWaits(size int) Waits {
	const line = 16
	return make(Waits, waitsByPeer+size, (waitsByPeer+size+line-1)/line*line)
}

// Total lags a wait that is going on by some 20 ms at most.
func (w Waits) Total() time.Duration { return time.Duration(atomic.LoadInt64(&w[waitsTotal])) }

// Awaited returns the peer that is waited for at this moment, or -1.
func (w Waits) Awaited() int { return int(atomic.LoadInt64(&w[waitsAwaited])) - 1 }

// ByPeer returns, for each rank, the time spent waiting for it.
func (w Waits) ByPeer() []time.Duration {
	times := make([]time.Duration, len(w)-waitsByPeer)
	for peer := range times {
		times[peer] = time.Duration(atomic.LoadInt64(&w[waitsByPeer+peer]))
	}
	return times
}
