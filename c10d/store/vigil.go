package store

import (
	"context"
	"errors"
	"strings"
	"time"
)

const (
	// willPrefix marks the Set that makes a will and the Delete that revokes it.
	// To PyTorch's server they are ordinary requests, on a key that nobody reads.
	willPrefix = "goc10d/will"
	// revokeTimeout bounds the end of a vigil when the server is frozen.
	revokeTimeout = 2 * time.Second
)

// Vigil lets processes learn of each other's death. Until end is called, it
// waits in the background for key, and calls onSet with its value. If this
// process dies or closes its client before then, a [Server] stores will under
// key, unless that is set already. PyTorch's server does not.
//
// It needs a [Client], with or without prefixes, and takes a connection of its
// own; other stores give [errors.ErrUnsupported]. The context governs this call only.
func Vigil(ctx context.Context, s Store, key string, will []byte, onSet func(value []byte)) (end func(), err error) {
	switch s := s.(type) {
	case prefixed:
		return Vigil(ctx, s.inner, s.prefix+key, will, onSet)
	case *Client:
		if err := admit(ctx, willPrefix+key, will); err != nil {
			return nil, err
		}
		return s.pool.vigil(ctx, userPrefix+key, will, onSet)
	}
	return nil, errors.ErrUnsupported
}

func (p *pool) vigil(ctx context.Context, key string, will []byte, onSet func([]byte)) (end func(), err error) {
	c, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	waiting, stopWaiting := context.WithCancel(p.ctx)
	made, over := make(chan error, 1), make(chan struct{})
	started := p.start(func() {
		defer close(over)
		defer c.Close() //nolint:errcheck // nothing is left to send
		defer context.AfterFunc(p.ctx, func() { _ = c.Close() })()
		c.sendAndConfirm(message{opSet}.key(willPrefix + key).value(will))
		made <- c.in.err
		if value := c.get(waiting, key); value != nil {
			onSet(value)
			<-waiting.Done()
		}
		if p.ctx.Err() == nil {
			c.send(message{opDelete}.key(willPrefix + key)).i64()
		}
	})
	if !started {
		stopWaiting()
		return nil, errors.Join(context.Cause(p.ctx), c.Close())
	}
	end = func() {
		_ = c.SetDeadline(time.Now().Add(revokeTimeout)) // fails if the vigil is over already
		stopWaiting()
		<-over
	}
	select {
	case err = <-made:
		if err == nil {
			return end, nil
		}
		err = p.lost(err)
	case <-ctx.Done():
		err = ctx.Err()
	}
	end()
	return nil, err
}

// will is what a server stores when a connection ends.
type will struct {
	key      string
	value    []byte
	reserved int64 // its share of the server's requestBytes
}

// amendWill reports whether r made or revoked the connection's will, of which it has at most one.
func (c *serverConn) amendWill(r request) bool {
	if r.op != opSet && r.op != opDelete {
		return false
	}
	key, isWill := strings.CutPrefix(r.keys[0], willPrefix)
	if !isWill {
		return false
	}
	c.dropWill()
	if r.op == opSet {
		c.will, c.reserved = &will{key, r.values[0], c.reserved}, 0
	}
	return true
}

func (c *serverConn) dropWill() {
	if c.will != nil {
		c.server.requestBytes.Add(-c.will.reserved)
		c.will = nil
	}
}

func (c *serverConn) executeWill() {
	// A server that is closing has ended the connection itself.
	if c.will != nil && !c.server.isClosed() {
		_, _ = c.table.apply(c.will.key, swap(nil, c.will.value)) // a full store has nobody to tell
	}
	c.dropWill()
}
