package tcpstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goc10d/goc10d/internal/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

const (
	// leasePrefix marks the Set that takes a lease. To PyTorch's server it is an ordinary request.
	leasePrefix = "goc10d/lease"
	// renewals is how often a client renews a lease, and a server checks it, within its time to live.
	renewals = 8
	minTTL   = 10 * time.Millisecond
)

// Alive is the value of a key from [Client.KeepAlive].
const Alive = "alive"

// KeepAlive sets key, and keeps it set until revoke is called, the client is closed, this process
// dies, or the server has not heard from it for ttl. The server then deletes the key, for good.
// The context governs this call only. PyTorch's server gives [errors.ErrUnsupported].
func (c *Client) KeepAlive(ctx context.Context, key string, ttl time.Duration) (revoke func(), _ error) {
	if err := kv.Validate(ctx, leasePrefix+key); err != nil {
		return nil, err
	}
	if ttl < minTTL {
		return nil, fmt.Errorf("%w: a lease lasts at least %v, not %v", kv.ErrLimit, minTTL, ttl)
	}
	conn, err := c.pool.connect(ctx) // its own, since the lease ends with it
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	request := message{opSet}.key(leasePrefix + kv.UserPrefix + key).value(strconv.AppendInt(nil, int64(ttl), 10))
	granted := conn.send(request.u8(opCheck).keys([]string{kv.UserPrefix + key})).u8() == replyReady
	switch {
	case !stop():
		err = ctx.Err()
	case conn.in.err != nil:
		err = c.pool.lost(conn.in.err)
	case !granted:
		err = fmt.Errorf("the server grants no leases: %w", errors.ErrUnsupported)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}

	held, release := context.WithCancel(c.pool.ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		<-held.Done()
		_ = conn.Close()
	})
	renewing.Go(func() {
		for conn.in.err == nil && timeouts.Sleep(held, ttl/renewals) == nil {
			conn.sendAndConfirm(nil)
		}
	})
	return func() {
		release()
		renewing.Wait()
	}, nil
}

// A lease is a key that lasts as long as its connection is open and makes requests.
type lease struct {
	// missed counts checks and not time, so that a server that was suspended gives its clients time to wake too.
	missed atomic.Int32
	end    func()
}

// updateLease renews the connection's lease, and reports whether r took it. A connection gets only one.
func (c *serverConn) updateLease(r request) (taken bool, _ error) {
	if c.lease != nil {
		c.lease.missed.Store(0)
	}
	if r.op != opSet || !strings.HasPrefix(r.keys[0], leasePrefix) {
		return false, nil
	}
	key := strings.TrimPrefix(r.keys[0], leasePrefix)
	ttl, err := strconv.ParseInt(string(r.values[0]), 10, 64)
	if err != nil || time.Duration(ttl) < minTTL || c.lease != nil {
		return false, errors.New("malformed lease")
	}
	if _, err := c.table.Apply(key, kv.Assign([]byte(Alive))); err != nil {
		return false, err
	}
	open, hangUp := context.WithCancel(context.Background())
	var checking sync.WaitGroup
	l := &lease{end: func() {
		hangUp()
		checking.Wait()
	}}
	c.lease = l
	checking.Go(func() {
		for l.missed.Add(1) <= renewals+1 && timeouts.Sleep(open, time.Duration(ttl)/renewals) == nil {
			continue
		}
		if !c.server.isClosed() { // else the client is not at fault
			c.table.Remove(key)
		}
	})
	return true, nil
}
