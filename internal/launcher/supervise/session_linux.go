package supervise

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/launcher/procfs"
)

// liveGroups returns the process groups of the given sessions that still have a
// running process. A session has several once a program such as timeout(1) makes its own.
// Without a usable /proc it finds none: descendants get no time to finish, and those in a
// group of their own get no signal.
func liveGroups(sessions ...int) []int {
	isMember := func(pid int) bool {
		session, err := unix.Getsid(pid)
		return err == nil && slices.Contains(sessions, session)
	}
	var groups []int
	for _, pid := range procfs.PIDs() {
		// Zombies stay in containers whose first process reaps nobody.
		if !isMember(pid) || procfs.State(pid) == procfs.Zombie {
			continue
		}
		// Meanwhile it may have become a daemon, or ended and left its number to a stranger.
		if group, err := unix.Getpgid(pid); err == nil && isMember(pid) && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// signalGroup refuses 0 and 1, which kill would take for our own group and for every process.
func signalGroup(group int, sig unix.Signal) error {
	if group <= 1 {
		return unix.EINVAL
	}
	return unix.Kill(-group, sig)
}
