package supervise

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// A killPipe makes the kernel kill a process group when this process ends, even
// by SIGKILL. The parent-death signal cannot, as it does not reach grandchildren,
// and a watchdog process could be killed along with us.
//
// It is a pipe of which we hold both ends, each set up for signal-driven I/O with
// the group as its owner and SIGKILL as its signal. Whichever end closes first is
// an event on the other.
type killPipe [2]int

func newKillPipe(group int) (*killPipe, error) {
	var l killPipe
	if err := unix.Pipe2(l[:], unix.O_CLOEXEC); err != nil {
		return nil, fmt.Errorf("make a pipe: %w", err)
	}
	for _, end := range l {
		_, ownerErr := unix.FcntlInt(uintptr(end), unix.F_SETOWN, -group)
		_, signalErr := unix.FcntlInt(uintptr(end), unix.F_SETSIG, int(unix.SIGKILL))
		_, asyncErr := unix.FcntlInt(uintptr(end), unix.F_SETFL, unix.O_ASYNC)
		if err := errors.Join(ownerErr, signalErr, asyncErr); err != nil {
			l.close()
			return nil, fmt.Errorf("tie its life to the launcher's: %w", err)
		}
	}
	return &l, nil
}

// killPipes are by process group.
type killPipes map[int]*killPipe

// extend covers the groups that have none yet, and lets go of those that have ended.
func (ls killPipes) extend(groups []int) {
	for group, l := range ls {
		if errors.Is(signalGroup(group, 0), unix.ESRCH) {
			l.close()
			delete(ls, group)
		}
	}
	for _, group := range groups {
		if ls[group] != nil {
			continue
		}
		if l, err := newKillPipe(group); err == nil { // else it has just ended, or the next round tries again
			ls[group] = l
		}
	}
}

// close kills what is left of the group.
func (l *killPipe) close() {
	for _, end := range l {
		_ = unix.Close(end)
	}
}
