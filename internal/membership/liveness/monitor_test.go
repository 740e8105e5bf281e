package liveness

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
)

// tests/integration has hosts that really vanish. These tests need none.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type loss struct{ rank, lost int }

func startAll(t *testing.T, size int) ([]*Monitor, <-chan loss) {
	s, monitors, losses := store.NewMemory(), make([]*Monitor, size), make(chan loss, size*size)
	var starting sync.WaitGroup
	for rank := range monitors {
		starting.Go(func() {
			m, err := Start(t.Context(), Config{
				Store: s, Rank: rank, Size: size, Address: "127.0.0.1", Timeout: time.Second,
				OnLoss: func(lost int, _ string) { losses <- loss{rank, lost} },
			})
			if monitors[rank] = m; assert.NoError(t, err) {
				t.Cleanup(m.Close)
			}
		})
	}
	starting.Wait()
	require.NotContains(t, monitors, (*Monitor)(nil))
	return monitors, losses
}

// Ranks 0 and 11 have no link at first, and no neighbour in common is left.
func TestANoticeReachesEachRemainingRankOnce(t *testing.T) {
	monitors, losses := startAll(t, 32)
	for rank, m := range monitors {
		if rank != 0 && rank != 11 && rank != 22 {
			m.Close()
		}
	}
	monitors[0].publish(notice{silent, 5})
	assert.ElementsMatch(t, []loss{{0, 5}, {11, 5}, {22, 5}}, []loss{<-losses, <-losses, <-losses})
	time.Sleep(1500 * time.Millisecond)
	assert.Empty(t, losses, "ranks that have closed are not lost")
}

func TestANoticeCountsOnlyAfterTheSecret(t *testing.T) {
	monitors, losses := startAll(t, 3)
	own := monitors[0].members[0]
	tell := func(secret string) net.Conn {
		conn, err := net.Dial("tcp", own.address())
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		message, err := binary.Append(binary.BigEndian.AppendUint32([]byte(secret), 1), binary.BigEndian, notice{silent, 2})
		require.NoError(t, err)
		_, err = conn.Write(message)
		require.NoError(t, err)
		return conn
	}
	answer, _ := io.ReadAll(tell(strings.Repeat("A", len(own.Secret)))) // it ends with a close or a reset
	assert.Empty(t, answer)
	assert.Empty(t, losses)

	tell(own.Secret)
	assert.Equal(t, 2, (<-losses).lost)
}

func TestAGuestNeedsTheSecret(t *testing.T) {
	m, err := Start(t.Context(), Config{
		Store: store.NewMemory(), Size: 1, Address: "127.0.0.1", Timeout: time.Second,
		OnGuest: func(_ context.Context, conn net.Conn) { _, _ = io.WriteString(conn, "hello") },
	})
	require.NoError(t, err)
	defer m.Close()
	own := m.Members()[0]
	for secret, want := range map[string]string{own.Secret: "hello", strings.Repeat("A", len(own.Secret)): ""} {
		own.Secret = secret
		conn, err := own.Visit(t.Context())
		require.NoError(t, err)
		answer, _ := io.ReadAll(conn) // it ends with a close or a reset
		assert.Equal(t, want, string(answer))
		require.NoError(t, conn.Close())
	}
}

// A listener that closes resets the connections that it has yet to accept, which a dial may see in place of a refusal.
func TestARankThatLeavesDuringTheDialIsBlamed(t *testing.T) {
	for range 2000 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		m := &Monitor{cfg: Config{Timeout: time.Second}, members: []Member{{}, {IP: "127.0.0.1", Port: listener.Addr().(*net.TCPAddr).Port}}}
		m.ctx, m.stop = context.WithCancel(t.Context())
		l := m.connect(1, time.Minute)
		runtime.Gosched()
		require.NoError(t, listener.Close())
		<-l.dialed
		m.stop()
		m.running.Wait()
		if l.err != nil {
			require.ErrorIs(t, l.err, fault.ErrPeerLost)
		}
	}
}
