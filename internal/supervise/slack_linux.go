package supervise

import (
	"time"

	"golang.org/x/sys/unix"
)

// rankTimerSlack is how late a rank's timers may fire. With Linux's 50 µs, the
// Go runtime's monitor thread wakes every 70 µs after each blocking call, and
// where ranks fill the cores that doubles the time of small collectives.
const rankTimerSlack = 250 * time.Microsecond

// slackenTimers sets the slack that the children of this thread inherit.
func slackenTimers() (restore func()) {
	before, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	if err != nil || time.Duration(before) >= rankTimerSlack {
		return func() {}
	}
	set := func(slack time.Duration) { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) } // only speed is at stake
	set(rankTimerSlack)
	return func() { set(time.Duration(before)) }
}
