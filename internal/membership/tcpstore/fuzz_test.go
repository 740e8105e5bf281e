package tcpstore

import (
	"bytes"
	"container/list"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// scriptedConn plays a client that sends fixed bytes and ignores the replies.
type scriptedConn struct {
	net.Conn
	script io.Reader
}

func (c scriptedConn) Read(b []byte) (int, error)    { return c.script.Read(b) }
func (scriptedConn) Write(b []byte) (int, error)     { return len(b), nil }
func (scriptedConn) Close() error                    { return nil }
func (scriptedConn) RemoteAddr() net.Addr            { return &net.TCPAddr{} }
func (scriptedConn) SetReadDeadline(time.Time) error { return nil }

func FuzzServer(f *testing.F) {
	f.Add([]byte(message{opSet}.key("k").key("1").u8(opAdd).key("k").i64(2).u8(opDelete).key("k")))
	f.Add([]byte(message{opWait}.keys([]string{"a", "b"}).u8(opCancelWait).u8(opBarrier).key("n").i64(2)))
	f.Add([]byte(message{opQueuePush}.key("q").key("v").u8(opQueuePop).key("q").u8(opListKeys)))
	f.Add([]byte(message{opMultiSet}.count(1).key("k").key("v").u8(opAppend).key("k").key("w")))
	f.Add([]byte(message{opCompareSet}.key("k").key("").key("v").u8(opMultiGet).keys([]string{"k"})))
	f.Add([]byte(takeLease("/k", 0, []byte("v")).u8(opDelete).key(leasePrefix)))
	f.Add([]byte(takeLease("/k", time.Second, nil)))
	f.Add(append([]byte(message{opPing}.u32(1).u8(opProve)), make([]byte, 2*challengeBytes)...))
	f.Fuzz(func(t *testing.T, requests []byte) {
		const capacity = 512
		play := func(secret string) *Server {
			s := &Server{
				limits:  serverLimits{requestBytes: 1 << 16, connections: 1, strangers: 1},
				options: Options{Token: secret}, table: kv.NewTable(capacity), conns: map[net.Conn]*list.Element{},
			}
			conn := scriptedConn{script: bytes.NewReader(append(greeting(), requests...))}
			require.True(t, s.track(conn))
			serveConn(s, conn)
			return s
		}
		guarded := play("secret")
		require.Zero(t, guarded.clients)
		require.Zero(t, guarded.table.Used())

		s := play("")
		require.Equal(t, 1, s.clients)

		require.Zero(t, s.requestBytes.Load())
		require.Zero(t, s.table.Watched())

		// A table that has counted rightly is back at zero once it has been emptied.
		require.LessOrEqual(t, s.table.Used(), capacity)
		for _, key := range s.table.Keys() {
			s.table.Remove(key)
		}
		for in := (decoder{r: bytes.NewReader(requests)}); ; {
			r, err := in.request()
			if err != nil {
				break
			}
			if r.op == opQueuePush {
				s.table.Pop(r.keys[0])
			}
		}
		require.Zero(t, s.table.Used())
	})
}
