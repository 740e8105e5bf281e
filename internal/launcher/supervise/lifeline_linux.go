package supervise

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A lifeline makes the kernel kill a process group when this process ends, even
// by SIGKILL. The parent-death signal cannot, as it does not reach grandchildren,
// and a watchdog process could be killed along with us.
//
// It is a pipe of which we hold both ends, each set up for signal-driven I/O with
// the group as its owner and SIGKILL as its signal. Whichever end closes first is
// an event on the other.
type lifeline [2]int

func tieLifeline(group int) (*lifeline, error) {
	var l lifeline
	if err := unix.Pipe2(l[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("make a pipe: %w", err)
	}
	for _, end := range l {
		_, ownerErr := unix.FcntlInt(uintptr(end), unix.F_SETOWN, -group)
		_, signalErr := unix.FcntlInt(uintptr(end), unix.F_SETSIG, int(unix.SIGKILL))
		_, asyncErr := unix.FcntlInt(uintptr(end), unix.F_SETFL, unix.O_ASYNC)
		if err := errors.Join(ownerErr, signalErr, asyncErr); err != nil {
			l.cut()
			return nil, fmt.Errorf("tie its life to the launcher's: %w", err)
		}
	}
	return &l, nil
}

// lifelines are by process group.
type lifelines map[int]*lifeline

// extend covers the groups that have none yet, and lets go of those that have ended.
func (ls lifelines) extend(groups []int) {
	for group, l := range ls {
		if errors.Is(signalGroup(group, 0), unix.ESRCH) {
			l.cut()
			delete(ls, group)
		}
	}
	for _, group := range groups {
		if ls[group] != nil {
			continue
		}
		if l, err := tieLifeline(group); err == nil { // else it has just ended, or the next round tries again
			ls[group] = l
		}
	}
}

// cut kills what is left of the group.
func (l *lifeline) cut() {
	for _, end := range l {
		_ = unix.Close(end)
	}
}
