package tcpstore

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

func TestALeaseEndsWithItsClientAndLeavesNothing(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	holder, observer := dial(t, s), dial(t, s)
	revoke, err := holder.KeepAlive(t.Context(), "lease", time.Hour)
	require.NoError(t, err)
	defer revoke()
	assert.Equal(t, Alive, get(t, observer, "lease"))

	require.NoError(t, holder.Close())
	value, err := observer.WaitChange(t.Context(), "lease", []byte(Alive))
	require.NoError(t, err)
	assert.Empty(t, value)
	assert.Empty(t, s.table.Keys())
}

func TestALeaseEndsInSilence(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	const ttl = 100 * time.Millisecond
	start := time.Now()
	conn := rawConn(t, s, append(greeting(), takeLease("/lease", ttl, nil).u8(opPing).u32(1)...))
	_, err := conn.Read(make([]byte, 4))
	require.NoError(t, err)
	_, err = dial(t, s).WaitChange(t.Context(), "lease", []byte(Alive))
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(start), ttl)
}

func TestBadLeasesAreRefused(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	_, err := dial(t, s).KeepAlive(t.Context(), "lease", time.Microsecond)
	require.ErrorIs(t, err, kv.ErrLimit)
	assertDropped(t, rawConn(t, s, greeting().u8(opSet).key(leasePrefix+"/lease").value([]byte("soon"))))
	assertDropped(t, rawConn(t, s, append(greeting(), takeLease("/lease", -1, nil)...)))
	assertDropped(t, rawConn(t, s, slices.Concat(greeting(), takeLease("/first", 0, nil), takeLease("/second", 0, nil))))
	eventually(t, func() bool { return len(s.table.Keys()) == 0 && s.requestBytes.Load() == 0 })
}

func TestSilenceStoresAFinalValue(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	rawConn(t, s, append(greeting(), takeLease("/lease", minTTL, []byte("final"))...))
	assert.Equal(t, "final", get(t, dial(t, s), "lease"))
}

func TestAServerThatIgnoresLeasesIsNamed(t *testing.T) {
	address := listenWith(t, func(_ int, conn net.Conn) {
		_, _ = conn.Write(message{}.u32(ping).u8(replyNotReady))
		_, _ = io.Copy(io.Discard, conn)
	})
	client, err := Dial(t.Context(), address, Options{})
	require.NoError(t, err)
	defer client.Close()
	_, err = client.KeepAlive(t.Context(), "lease", time.Hour)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}

func TestWaitChangePassesOverTheSameValue(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	c := dial(t, s)
	set(t, c, "key", "old")
	var value []byte
	changed := background(func() (err error) {
		value, err = c.WaitChange(t.Context(), "key", []byte("old"))
		return err
	})
	eventually(t, func() bool { return s.table.Watched() == 1 })
	set(t, c, "key", "old")
	set(t, c, "key", "new")
	require.NoError(t, <-changed)
	assert.Equal(t, "new", string(value))

	_, err := c.WaitChange(asynctest.Within(t, 10*time.Millisecond), "absent", nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	eventually(t, func() bool { return s.table.Watched() == 0 })
}
