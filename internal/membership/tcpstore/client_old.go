package tcpstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"syscall"

	"github.com/goc10d/goc10d/internal/timeouts"
)

// opOldNumKeys is the code that opNumKeys had before opValidate took the first place.
const opOldNumKeys opcode = 6

var errOldServer = fmt.Errorf("%w: the server is the TCPStore of an old PyTorch, and this client needs PyTorch 2.5 or later",
	errors.ErrUnsupported)

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// isOldServer tells why something at address has hung up on a greeting. A server that
// lacks opPing does so, but so does a proxy without a back end, or a server that is full
// or shutting down. Only an answer in an old protocol counts, and silence never does.
func isOldServer(ctx context.Context, address string) bool {
	if probe(ctx, address, lacksValidate) {
		return true
	}
	// One hang-up after an answer may be the end of a newer server, so it takes two.
	suspected := probe(ctx, address, lacksPing)
	return suspected && probe(ctx, address, lacksPing)
}

// probe runs test on a connection of its own.
func probe(ctx context.Context, address string, test func(*clientConn) bool) (passed bool) {
	// A newer server may ignore a probe, so the wait is short. A slow old one is probed again.
	ctx, cancel := context.WithTimeout(ctx, timeouts.RootCause)
	defer cancel()
	if c, err := open(ctx, new(net.Dialer), address, func(c *clientConn) { passed = test(c) }); err == nil {
		_ = c.Close()
	}
	return passed
}

func lacksValidate(c *clientConn) bool { return c.countsKeys(message{opOldNumKeys}) }

func lacksPing(c *clientConn) bool {
	if !c.countsKeys(message{opValidate}.u32(magic).u8(opNumKeys)) {
		return false
	}
	c.sendAndConfirm(nil)
	return hungUp(c.in.err)
}

// countsKeys reports whether the reply to request could be a number of keys, which text could not.
func (c *clientConn) countsKeys(request message) bool {
	c.send(request).count(math.MaxInt32)
	return c.in.err == nil
}
