package tcpstore

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/testing/asynctest"
)

// listenWith handles each connection, which it numbers from 0, and then hangs up.
func listenWith(t *testing.T, handle func(n int, conn net.Conn)) (address string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var handlers sync.WaitGroup
	handlers.Go(func() {
		for n := 0; ; n++ {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			handlers.Go(func() {
				handle(n, conn)
				_ = conn.Close()
			})
		}
	})
	t.Cleanup(func() {
		assert.NoError(t, l.Close())
		handlers.Wait()
	})
	return l.Addr().String()
}

// countKeysOnly answers one request, as an old server does, until it gets another.
func countKeysOnly(conn net.Conn, op opcode) {
	for in := (decoder{r: conn}); in.u8() == op && in.err == nil; {
		_, _ = conn.Write(message{}.count(1))
	}
}

func TestDialRefusesAnOldServerAtOnce(t *testing.T) {
	for name, server := range map[string]func(int, net.Conn){
		"before VALIDATE": func(_ int, conn net.Conn) { countKeysOnly(conn, 6) },
		"before PING": func(_ int, conn net.Conn) {
			if in := (decoder{r: conn}); in.u8() == opValidate && in.u32() == magic {
				countKeysOnly(conn, opNumKeys)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Dial(asynctest.Within(t, 10*time.Second), listenWith(t, server), Options{})
			require.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, err, "PyTorch 2.5 or later")
		})
	}
}

// The back end comes up at each step of the client's inquiry in turn.
func TestDialWaitsForTheBackEndOfAProxy(t *testing.T) {
	s := startServer(t, defaultServerLimits)
	for up := range 8 {
		proxy := listenWith(t, func(n int, conn net.Conn) {
			if n < up {
				return
			}
			back, err := net.Dial("tcp", s.Addr().String())
			if !assert.NoError(t, err) {
				return
			}
			go func() {
				_, _ = io.Copy(back, conn)
				_ = back.Close()
			}()
			_, _ = io.Copy(conn, back)
		})
		client, err := Dial(asynctest.Within(t, testTimeout), proxy, Options{})
		require.NoError(t, err, "up after %d connections", up)
		require.NoError(t, client.Close())
	}
}

func TestDialWaitsOutAServerThatEndsBeforeItAnswersAPing(t *testing.T) {
	ended := make(chan struct{})
	address := listenWith(t, func(n int, conn net.Conn) {
		switch in := (decoder{r: conn}); {
		case n < 2 || in.u8() != opValidate || in.u32() != magic:
		case n == 2:
			countKeysOnly(conn, opNumKeys)
			close(ended)
		case n > 6 && in.u8() == opPing:
			_, _ = conn.Write(message{}.u32(in.u32()))
		}
	})
	client, err := Dial(asynctest.Within(t, testTimeout), address, Options{})
	require.NoError(t, err)
	<-ended
	assert.NoError(t, client.Close())
}
