package keepalive

import (
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	// maxRetransmitPause lets a connection recover soon after its link. It is the least that Linux accepts.
	maxRetransmitPause = time.Second
	// kernelTimeout is beyond the longest host timeout. A peer may thus be stopped for a week.
	kernelTimeout = 7 * 24 * time.Hour
	// maxCheckPause bounds how long a timer keeps a closed connection in memory.
	maxCheckPause = time.Minute
)

// watchSilence also notices a host that vanishes with data on the way, when TCP sends no keep-alive probes.
//
// TCP_USER_TIMEOUT would do that too, but it also ends a connection whose peer has a full
// buffer for so long, as a stopped process has. So we set the kernel's limit far off, and ask it
// when it last heard of the peer.
func watchSilence(conn *net.TCPConn, timeout time.Duration, vanished func()) {
	err := control(conn, func(fd int) error {
		// Linux before 6.15 lacks this option, and recovers later.
		_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(maxRetransmitPause.Milliseconds()))
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(kernelTimeout.Milliseconds()))
	})
	if err != nil {
		return
	}
	var check func()
	check = func() {
		switch silence, err := silenceOf(conn); {
		case err != nil: // it has been closed
		case silence.unanswered && silence.duration >= timeout:
			vanished()
		default:
			time.AfterFunc(min(max(timeout-silence.duration, timeouts.Poll), maxCheckPause), check)
		}
	}
	check()
}

type silence struct {
	duration time.Duration
	// unanswered tells that the kernel has had to ask again. It asks seldom while the peer's buffer is full.
	unanswered bool
}

func silenceOf(conn *net.TCPConn) (s silence, _ error) {
	err := control(conn, func(fd int) error {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		if err == nil {
			s.duration = time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
			s.unanswered = info.Retransmits > 0 || info.Probes > 1
		}
		return err
	})
	return s, err
}

func control(conn *net.TCPConn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return errors.Join(controlErr, err)
}
