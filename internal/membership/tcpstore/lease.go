package tcpstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/goc10d/goc10d/csrc/heartbeat"
	"github.com/goc10d/goc10d/internal/membership/kv"
)

// A lease ties a key to a connection, so that others learn when that connection ends. The server
// then stores the lease's final value under the key, unless the key is set already. A lease without a
// final value holds [Alive] in its key instead, and its end deletes the key. A lease with a time to
// live also ends its connection once that has made no request for so long.
//
// A Set under leasePrefix takes a lease, and a Delete gives it up without touching the key. To
// PyTorch's server they are ordinary requests, on a key that nobody reads.
const leasePrefix = "goc10d/lease"

// Alive is the value of a key from [Client.KeepAlive].
const Alive = "alive"

const (
	// renewals is how often a client renews a lease, and a server checks it, within its time to live.
	renewals = 8
	minTTL   = 10 * time.Millisecond
	ttlBytes = 8
)

// renewal has no reply, so its sender need not read.
var renewal = message{opValidate}.u32(magic)

// takeLease returns the request for a lease. A ttl of zero is none.
func takeLease(wireKey string, ttl time.Duration, final []byte) message {
	return message{opSet}.key(leasePrefix + wireKey).value(append(message{}.i64(int64(ttl)), final...))
}

func validateLease(ctx context.Context, key string, final []byte) error {
	if err := kv.CheckValueSize(key, ttlBytes+len(final)); err != nil {
		return err
	}
	return kv.Validate(ctx, leasePrefix+key)
}

// KeepAlive sets key, and keeps it set until revoke is called, the client is closed, this process
// dies, or the server has not heard from it for ttl. The server then deletes the key, for good.
// A process that is busy is still heard, and one that is stopped is not.
// The context governs this call only. PyTorch's server gives [errors.ErrUnsupported].
func (c *Client) KeepAlive(ctx context.Context, key string, ttl time.Duration) (revoke func(), _ error) {
	if err := validateLease(ctx, key, nil); err != nil {
		return nil, err
	}
	if ttl < minTTL {
		return nil, fmt.Errorf("%w: a lease lasts at least %v, not %v", kv.ErrLimit, minTTL, ttl)
	}
	conn, err := c.pool.connect(ctx) // its own, since the lease ends with it
	if err != nil {
		return nil, err
	}
	held, release := context.WithCancelCause(c.pool.ctx)
	var renewing sync.WaitGroup
	revoke = func() {
		release(nil)
		renewing.Wait()
	}
	// The heartbeat sends the request too, so that no wait for a goroutine comes before the first renewal.
	key = kv.UserPrefix + key
	request := takeLease(key, ttl, nil).u8(opCheck).keys([]string{key})
	renewing.Go(func() {
		release(heartbeat.Send(held, conn.Conn.(*net.TCPConn), request, renewal, ttl/renewals))
		_ = conn.Close()
	})

	stop := context.AfterFunc(ctx, revoke)
	granted := conn.in.u8() == replyReady
	switch {
	case !stop():
		err = ctx.Err()
	case c.pool.ctx.Err() != nil:
		err = context.Cause(c.pool.ctx)
	case conn.in.err != nil:
		err = c.pool.lost(cmp.Or(context.Cause(held), conn.in.err))
	case !granted:
		err = fmt.Errorf("the server grants no leases: %w", errors.ErrUnsupported)
	}
	if err != nil {
		revoke()
		return nil, err
	}
	return revoke, nil
}
