//go:build !linux

package keepalive

import (
	"net"
	"time"
)

// watchSilence leaves it to TCP: keep-alive ends an idle connection in time, and the system's own limit any other.
func watchSilence(*net.TCPConn, time.Duration, func()) {}
