package store

import (
	"context"
	"net"

	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// Client is a [Store] that a [Server] or PyTorch's TCPStore holds.
type Client struct{ wrapped }

// wrapped keeps the embedded field unexported.
type wrapped = tcpstore.Wrapped

func (c *Client) tcp() *tcpstore.Client { return tcpstore.Unwrap(c) }

// Dial connects to the store at address, a "host:port". Ranks start in any
// order, so it keeps trying until ctx ends, which governs this call only.
// The server of a PyTorch before 2.5 is refused with [errors.ErrUnsupported].
func Dial(ctx context.Context, address string, opts ...Option) (*Client, error) {
	client, err := tcpstore.Dial(ctx, address, newOptions(opts))
	if err != nil {
		return nil, err
	}
	return &Client{tcpstore.Wrap(client)}, nil
}

// LocalAddr returns this end of the connection: an address of this host from
// which the server's host can be reached.
func (c *Client) LocalAddr() net.Addr { return c.tcp().LocalAddr() }

// Close ends pending calls with [ErrClosed] and disconnects. It may be repeated.
func (c *Client) Close() error { return c.tcp().Close() }

// Announce counts this client as a worker. A PyTorch server that was given a
// world size blocks in its constructor until that many have done so.
func (c *Client) Announce(ctx context.Context) error { return c.tcp().Announce(ctx) }

// Set implements [Store].
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	return c.tcp().Set(ctx, key, value)
}

// Get implements [Store].
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	return c.tcp().Get(ctx, key)
}

// Add implements [Store].
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return c.tcp().Add(ctx, key, delta)
}

// CompareAndSet implements [Store].
func (c *Client) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return c.tcp().CompareAndSet(ctx, key, expected, desired)
}

// Wait implements [Store].
func (c *Client) Wait(ctx context.Context, keys ...string) error {
	return c.tcp().Wait(ctx, keys...)
}

// Check implements [Store].
func (c *Client) Check(ctx context.Context, keys ...string) (bool, error) {
	return c.tcp().Check(ctx, keys...)
}

// Delete implements [Store].
func (c *Client) Delete(ctx context.Context, key string) (bool, error) {
	return c.tcp().Delete(ctx, key)
}
