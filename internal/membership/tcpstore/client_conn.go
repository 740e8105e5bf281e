package tcpstore

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os"
)

var errNotAStore = errors.New("what listens there does not speak the store's protocol")

// clientConn is one connection to a server. It carries one call at a time.
type clientConn struct {
	net.Conn
	in decoder
}

// ping is echoed by the server, and carries the process id as PyTorch's does. A server that lacks opValidate
// reads the greeting as the length of a key, and pingMark makes it refuse that length instead of allocating it.
var ping = uint32(os.Getpid()) | pingMark

// pingMark lies above every process id, and becomes the highest bit of that length.
const pingMark = 1 << 23

// open connects and runs the first exchange, both under ctx.
func open(ctx context.Context, dialer *net.Dialer, address string, exchange func(*clientConn)) (*clientConn, error) {
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return begin(ctx, conn, exchange)
}

// begin runs the first exchange under ctx, and closes conn if that fails.
func begin(ctx context.Context, conn net.Conn, exchange func(*clientConn)) (*clientConn, error) {
	c := &clientConn{Conn: conn, in: decoder{r: bufio.NewReader(conn)}}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	exchange(c)
	if !stop() {
		c.in.err = errors.New("connected, but got no answer")
	}
	if c.in.err != nil {
		_ = conn.Close()
		return nil, c.in.err
	}
	return c, nil
}

// send writes a request and returns the decoder of its reply, which also keeps
// a failure to write.
func (c *clientConn) send(request message) *decoder {
	if c.in.err == nil {
		_, c.in.err = c.Write(request)
	}
	return &c.in
}

// sendAndConfirm follows a request that has no reply with a ping, whose echo
// proves that the server has carried it out.
func (c *clientConn) sendAndConfirm(request message) {
	if echo := c.send(request.u8(opPing).u32(ping)).u32(); c.in.err == nil && echo != ping {
		c.in.err = errNotAStore
	}
}

// check, like wait, sends no empty list: PyTorch's server reads the first key for its trace log.
func (c *clientConn) check(keys ...string) bool {
	return len(keys) == 0 || c.send(message{opCheck}.keys(keys)).u8() == replyReady && c.in.err == nil
}

// get returns nil if ctx ends before key is set.
func (c *clientConn) get(ctx context.Context, key string) []byte {
	for c.wait(ctx, key) {
		// A key that was deleted since the wait reads as empty.
		if value := c.send(message{opGet}.key(key)).value(); c.in.err == nil && (len(value) > 0 || c.check(key)) {
			return value
		}
	}
	return nil
}

// wait reports whether the keys came before ctx ended. Either way it reads all
// that the server sends, so the connection can carry another call.
func (c *clientConn) wait(ctx context.Context, keys ...string) bool {
	if len(keys) == 0 {
		return true
	}
	in := c.send(message{opWait}.keys(keys))
	stop := context.AfterFunc(ctx, func() {
		_, _ = c.Write(message{opCancelWait}) // if this fails, so does the read below
	})
	reply := in.u8()
	switch canceled := !stop(); {
	case canceled && reply == replyReady:
		in.u8() // the keys came just before the cancellation, which is still acknowledged
	case !canceled && reply != replyReady:
		in.err = errNotAStore
	}
	return reply == replyReady && in.err == nil
}
