//go:build cgo

package tcpstore

import (
	"os"
	"os/exec"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

const busyTTL = 250 * time.Millisecond

// fillRunQueue makes every goroutine wait some times busyTTL for its turn.
func fillRunQueue() {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var done atomic.Bool
	var spinning sync.WaitGroup
	time.AfterFunc(8*busyTTL, func() { done.Store(true) })
	for range 100 {
		spinning.Go(func() {
			for !done.Load() {
				continue
			}
		})
	}
	spinning.Wait()
}

// holdScheduler keeps all other goroutines from running, as a long copy does while the garbage collector waits for it.
func holdScheduler() {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 4 {
		pause := unix.NsecToTimespec(int64(2 * busyTTL))
		for errno := syscall.EINTR; errno == syscall.EINTR; {
			_, _, errno = syscall.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&pause)), uintptr(unsafe.Pointer(&pause)), 0)
		}
		runtime.Gosched()
	}
}

// The holder is another process, since a busy server gives its own goroutines time.
func TestALeaseOutlastsABusyHolderButNotAStoppedOne(t *testing.T) {
	const variable = "GOC10D_TEST_LEASE_AT"
	if address := os.Getenv(variable); address != "" {
		holder, err := Dial(t.Context(), address, Options{})
		require.NoError(t, err)
		_, err = holder.KeepAlive(t.Context(), "lease", busyTTL)
		require.NoError(t, err)
		fillRunQueue()
		holdScheduler()
		set(t, holder, "done", "")
		get(t, holder, "never")
	}
	s := startServer(t, defaultServerLimits)
	holder := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	holder.Env = append(os.Environ(), variable+"="+s.Addr().String())
	require.NoError(t, holder.Start())
	t.Cleanup(func() { _ = holder.Wait() })

	observer := dial(t, s)
	get(t, observer, "done")
	require.True(t, has(t, observer, "lease"))
	require.NoError(t, holder.Process.Signal(syscall.SIGSTOP))
	_, err := observer.WaitChange(asynctest.Within(t, testTimeout), "lease", []byte(Alive))
	assert.NoError(t, err)
}

func TestABusyServerEndsNoLease(t *testing.T) {
	client := dial(t, startServer(t, defaultServerLimits))
	revoke, err := client.KeepAlive(t.Context(), "lease", busyTTL)
	require.NoError(t, err)
	defer revoke()
	fillRunQueue()
	assert.True(t, has(t, client, "lease"))
}
