// Package procfs reads what Linux's /proc says of processes.
package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
)

// Zombie is the [State] of a process that has ended, whether or not it has been reaped.
const Zombie = 'Z'

// root is a variable for the tests' sake.
var root = "/proc"

// Check fails unless /proc numbers processes as this process does. A chroot may have
// none, and a container may have that of another PID namespace.
func Check() error {
	self, err := os.Readlink(root + "/self")
	if err != nil {
		return fmt.Errorf("/proc does not list this process: %w", err)
	}
	if self != strconv.Itoa(os.Getpid()) {
		return errors.New("/proc belongs to another PID namespace")
	}
	return nil
}

// PIDs lists the processes, or none if [Check] fails.
func PIDs() []int {
	if Check() != nil {
		return nil
	}
	entries, _ := os.ReadDir(root) // those read before an error serve
	var pids []int
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// State returns the kernel's letter for a process, such as 'T' if it is stopped,
// and '?' if that cannot be read. It means nothing if [Check] fails.
func State(pid int) byte {
	stat, err := os.ReadFile(fmt.Sprintf("%s/%d/stat", root, pid))
	if err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, syscall.ESRCH) {
		return '?'
	}
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	if len(afterName) < 2 {
		return Zombie
	}
	return afterName[1]
}
