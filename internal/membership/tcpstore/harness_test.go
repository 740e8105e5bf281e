package tcpstore

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	// testTimeout bounds what must happen; brief is a deadline that is meant to pass.
	testTimeout = time.Minute
	brief       = 20 * time.Millisecond
)

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func startServer(t *testing.T, limits serverLimits, opts ...Options) *Server {
	s := serve(listen(t), limits, optional(opts))
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func dial(t *testing.T, s *Server, opts ...Options) *Client {
	c, err := Dial(asynctest.Within(t, testTimeout), s.Addr().String(), optional(opts))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Close()) })
	return c
}

func get(t *testing.T, s *Client, key string) string {
	t.Helper()
	value, err := s.Get(asynctest.Within(t, testTimeout), key)
	require.NoError(t, err)
	return string(value)
}

func has(t *testing.T, s *Client, keys ...string) bool {
	t.Helper()
	all, err := s.Check(asynctest.Within(t, testTimeout), keys...)
	require.NoError(t, err)
	return all
}

func set(t *testing.T, s *Client, key, value string) {
	t.Helper()
	require.NoError(t, s.Set(asynctest.Within(t, testTimeout), key, []byte(value)))
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// optional returns the options that a test gave, if any.
func optional(opts []Options) Options { return append(opts, Options{})[0] }
