package tcpstore

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

func greeting() message { return message{opValidate}.u32(magic) }

// rawConn sends bytes to the server without a client's checks.
func rawConn(t *testing.T, s *Server, sent message) net.Conn {
	conn, err := net.Dial("tcp", s.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testTimeout)))
	_, err = conn.Write(sent)
	require.NoError(t, err)
	return conn
}

func assertDropped(t *testing.T, conn net.Conn) {
	t.Helper()
	reply, err := io.ReadAll(conn) // a reset is as good as a close
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Empty(t, reply)
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, testTimeout, time.Millisecond)
}

func TestJunkDropsOnlyItsConnection(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	client := dial(t, s)
	ctx := asynctest.Within(t, testTimeout)
	waited := background(func() error { return client.Wait(ctx, "later") })
	for name, junk := range map[string]message{
		"http":            message("GET / HTTP/1.1\r\n\r\n"),
		"wrong magic":     message{opValidate}.u32(magic + 1),
		"no greeting":     message{opSet}.key("/later").value(nil),
		"unknown request": greeting().u8(200),
		"long key":        greeting().u8(opGet).count(kv.MaxKeyBytes + 2),
		"huge value":      greeting().u8(opSet).key("/later").i64(1 << 60),
		"negative length": greeting().u8(opSet).i64(-1),
		"too many keys":   greeting().u8(opWait).count(kv.MaxKeysPerCall + 1),
	} {
		t.Run(name, func(t *testing.T) { assertDropped(t, rawConn(t, s, junk)) })
	}
	assert.False(t, has(t, client, "later"))
	set(t, client, "later", "v")
	assert.NoError(t, <-waited)
}

func TestAFullServerRefusesWritesAndGoesOn(t *testing.T) {
	limits := defaultServerLimits
	limits.storeBytes = 1000
	client, large := dial(t, startServer(t, limits)), make([]byte, 500)
	require.NoError(t, client.Set(t.Context(), "first", large))
	require.ErrorIs(t, client.Set(t.Context(), "second", large), kv.ErrLimit)
	set(t, client, "small", "fits")
	_, err := client.Delete(t.Context(), "first")
	require.NoError(t, err)
	assert.NoError(t, client.Set(t.Context(), "second", large))
}

func TestLookupDoesNotWait(t *testing.T) {
	client := dial(t, startServer(t, defaultServerLimits))
	set(t, client, "k", "v")
	for key, want := range map[string]string{"k": "v", "absent": ""} {
		value, err := client.Lookup(asynctest.Within(t, testTimeout), key)
		require.NoError(t, err)
		assert.Equal(t, want, string(value))
	}
}

func TestSilentConnectionIsDropped(t *testing.T) {
	limits := defaultServerLimits
	limits.greeting = brief
	assertDropped(t, rawConn(t, startServer(t, limits), nil))
}

func TestUnfinishedRequestsShareABudget(t *testing.T) {
	limits := defaultServerLimits
	limits.requestBytes = 1 << 20
	s := startServer(t, limits)
	unfinished := greeting().u8(opSet).key("/k").count(600 << 10)

	first := rawConn(t, s, unfinished)
	eventually(t, func() bool { return s.requestBytes.Load() > 600<<10 })
	assertDropped(t, rawConn(t, s, unfinished))
	require.NoError(t, first.Close())
	eventually(t, func() bool { return s.requestBytes.Load() == 0 })
	assert.NoError(t, dial(t, s).Set(t.Context(), "k", make([]byte, 600<<10)))
}

func TestConnectionsBeyondTheLimitAreDropped(t *testing.T) {
	limits := defaultServerLimits
	limits.connections = 2
	s := startServer(t, limits)
	a, b := dial(t, s), dial(t, s)
	assertDropped(t, rawConn(t, s, greeting()))
	set(t, a, "k", "v")
	require.NoError(t, b.Close())
	assert.Equal(t, "v", get(t, dial(t, s), "k"))
}

func TestAbandonedWaitsLeaveNothingInTheServer(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	conn := rawConn(t, s, greeting().u8(opWait).keys([]string{"/a"}))
	ctx, cancel := context.WithCancel(t.Context())
	client := dial(t, s)
	waited := background(func() error { return client.Wait(ctx, "b") })
	eventually(t, func() bool { return s.table.Watched() == 2 })

	cancel()
	require.ErrorIs(t, <-waited, context.Canceled)
	require.NoError(t, conn.Close())
	eventually(t, func() bool { return s.table.Watched() == 0 && s.requestBytes.Load() == 0 })
}

func TestCancellationRacingWithTheKeyKeepsRepliesInStep(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	waiter, setter := dial(t, s), dial(t, s)
	for i := range 200 {
		key := strconv.Itoa(i)
		written := background(func() error { return setter.Set(t.Context(), key, []byte(key)) })
		if value, err := waiter.Get(asynctest.Within(t, rand.N(200*time.Microsecond)), key); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		} else {
			require.Equal(t, key, string(value))
		}
		require.NoError(t, <-written)
		require.Equal(t, key, get(t, waiter, key))
	}
}

// The replies are those that PyTorch's server gives.
func TestServerAnswersRequestsThatOnlyPyTorchSends(t *testing.T) {
	conn := rawConn(t, startServer(t, defaultServerLimits), greeting())
	var none message
	for _, step := range []struct {
		name           string
		request, reply message
	}{
		{"append", message{opAppend}.key("a").key("1").u8(opAppend).key("a").key("2"), nil},
		{"list keys", message{opListKeys}, none.keys([]string{"a"})},
		{"multi set", message{opMultiSet}.count(2).key("b").key("3").key("c").key(""), nil},
		{"multi get", message{opMultiGet}.keys([]string{"a", "b", "c"}), none.key("12").key("3").key("")},
		{"count keys", message{opNumKeys}, none.count(3)},
		{"get an absent key", message{opGet}.key("z"), none.key("")},
		{"compare an absent key", message{opCompareSet}.key("z").key("x").key("y"), none.key("x")},
		{"push", message{opQueuePush}.key("q").key("x").u8(opQueuePush).key("q").key("y"), nil},
		{"wait for a queue", message{opWait}.keys([]string{"q"}), message{replyReady}},
		{"queue length", message{opQueueLen}.key("q"), none.count(2)},
		{"pop", message{opQueuePop}.key("q"), none.count(2).key("x")},
		{"pop the last", message{opQueuePop}.key("q"), none.count(1).key("y")},
		{"pop nothing", message{opQueuePop}.key("q"), none.count(0)},
		{"leave a barrier", message{opBarrier}.key("n").i64(2).u8(opCancelWait), message{replyCanceled}},
		{"fill the barrier", message{opBarrier}.key("n").i64(2), message{replyReady}},
	} {
		_, err := conn.Write(step.request)
		require.NoError(t, err, step.name)
		reply := make([]byte, len(step.reply))
		_, err = io.ReadFull(conn, reply)
		require.NoError(t, err, step.name)
		require.Equal(t, string(step.reply), string(reply), step.name)
	}
}

func TestShutdownWaitsForClientsButNotForStrangers(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	rawConn(t, s, nil)
	client := dial(t, s)
	ctx := asynctest.Within(t, testTimeout)
	done := background(func() error { return s.Shutdown(ctx) })

	// Giving up on a wait is not leaving.
	require.ErrorIs(t, client.Wait(asynctest.Within(t, brief), "k"), context.DeadlineExceeded)
	set(t, client, "k", "v")
	assert.Empty(t, done)
	require.NoError(t, client.Close())
	assert.NoError(t, <-done)
}

func TestShutdownEndsWithItsContext(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	client := dial(t, s)
	require.ErrorIs(t, s.Shutdown(asynctest.Within(t, brief)), context.DeadlineExceeded)
	assert.ErrorIs(t, client.Set(asynctest.Within(t, testTimeout), "k", nil), kv.ErrLost)
}

func TestLostServerEndsPendingCalls(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	client := dial(t, s)
	ctx := asynctest.Within(t, testTimeout)
	waited := background(func() error { return client.Wait(ctx, "never") })
	eventually(t, func() bool { return s.table.Watched() == 1 })
	require.NoError(t, s.Close())
	err := <-waited
	require.ErrorIs(t, err, kv.ErrLost)
	assert.ErrorContains(t, err, s.Addr().String())
}

// answerOnce accepts one connection, reads its greeting and ping, and replies.
func answerOnce(t *testing.T, l net.Listener, reply message) {
	go func() {
		conn, err := l.Accept()
		if !assert.NoError(t, err) {
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = io.ReadFull(conn, greeting().u8(opPing).u32(0))
		_, _ = conn.Write(reply)
		_, _ = io.Copy(io.Discard, conn)
	}()
}

func TestCallsToAFrozenServerEndWithTheirContext(t *testing.T) {
	l := listen(t)
	answerOnce(t, l, message{}.u32(ping))
	client, err := Dial(asynctest.Within(t, testTimeout), l.Addr().String(), Options{})
	require.NoError(t, err)
	for range 2 { // on the first connection, then on one that is never greeted
		require.ErrorIs(t, client.Set(asynctest.Within(t, brief), "k", nil), context.DeadlineExceeded)
	}
	assert.NoError(t, client.Close())
}

func TestAnEmptyListOfKeysIsNotSent(t *testing.T) {
	near, far := net.Pipe()
	require.NoError(t, far.Close())
	c := &clientConn{Conn: near, in: decoder{r: near}}
	assert.True(t, c.check())
	assert.True(t, c.wait(t.Context()))
	assert.NoError(t, c.in.err)
}

func TestDialRefusesAnotherProtocol(t *testing.T) {
	l := listen(t)
	answerOnce(t, l, message("HTTP/1.1 400 Bad Request\r\n"))
	_, err := Dial(asynctest.Within(t, testTimeout), l.Addr().String(), Options{})
	assert.ErrorIs(t, err, errNotAStore)
}

func TestDialGivesUpOnSilence(t *testing.T) {
	address := listen(t).Addr().String()
	_, err := Dial(asynctest.Within(t, brief), address, Options{})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, address)
}

func TestDialRefusesAMalformedAddressAtOnce(t *testing.T) {
	for _, address := range []string{"127.0.0.1", "127.0.0.1:", "127.0.0.1:70000"} {
		ctx := asynctest.Within(t, testTimeout)
		_, err := Dial(ctx, address, Options{})
		require.ErrorContains(t, err, address)
		require.NoError(t, ctx.Err())
	}
}

func TestDialRetriesUntilTheServerIsUp(t *testing.T) {
	l := listen(t)
	ctx := asynctest.Within(t, testTimeout)
	dialed := background(func() error {
		client, err := Dial(ctx, l.Addr().String(), Options{})
		if err != nil {
			return err
		}
		return client.Close()
	})
	conn, err := l.Accept()
	require.NoError(t, err)
	require.NoError(t, conn.Close())
	s := Serve(l, Options{})
	assert.NoError(t, <-dialed)
	assert.NoError(t, s.Close())
}
