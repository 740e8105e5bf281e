package tcpstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/membership/keepalive"
	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// maxIdleConns is how many connections a client keeps after a burst of calls.
const maxIdleConns = 4

// pool gives each call a connection to itself, since the protocol cannot
// interleave them. Calls that are made one after another share one.
type pool struct {
	address string
	options Options
	ctx     context.Context // ends when the pool is closed or the server is lost
	stop    context.CancelCauseFunc
	calls   sync.WaitGroup

	mu   sync.Mutex
	idle []*clientConn
}

func newPool(first *clientConn, options Options) *pool {
	// Later connections go where the first one went, without another look-up.
	p := &pool{address: first.RemoteAddr().String(), options: options, idle: []*clientConn{first}}
	p.ctx, p.stop = context.WithCancelCause(context.Background())
	p.watch(first.Conn)
	return p
}

// watch ends all calls if the server's host vanishes.
func (p *pool) watch(conn net.Conn) {
	timeout := p.options.hostTimeout()
	keepalive.Watch(conn, timeout, func() { p.stop(p.lost(keepalive.SilentError(timeout))) })
}

// call runs exchange on a connection. If ctx ends first, the exchange finishes
// in the background: hanging up would tell a server that is shutting down that
// this client has left. So exchange must not touch the caller's memory.
//
// A live server refuses a write by hanging up. If refusal is not nil, it is the
// error for that case.
func call[T any](ctx context.Context, p *pool, refusal error, exchange func(*clientConn) T) (T, error) {
	var zero, result T
	var err error
	done := make(chan struct{})
	p.mu.Lock()
	if p.ctx.Err() != nil {
		p.mu.Unlock()
		return zero, context.Cause(p.ctx)
	}
	p.calls.Go(func() {
		defer close(done)
		err = p.use(ctx, refusal, func(c *clientConn) { result = exchange(c) })
	})
	p.mu.Unlock()
	select {
	case <-done:
		if err != nil {
			return zero, err
		}
		return result, nil
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

func (p *pool) use(ctx context.Context, refusal error, exchange func(*clientConn)) error {
	c, err := p.acquire(ctx)
	if err != nil {
		return err
	}
	stop := context.AfterFunc(p.ctx, func() { _ = c.Close() })
	exchange(c)
	stop()
	if c.in.err == nil {
		p.release(c)
		return nil
	}
	_ = c.Close()
	if refusal != nil && hungUp(c.in.err) {
		// Not under ctx, whose end says nothing about the server.
		if probe, err := p.connect(p.ctx); err == nil {
			p.release(probe)
			return refusal
		}
	}
	// Stay lost: whatever listens there next is another store.
	p.stop(p.lost(c.in.err))
	return context.Cause(p.ctx)
}

func (p *pool) lost(cause error) error {
	return fmt.Errorf("%w at %s: %w", kv.ErrLost, p.address, cause)
}

// acquire waits a little if the process is out of descriptors: a call whose
// context has just ended is about to release its connection.
func (p *pool) acquire(ctx context.Context) (*clientConn, error) {
	for since, pause := time.Now(), (timeouts.Backoff{Limit: acceptPause}); ; {
		if c := p.takeIdle(); c != nil {
			return c, nil
		}
		c, err := p.connect(ctx)
		if !outOfDescriptors(err) || time.Since(since) >= timeouts.Poll || pause.Sleep(ctx) != nil {
			return c, err
		}
	}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

func (p *pool) takeIdle() (c *clientConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.idle) - 1; last >= 0 {
		c, p.idle = p.idle[last], p.idle[:last]
	}
	return c
}

func (p *pool) connect(ctx context.Context) (*clientConn, error) {
	// The dialer does not see the deadline: it could report it before ctx does.
	dialing, cancel := context.WithCancel(p.ctx)
	defer cancel()
	defer context.AfterFunc(ctx, cancel)()
	var c *clientConn
	conn, err := keepalive.Dial(dialing, p.address, p.options.hostTimeout())
	if err == nil {
		p.watch(conn)
		c, err = begin(dialing, conn, func(c *clientConn) { c.greet(token(p.options.Token)) })
	}
	switch {
	case err == nil:
		return c, nil
	case p.ctx.Err() != nil:
		return nil, context.Cause(p.ctx)
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case outOfDescriptors(err):
		return nil, fmt.Errorf("raise ulimit -n: %w", err)
	}
	return nil, p.lost(err)
}

func (p *pool) release(c *clientConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil || len(p.idle) == maxIdleConns {
		_ = c.Close()
		return
	}
	p.idle = append(p.idle, c)
}

func (p *pool) close() error {
	defer p.calls.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stop(kv.ErrClosed)
	var err error
	for _, c := range p.idle {
		if closeErr := c.Close(); !errors.Is(closeErr, net.ErrClosed) { // as after its host has vanished
			err = errors.Join(err, closeErr)
		}
	}
	p.idle = nil
	return err
}
