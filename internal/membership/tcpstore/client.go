package tcpstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	maxDialPause = 500 * time.Millisecond
	// workerCountKey is where PyTorch's server counts its clients.
	workerCountKey = "init/"
)

var (
	errWriteRefused = fmt.Errorf("%w: the server refused the write, as it does when it is full", kv.ErrLimit)
	errAddRefused   = errors.New("the server refused to add: the key holds no counter, or the store is full")
)

// Client is a store.Store that a [Server] or PyTorch's TCPStore holds.
type Client struct {
	pool  *pool
	local net.Addr
}

// Dial connects to the store at address, a "host:port". Ranks start in any
// order, so it keeps trying until ctx ends, which governs this call only.
// The server of a PyTorch before 2.5 is refused with [errors.ErrUnsupported].
func Dial(ctx context.Context, address string, options Options) (*Client, error) {
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
		return nil, fmt.Errorf("store address %q is not of the form host:port", address)
	}
	hostTimeout, heard := options.hostTimeout(), time.Now()
	var cause error
	for pause := (timeouts.Backoff{Limit: maxDialPause}); ; {
		// Each attempt looks the name up afresh, and a silent listener does not use up the whole deadline.
		attempt, cancel := context.WithTimeout(ctx, timeouts.Handshake)
		conn, err := open(attempt, &net.Dialer{Timeout: hostTimeout}, address, func(c *clientConn) { c.greet(token(options.Token)) })
		cancel()
		if err == nil {
			return &Client{pool: newPool(conn, options), local: conn.LocalAddr()}, nil
		}
		if hungUp(err) && isOldServer(ctx, address) {
			return nil, fmt.Errorf("connect to %s: %w", address, errOldServer)
		}
		if errors.Is(err, kv.ErrToken) || outOfDescriptors(err) {
			return nil, fmt.Errorf("connect to %s: %w", address, err)
		}
		if _, malformed := errors.AsType[*net.AddrError](err); malformed || errors.Is(err, errNotAStore) {
			return nil, fmt.Errorf("no store at %s: %w", address, err)
		}
		if !isUnanswered(err) || answersElsewhere(ctx, address) || ctx.Err() != nil {
			heard = time.Now()
		} else if silence := time.Since(heard); silence >= hostTimeout && options.OnSilence != nil && options.OnSilence(silence) {
			return nil, fault.Newf(syscall.ETIMEDOUT, "no store at %s (%s): its host has not answered for %v; "+
				"check that address, and that firewalls admit the port", address, err.Error(), silence.Round(time.Second))
		}
		// An attempt that ctx cut short says less than the one before it.
		if cause == nil || ctx.Err() == nil {
			cause = err
		}
		if err := pause.Sleep(ctx); err != nil {
			return nil, fmt.Errorf("no store at %s (%w): %w", address, cause, err)
		}
	}
}

// isUnanswered reports whether the host of a known address has neither accepted nor refused a connection.
func isUnanswered(err error) bool {
	op, isOp := errors.AsType[*net.OpError](err)
	_, isName := errors.AsType[*net.DNSError](err)
	return isOp && op.Op == "dial" && !isName && !errors.Is(err, syscall.ECONNREFUSED)
}

// answersElsewhere asks each address of a name that has several, since a dial reports only the failure of the first.
func answersElsewhere(ctx context.Context, address string) bool {
	host, port, _ := net.SplitHostPort(address)
	ips, _ := net.DefaultResolver.LookupHost(ctx, host)
	return len(ips) > 1 && slices.ContainsFunc(ips, func(ip string) bool {
		conn, err := (&net.Dialer{Timeout: timeouts.MinHost}).DialContext(ctx, "tcp", net.JoinHostPort(ip, port))
		if err == nil {
			_ = conn.Close() // nothing was sent
		}
		return err == nil || errors.Is(err, syscall.ECONNREFUSED)
	})
}

// LocalAddr returns this end of the connection: an address of this host from
// which the server's host can be reached.
func (c *Client) LocalAddr() net.Addr { return c.local }

// Close ends pending calls with [kv.ErrClosed] and disconnects. It may be repeated.
func (c *Client) Close() error { return c.pool.close() }

// Announce counts this client as a worker. A PyTorch server that was given a
// world size blocks in its constructor until that many have done so.
func (c *Client) Announce(ctx context.Context) error {
	_, err := c.add(ctx, workerCountKey, 1)
	return err
}

// Set implements store.Store.
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	if err := kv.Validate(ctx, key, value); err != nil {
		return err
	}
	request := message{opSet}.key(kv.UserPrefix + key).value(value)
	_, err := call(ctx, c.pool, errWriteRefused, func(conn *clientConn) struct{} {
		conn.sendAndConfirm(request)
		return struct{}{}
	})
	return err
}

// Get implements store.Store.
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return nil, err
	}
	value, err := call(ctx, c.pool, nil, func(conn *clientConn) []byte { return conn.get(ctx, kv.UserPrefix+key) })
	if err == nil && value == nil {
		return nil, ctx.Err()
	}
	return value, err
}

// Lookup returns the value under key without waiting. An absent key reads as empty.
func (c *Client) Lookup(ctx context.Context, key string) ([]byte, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return nil, err
	}
	key = kv.UserPrefix + key
	return call(ctx, c.pool, nil, func(conn *clientConn) []byte {
		// PyTorch's server does not expect a request for an absent key.
		if !conn.check(key) {
			return nil
		}
		return conn.send(message{opGet}.key(key)).value()
	})
}

// Add implements store.Store.
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return 0, err
	}
	return c.add(ctx, kv.UserPrefix+key, delta)
}

func (c *Client) add(ctx context.Context, wireKey string, delta int64) (int64, error) {
	return call(ctx, c.pool, errAddRefused, func(conn *clientConn) int64 {
		return conn.send(message{opAdd}.key(wireKey).i64(delta)).i64()
	})
}

// CompareAndSet implements store.Store.
func (c *Client) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	if err := kv.Validate(ctx, key, expected, desired); err != nil {
		return nil, err
	}
	request := message{opCompareSet}.key(kv.UserPrefix + key).value(expected).value(desired)
	value, err := call(ctx, c.pool, errWriteRefused, func(conn *clientConn) []byte {
		return conn.send(request).value()
	})
	if err != nil || len(expected) == 0 || !bytes.Equal(value, expected) {
		return value, err
	}
	// The server echoes expected for an absent key. Had the key held it, the
	// reply would be desired, so only equal arguments leave any doubt.
	if !bytes.Equal(expected, desired) {
		return nil, nil
	}
	if present, err := c.Check(ctx, key); !present {
		return nil, err
	}
	return value, nil
}

// Wait implements store.Store.
func (c *Client) Wait(ctx context.Context, keys ...string) error {
	if err := kv.ValidateKeys(ctx, keys...); err != nil {
		return err
	}
	keys = kv.PrefixAll(kv.UserPrefix, keys)
	ready, err := call(ctx, c.pool, nil, func(conn *clientConn) bool { return conn.wait(ctx, keys...) })
	if err == nil && !ready {
		return ctx.Err()
	}
	return err
}

// Check implements store.Store.
func (c *Client) Check(ctx context.Context, keys ...string) (bool, error) {
	if err := kv.ValidateKeys(ctx, keys...); err != nil {
		return false, err
	}
	keys = kv.PrefixAll(kv.UserPrefix, keys)
	return call(ctx, c.pool, nil, func(conn *clientConn) bool { return conn.check(keys...) })
}

// Delete implements store.Store.
func (c *Client) Delete(ctx context.Context, key string) (bool, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return false, err
	}
	return call(ctx, c.pool, nil, func(conn *clientConn) bool {
		return conn.send(message{opDelete}.key(kv.UserPrefix+key)).i64() == 1
	})
}
