//go:build !linux || goc10d_posix

package platform

import (
	"context"
	"errors"
	"fmt"
	"net"
)

// The name of a POSIX socket is a file, which a process that is killed would leave behind.
var errNoUserSockets = fmt.Errorf("this build lacks the abstract sockets of Linux: %w", errors.ErrUnsupported)

// ListenUser fails with [errors.ErrUnsupported].
func ListenUser(string) (net.Listener, error) { return nil, errNoUserSockets }

// DialUser fails with [errors.ErrUnsupported].
func DialUser(context.Context, string) (net.Conn, int, error) { return nil, 0, errNoUserSockets }

// UserSockets fails with [errors.ErrUnsupported].
func UserSockets() ([]string, error) { return nil, errNoUserSockets }
