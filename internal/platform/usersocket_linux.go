//go:build !goc10d_posix

package platform

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A user socket is a Unix socket that only processes of one user can use. Its name is abstract, so
// the kernel drops it with the process. Such a name has no permissions, so both ends check the other's user.

func userSocketPrefix() string { return fmt.Sprintf("@goc10d-user/%d/", os.Geteuid()) }

// ListenUser returns a listener that accepts only this user's processes. The name has no spaces, and at most 80 bytes.
func ListenUser(name string) (net.Listener, error) {
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: userSocketPrefix() + name})
	if err != nil {
		return nil, err
	}
	return userListener{l, os.Geteuid()}, nil
}

type userListener struct {
	*net.UnixListener
	user int
}

func (l userListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if _, err := peerPID(conn, l.user); err == nil {
			return conn, nil
		}
		_ = conn.Close() // nothing was sent
	}
}

// DialUser connects to a listener from [ListenUser], even if its process is stopped. It
// returns the number of that process, which is 0 if it is outside this PID namespace.
func DialUser(ctx context.Context, name string) (_ net.Conn, pid int, _ error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", userSocketPrefix()+name)
	if err != nil {
		return nil, 0, err
	}
	if pid, err = peerPID(conn.(*net.UnixConn), os.Geteuid()); err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	return conn, pid, nil
}

// peerPID fails unless the other end is that user's.
func peerPID(conn *net.UnixConn, user int) (int, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err := errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	if int(peer.Uid) != user || user == overflowUser && !mapsAllUsers() {
		return 0, fmt.Errorf("the socket belongs to user %d: %w", peer.Uid, os.ErrPermission)
	}
	return int(peer.Pid), nil
}

// overflowUser stands for each user that has no number in this process's user namespace.
const overflowUser = 65534

func mapsAllUsers() bool {
	ranges, _ := os.ReadFile(procRoot + "/self/uid_map") // what cannot be read maps none
	return slices.Equal(strings.Fields(string(ranges)), []string{"0", "0", "4294967295"})
}

// UserSockets lists the names that [DialUser] may reach. Any user can make such a name.
func UserSockets() (names []string, _ error) {
	table, err := os.ReadFile(procRoot + "/net/unix")
	if err != nil {
		return nil, err
	}
	const flags, path, listening = 3, 7, "00010000"
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) == path+1 && fields[flags] == listening {
			if name, ok := strings.CutPrefix(fields[path], userSocketPrefix()); ok {
				names = append(names, name)
			}
		}
	}
	return names, nil
}
