package store

import (
	"context"
	"errors"
	"time"

	"github.com/goc10d/goc10d/internal/vigil"
)

// revokeTimeout bounds the end of a vigil when the server is frozen.
const revokeTimeout = 2 * time.Second

func init() { vigil.Keep = keepVigil }

func keepVigil(ctx context.Context, s any, key string, will []byte, onSet func(value []byte)) (end func(), err error) {
	switch s := s.(type) {
	case prefixed:
		return keepVigil(ctx, s.inner, s.prefix+key, will, onSet)
	case *Client:
		if err := validate(ctx, willPrefix+key, will); err != nil {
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
