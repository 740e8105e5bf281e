package tcpstore

import (
	"context"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// Watch starts a Get of key under ctx. The caller must call wait once, for the result.
//
// From the return of Watch until that of wait, a lease on key stands, with that final value. If
// this process dies, its host vanishes or it closes its [Client], a [Server] stores the value under key, unless key
// is set already. So processes that watch one key learn of each other's death. Other stores, and PyTorch's
// server, ignore the value, and an empty one is none.
func Watch(ctx context.Context, s Getter, key string, final []byte) (wait func() ([]byte, error)) {
	if len(final) > 0 {
		switch s := s.(type) {
		case Watcher:
			return s.Watch(ctx, key, final)
		case Wrapper:
			return s.unwrap().Watch(ctx, key, final)
		}
	}
	return func() ([]byte, error) { return s.Get(ctx, key) }
}

// A Getter is any store.
type Getter interface {
	Get(ctx context.Context, key string) ([]byte, error)
}

// A Watcher is a store that can pass a lease on to a [Server].
type Watcher interface {
	Watch(ctx context.Context, key string, final []byte) (wait func() ([]byte, error))
}

// Watch implements [Watcher].
func (c *Client) Watch(ctx context.Context, key string, final []byte) func() ([]byte, error) {
	var value []byte
	err := validateLease(ctx, key, final)
	if err != nil {
		return func() ([]byte, error) { return nil, err }
	}
	key = kv.UserPrefix + key
	stands, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		// The call outlasts ctx, or a Close that follows it could come before the revocation.
		revoking, cancel := timeouts.Extend(ctx, timeouts.Leave)
		defer cancel()
		value, err = call(revoking, c.pool, nil, func(conn *clientConn) []byte {
			conn.sendAndConfirm(takeLease(key, 0, final))
			close(stands)
			defer func() { conn.send(message{opDelete}.key(leasePrefix + key)).i64() }()
			return conn.get(ctx, key)
		})
	}()
	select {
	case <-stands:
	case <-done:
	}
	return func() ([]byte, error) {
		if <-done; err == nil && value == nil {
			return nil, ctx.Err()
		}
		return value, err
	}
}
