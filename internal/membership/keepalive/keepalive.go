// Package keepalive tells a TCP peer whose host has vanished from one that is slow, stopped or cut off for a moment.
package keepalive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// probesPerTimeout is how often an idle connection is probed within the host timeout. The peer's
// kernel answers, so a process that is busy or stopped does not count as silent.
const probesPerTimeout = 10

const maxDialPause = 500 * time.Millisecond

// probes returns the settings that end an idle connection after timeout. Kernels count in whole seconds.
func probes(timeout time.Duration) net.KeepAliveConfig {
	interval := max(time.Second, (timeout / probesPerTimeout).Truncate(time.Second))
	return net.KeepAliveConfig{Enable: true, Idle: interval, Interval: interval, Count: max(1, int((timeout-1)/interval))}
}

// Watch closes conn once the host at its other end has been silent for timeout. It calls vanished first.
func Watch(conn net.Conn, timeout time.Duration, vanished func()) {
	if tcp, ok := conn.(*net.TCPConn); ok && tcp.SetKeepAliveConfig(probes(timeout)) == nil {
		watchSilence(tcp, timeout, func() {
			vanished()
			_ = tcp.SetLinger(0) // or the kernel would go on sending
			_ = tcp.Close()
		})
	}
}

// SilentError is the error for a host that has not answered for timeout.
func SilentError(timeout time.Duration) error {
	return fmt.Errorf("its host has not answered for %v: %w", timeout, syscall.ETIMEDOUT)
}

// Dial connects to a server that is known to have listened. A link that is down makes
// an attempt fail early, so it tries again until the host has been silent for timeout.
func Dial(ctx context.Context, address string, timeout time.Duration) (net.Conn, error) {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for pause := (timeouts.Backoff{Limit: maxDialPause}); ; {
		// TCP's own pauses between its requests double, so an attempt does not get all the time.
		conn, err := (&net.Dialer{Timeout: max(time.Second, timeout/4)}).DialContext(waiting, "tcp", address)
		switch {
		case !IsOutage(err):
			return conn, err
		case pause.Sleep(waiting) != nil:
			return nil, cmp.Or(ctx.Err(), SilentError(timeout))
		}
	}
}

// IsOutage reports whether err says that no answer came.
func IsOutage(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	failure, isNet := errors.AsType[net.Error](err)
	return isNet && failure.Timeout() ||
		slices.Contains([]syscall.Errno{syscall.EHOSTUNREACH, syscall.EHOSTDOWN, syscall.ENETUNREACH, syscall.ENETDOWN}, errno)
}
