//go:build unix

package supervise

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/platform"
)

// SessionOf returns the process id of the rank that pid is or descends from, if it is one of ours.
func SessionOf(pid int) (session int, ok bool) {
	session, err := unix.Getsid(pid)
	if pid <= 0 || err != nil {
		return 0, false
	}
	return session, platform.IsChild(session)
}

// liveGroups returns the process groups of the given sessions that still have a
// running process. A session has several once a program such as timeout(1) makes its own.
// Without a list of processes it finds none: descendants get no time to finish, and those in a
// group of their own get no signal.
func liveGroups(sessions ...int) []int {
	isMember := func(pid int) bool {
		session, err := unix.Getsid(pid)
		return err == nil && slices.Contains(sessions, session)
	}
	var groups []int
	for _, pid := range platform.PIDs() {
		// Zombies stay in containers whose first process reaps nobody.
		if !isMember(pid) || platform.ProcessState(pid) == platform.Zombie {
			continue
		}
		// Meanwhile it may have become a daemon, or ended and left its number to a stranger.
		if group, err := unix.Getpgid(pid); err == nil && isMember(pid) && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// hasStopped reports whether a signal has stopped a process of the session.
func hasStopped(session int) bool {
	return slices.ContainsFunc(platform.PIDs(), func(pid int) bool {
		its, err := unix.Getsid(pid)
		return err == nil && its == session && platform.ProcessState(pid) == 'T'
	})
}

// signalGroup refuses 0 and 1, which kill would take for our own group and for every process.
func signalGroup(group int, sig unix.Signal) error {
	if group <= 1 {
		return unix.EINVAL
	}
	return unix.Kill(-group, sig)
}
