package tcpstore

import (
	"context"

	"github.com/goc10d/goc10d/internal/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// Watch starts a Get of key under ctx. The caller must call wait once, for the result.
//
// From the return of Watch until that of wait, a last will stands: if this
// process dies or closes its [Client], a [Server] stores lastWill under key,
// unless key is set already. So processes that watch one key learn of each
// other's death. Other stores, and PyTorch's server, ignore a last will.
func Watch(ctx context.Context, s Getter, key string, lastWill []byte) (wait func() ([]byte, error)) {
	if lastWill != nil {
		switch s := s.(type) {
		case Watcher:
			return s.Watch(ctx, key, lastWill)
		case Wrapper:
			return s.unwrap().Watch(ctx, key, lastWill)
		}
	}
	return func() ([]byte, error) { return s.Get(ctx, key) }
}

// A Getter is any store.
type Getter interface {
	Get(ctx context.Context, key string) ([]byte, error)
}

// A Watcher is a store that can pass a last will on to a [Server].
type Watcher interface {
	Watch(ctx context.Context, key string, lastWill []byte) (wait func() ([]byte, error))
}

// Watch implements [Watcher].
func (c *Client) Watch(ctx context.Context, key string, lastWill []byte) func() ([]byte, error) {
	var value []byte
	err := kv.Validate(ctx, willPrefix+key, lastWill)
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
			conn.sendAndConfirm(message{opSet}.key(willPrefix + key).value(lastWill))
			close(stands)
			defer func() { conn.send(message{opDelete}.key(willPrefix + key)).i64() }()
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
