package tcpstore

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

const secret = "a secret of the job"

func TestTokenAdmitsItsHoldersOnEveryConnection(t *testing.T) {
	s := startServer(t, defaultServerLimits, Options{Token: secret})
	client := dial(t, s, Options{Token: secret})
	waited := background(func() error { return client.Wait(t.Context(), "k") })
	eventually(t, func() bool { return s.table.Watched() == 1 })
	set(t, client, "k", "v")
	assert.NoError(t, <-waited)
}

func TestTokenMismatchesAreNotRetried(t *testing.T) {
	for want, c := range map[string]struct{ server, client string }{
		"holds another token":   {secret, "another"},
		"this process has none": {secret, ""},
		"cannot check a token":  {"", secret},
	} {
		s := startServer(t, defaultServerLimits, Options{Token: c.server})
		ctx := asynctest.Within(t, testTimeout)
		_, err := Dial(ctx, s.Addr().String(), Options{Token: c.client})
		require.ErrorIs(t, err, kv.ErrToken)
		assert.ErrorContains(t, err, want)
		assert.NoError(t, ctx.Err())
		set(t, dial(t, s, Options{Token: c.server}), "k", "v")
	}
}

// recording is a listener that keeps all that its connections receive.
type recording struct {
	net.Listener
	mu       sync.Mutex
	received []byte
}

func (r *recording) Accept() (net.Conn, error) {
	conn, err := r.Listener.Accept()
	return recordedConn{conn, r}, err
}

type recordedConn struct {
	net.Conn
	to *recording
}

func (c recordedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	c.to.mu.Lock()
	defer c.to.mu.Unlock()
	c.to.received = append(c.to.received, b[:n]...)
	return n, err
}

// recordAdd returns a server, and what a client sent it to add 1 to "n".
func recordAdd(t *testing.T, opts ...Options) (*Server, []byte) {
	l := &recording{Listener: listen(t)}
	s := Serve(l, optional(opts))
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	_, err := dial(t, s, opts...).Add(t.Context(), "n", 1)
	require.NoError(t, err)
	l.mu.Lock()
	defer l.mu.Unlock()
	return s, bytes.Clone(l.received)
}

func TestTokenCostsOneRequestAndIsNotSent(t *testing.T) {
	hello, add := greeting().u8(opPing).u32(ping), message{opAdd}.key("/n").i64(1)
	_, plain := recordAdd(t)
	assert.Equal(t, []byte(slices.Concat(hello, add)), plain)

	_, guarded := recordAdd(t, Options{Token: secret})
	assert.Len(t, guarded, len(plain)+1+challengeBytes+sha256.Size)
	assert.NotContains(t, string(guarded), secret)
}

func TestRecordedProofDoesNotWorkTwice(t *testing.T) {
	s, recorded := recordAdd(t, Options{Token: secret})
	_, _ = io.ReadAll(rawConn(t, s, recorded)) // until the server hangs up, or resets
	assert.Equal(t, "1", get(t, dial(t, s, Options{Token: secret}), "n"))
}

func TestClientRefusesAServerThatOnlyClaimsTheToken(t *testing.T) {
	l := listen(t)
	answerOnce(t, l, slices.Concat(message{}.u32(^ping), newChallenge(), message{replyReady}, make([]byte, sha256.Size)))
	_, err := Dial(asynctest.Within(t, testTimeout), l.Addr().String(), Options{Token: secret})
	assert.ErrorContains(t, err, "did not prove")
}

func TestStrangersUseUpNoLimit(t *testing.T) {
	limits := defaultServerLimits
	limits.connections, limits.strangers, limits.greeting = 1, 2, 2*testTimeout
	s := startServer(t, limits, Options{Token: secret})
	assertDropped(t, rawConn(t, s, greeting().u8(opSet).key("/k").count(kv.MaxValueBytes)))
	assert.Zero(t, s.requestBytes.Load())

	oldest := rawConn(t, s, greeting())
	for range 2 * limits.strangers {
		rawConn(t, s, greeting())
	}
	assertDropped(t, oldest)
	set(t, dial(t, s, Options{Token: secret}), "k", "v")
}

func TestAServerReportsEachProof(t *testing.T) {
	proofs := make(chan bool, 1)
	s := startServer(t, defaultServerLimits, Options{Token: secret, OnProof: func(got Proof) {
		assert.Equal(t, Proof{Proved: got.Proved, PID: os.Getpid()}, got)
		proofs <- got.Proved
	}})
	for token, want := range map[string]bool{secret: true, "guess": false, "": false} {
		if client, err := Dial(t.Context(), s.Addr().String(), Options{Token: token}); err == nil {
			require.NoError(t, client.Close())
		}
		assert.Equal(t, want, <-proofs, token)
	}
}

// afar is a listener whose peers seem to be on another host.
type afar struct{ net.Listener }

func (a afar) Accept() (net.Conn, error) {
	conn, err := a.Listener.Accept()
	return farConn{conn}, err
}

type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP("192.0.2.7"), Port: 1} }

func TestOtherHostsNeedATokenUnlessTheServerIsOpen(t *testing.T) {
	for _, c := range []struct {
		server Options
		client string
		want   error
	}{
		{Options{}, "", kv.ErrToken},
		{Options{}, secret, kv.ErrToken},
		{Options{Open: true}, "", nil},
		{Options{Token: secret}, secret, nil},
		{Options{Token: secret, Open: true}, "", kv.ErrToken},
	} {
		c.server.OnProof = func(got Proof) { assert.Equal(t, "192.0.2.7", got.Host) }
		s := Serve(afar{listen(t)}, c.server)
		client, err := Dial(asynctest.Within(t, testTimeout), s.Addr().String(), Options{Token: c.client})
		if assert.ErrorIs(t, err, c.want, "%+v", c); err == nil {
			assert.NoError(t, client.Close())
		}
		assert.NoError(t, s.Close())
	}
}
