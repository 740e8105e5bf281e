//go:build backends

package integration_test

import (
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// onOwnHost runs test in a process on a new host, whose loopback link it may cut.
func onOwnHost(t *testing.T, test func()) {
	const variable = "GOC10D_TEST_OWN_HOST"
	if os.Getenv(variable) != "" {
		test()
		return
	}
	t.Parallel()
	argv := newHost(t).Enter(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=1m", "-test.v")
	output, err := command(t, argv, variable+"=1").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

// cutLoopback drops all packets without a word to their sender.
func cutLoopback(t *testing.T) (mend func()) {
	nft := func(script string) {
		output, err := exec.Command("nft", script).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
	nft("table ip cut { chain arriving { type filter hook input priority 0; drop; }; }")
	return func() { nft("delete table ip cut") }
}

func serveWithHostTimeout(t *testing.T, timeout time.Duration) (dial func() *store.Client) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := store.Serve(listener, store.WithHostTimeout(timeout))
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	return func() *store.Client {
		client, err := store.Dial(t.Context(), server.Addr().String(), store.WithHostTimeout(timeout))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, client.Close()) })
		return client
	}
}

func TestStoreNoticesAVanishedHost(t *testing.T) {
	onOwnHost(t, func() {
		const timeout = 2 * time.Second
		dial := serveWithHostTimeout(t, timeout)
		waiter, writer := dial(), dial()
		wait := tcpstore.Watch(t.Context(), waiter, "lost", []byte("last will"))
		mend := cutLoopback(t)
		start := time.Now()

		// One connection is idle, and the other has data on the way.
		err := writer.Set(t.Context(), "key", nil)
		require.ErrorIs(t, err, store.ErrLost)
		require.ErrorContains(t, err, "its host has not answered for 2s")
		_, err = wait()
		require.ErrorIs(t, err, store.ErrLost)
		assert.Less(t, time.Since(start), 2*timeout)

		time.Sleep(timeout / 2) // so that the server has noticed by itself
		mend()
		executed, err := dial().Check(t.Context(), "lost")
		require.NoError(t, err)
		assert.True(t, executed, "the last will")
	})
}

func TestStoreOutlastsAnOutage(t *testing.T) {
	onOwnHost(t, func() {
		// Left to itself, TCP would retransmit after 3.2 seconds, and next after 6.4.
		const outage = 3500 * time.Millisecond
		dial := serveWithHostTimeout(t, 10*time.Second)
		waiter, writer := dial(), dial()
		wait := tcpstore.Watch(t.Context(), waiter, "key", []byte("last will"))
		mend := cutLoopback(t)
		done := make(chan error, 2)
		for range cap(done) { // the second call needs a new connection
			go func() { done <- writer.Set(t.Context(), "key", []byte("set")) }()
		}
		time.Sleep(outage)
		mend()
		mended := time.Now()

		require.NoError(t, <-done)
		require.NoError(t, <-done)
		value, err := wait()
		require.NoError(t, err)
		assert.Equal(t, "set", string(value))
		if boundsRetransmitPause(t) {
			assert.Less(t, time.Since(mended), 2500*time.Millisecond)
		}
	})
}

func TestStoreConnectsOnceItsLinkIsUpAgain(t *testing.T) {
	onOwnHost(t, func() {
		client := serveWithHostTimeout(t, 10*time.Second)()
		wait := tcpstore.Watch(t.Context(), client, "key", []byte("last will")) // which takes the one connection
		require.NoError(t, exec.Command("ip", "address", "flush", "dev", "lo").Run())
		done := make(chan error)
		go func() { done <- client.Set(t.Context(), "key", []byte("set")) }()
		time.Sleep(300 * time.Millisecond)
		require.NoError(t, exec.Command("ip", "address", "add", "127.0.0.1/8", "dev", "lo").Run())

		require.NoError(t, <-done)
		value, err := wait()
		require.NoError(t, err)
		assert.Equal(t, "set", string(value))
	})
}

// boundsRetransmitPause reports whether the kernel has an option that came with Linux 6.15.
func boundsRetransmitPause(t *testing.T) bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	require.NoError(t, err)
	defer unix.Close(fd)
	_, err = unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS)
	return err == nil
}
