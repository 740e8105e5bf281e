package msgstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
)

// Client is the store that rank 0 serves.
type Client struct {
	m     Messenger
	open  context.Context // ends with Close
	close context.CancelFunc

	mu      sync.Mutex
	lastTag int
	pending sync.WaitGroup
}

// NewClient returns a client, which must be closed before m is.
func NewClient(m Messenger) *Client {
	c := &Client{m: m}
	c.open, c.close = context.WithCancel(context.Background())
	return c
}

// Close ends all calls with [store.ErrClosed], and waits until rank 0 owes no reply or ctx ends.
// A reply to a rank that has left would break the messenger, and take the store from all.
func (c *Client) Close(ctx context.Context) {
	c.mu.Lock()
	c.close()
	c.mu.Unlock()
	waitFor(ctx, c.pending.Wait)
}

// waitFor runs f, and returns once that has or ctx has ended.
func waitFor(ctx context.Context, f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// call leaves its exchange running if ctx ends, since cancelling a message would break the messenger.
func (c *Client) call(ctx context.Context, r request) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	r.Keys, r.Value, r.Expected = slices.Clone(r.Keys), bytes.Clone(r.Value), bytes.Clone(r.Expected)
	wanted, abandon := context.WithCancel(c.open)
	defer abandon()
	var answer reply
	var err error
	over := c.start(func(tag int) { err = c.exchange(wanted, tag, r, &answer) })
	select {
	case <-ctx.Done():
		return reply{}, ctx.Err()
	case <-c.open.Done():
		return reply{}, store.ErrClosed
	case <-over:
	}
	switch {
	case c.open.Err() != nil:
		return reply{}, store.ErrClosed
	case err != nil:
		return reply{}, fmt.Errorf("%w: %s", store.ErrLost, err.Error())
	case answer.Limit:
		return reply{}, fault.Newf(store.ErrLimit, "%s", answer.Err)
	case answer.Err != "":
		return reply{}, errors.New(answer.Err)
	}
	return answer, nil
}

// start runs exchange in the background with a new tag. It returns nil once the client is closed.
func (c *Client) start(exchange func(tag int)) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() != nil {
		return nil
	}
	c.lastTag++
	tag, over := c.lastTag, make(chan struct{})
	c.pending.Go(func() {
		defer close(over)
		exchange(tag)
	})
	return over
}

// exchange withdraws the request once wanted ends, and takes the reply either way.
func (c *Client) exchange(wanted context.Context, tag int, r request, answer *reply) error {
	if err := send(c.m, server, requestTag, tag, r); err != nil {
		return err
	}
	withdrawn := make(chan struct{})
	stop := context.AfterFunc(wanted, func() {
		defer close(withdrawn)
		_ = send(c.m, server, requestTag, tag, request{Method: withdraw}) // if this fails, so does the receive
	})
	_, _, err := receive(c.m, server, tag, answer)
	if !stop() {
		<-withdrawn
	}
	return err
}

// Set implements [store.Store].
func (c *Client) Set(ctx context.Context, key string, value []byte) error {
	_, err := c.call(ctx, request{Method: set, Keys: []string{key}, Value: value})
	return err
}

// Get implements [store.Store].
func (c *Client) Get(ctx context.Context, key string) ([]byte, error) {
	answer, err := c.call(ctx, request{Method: get, Keys: []string{key}})
	return answer.Value, err
}

// Add implements [store.Store].
func (c *Client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	answer, err := c.call(ctx, request{Method: add, Keys: []string{key}, Delta: delta})
	return answer.Number, err
}

// CompareAndSet implements [store.Store].
func (c *Client) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	answer, err := c.call(ctx, request{Method: compareAndSet, Keys: []string{key}, Expected: expected, Value: desired})
	return answer.Value, err
}

// Wait implements [store.Store].
func (c *Client) Wait(ctx context.Context, keys ...string) error {
	_, err := c.call(ctx, request{Method: wait, Keys: keys})
	return err
}

// Check implements [store.Store].
func (c *Client) Check(ctx context.Context, keys ...string) (bool, error) {
	answer, err := c.call(ctx, request{Method: check, Keys: keys})
	return answer.Yes, err
}

// Delete implements [store.Store].
func (c *Client) Delete(ctx context.Context, key string) (bool, error) {
	answer, err := c.call(ctx, request{Method: remove, Keys: []string{key}})
	return answer.Yes, err
}
