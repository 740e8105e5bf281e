package tcpstore

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/kv"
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
	conn := rawConn(t, s, greeting().u8(opSet).key(leasePrefix+"/lease").value([]byte("100000000")).u8(opPing).u32(1))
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
	assert.Empty(t, s.table.Keys())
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

	_, err := c.WaitChange(within(t, 10*time.Millisecond), "absent", nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	eventually(t, func() bool { return s.table.Watched() == 0 })
}
