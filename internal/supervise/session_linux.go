package supervise

import (
	"bytes"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// liveGroups returns the process groups of the given sessions that still have a
// running process. A session has several once a program such as timeout(1) makes its own.
func liveGroups(sessions ...int) []int {
	entries, _ := os.ReadDir("/proc") // without it, descendants get no time to finish
	var groups []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if session, err := unix.Getsid(pid); err != nil || !slices.Contains(sessions, session) || isZombie(pid) {
			continue
		}
		if group, err := unix.Getpgid(pid); err == nil && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

// isZombie matters in containers whose first process reaps nobody.
func isZombie(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	return err == nil && bytes.HasPrefix(afterName, []byte(" Z"))
}
