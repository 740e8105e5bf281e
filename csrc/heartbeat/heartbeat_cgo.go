//go:build cgo && unix

package heartbeat

/*
#include <errno.h>
#include <poll.h>
#include <unistd.h>

// Returns 0 once the other end of the pipe stop is closed, or else the errno of a failure.
// The socket does not block, so a peer that reads nothing cannot hide the stop.
static int heartbeat(int socket, int stop, const char* next, size_t left, const char* beat,
                     size_t beat_bytes, int interval_ms) {
  for (;;) {
    ssize_t written = write(socket, next, left);
    if (written < 0 && errno != EAGAIN && errno != EINTR) return errno;
    if (written > 0) next += written, left -= written;
    if (left == 0) next = beat, left = beat_bytes;

    struct pollfd stopped = {.fd = stop, .events = POLLIN};
    if (poll(&stopped, 1, interval_ms) > 0) return 0;
  }
}
*/
import "C"

import (
	"context"
	"math"
	"net"
	"os"
	"syscall"
	"time"
	"unsafe"
)

// Send writes first to conn, and then beat at each interval, until ctx ends or a write fails. Nothing
// of Go runs between the two. Nobody else may write to conn meanwhile, and its Close waits for Send.
func Send(ctx context.Context, conn *net.TCPConn, first, beat []byte, interval time.Duration) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	stopped, stop, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _, _ = stopped.Close(), stop.Close() }()
	defer context.AfterFunc(ctx, func() { _ = stop.Close() })()

	var errno C.int
	err = raw.Control(func(socket uintptr) {
		errno = C.heartbeat(C.int(socket), C.int(stopped.Fd()), chars(first), C.size_t(len(first)), chars(beat), C.size_t(len(beat)),
			C.int(min(max(interval.Milliseconds(), 1), math.MaxInt32)))
	})
	if errno != 0 {
		return os.NewSyscallError("write", syscall.Errno(errno))
	}
	return err
}

func chars(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }
