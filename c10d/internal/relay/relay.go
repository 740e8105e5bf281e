// Package relay is a store that rank 0 keeps and the others reach by messages.
// It lets ranks meet that can talk already, as under mpirun, but have no address.
package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/goc10d/goc10d/c10d/store"
	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/tensor"
)

// Messenger is the part of a c10d.Group that the store uses.
type Messenger interface {
	Send(ctx context.Context, t tensor.Tensor, peer, tag int) error
	Recv(ctx context.Context, t tensor.Tensor, peer, tag int) (from int, err error)
}

const (
	anySource = -1
	server    = 0
	// requestTag starts every request. The reply comes on the call's own tag.
	requestTag = 0
)

type method int

const (
	set method = iota
	get
	add
	compareAndSet
	wait
	check
	remove
)

type request struct {
	Method          method
	Keys            []string
	Value, Expected []byte
	Delta           int64
}

type reply struct {
	Value  []byte
	Number int64
	Yes    bool
	Err    string
	// Limit keeps the one kind of error that a store in memory has.
	Limit bool
}

// Serve answers the other ranks from s, until they have all left or m is closed.
func Serve(m Messenger, s store.Store) {
	waits, stop := context.WithCancel(context.Background())
	defer stop()
	for {
		var r request
		peer, tag, err := receive(m, anySource, requestTag, &r)
		if err != nil {
			return
		}
		// An answer fails only with the messenger, which ends the loop too.
		go func() { _ = send(m, peer, tag, tag, r.apply(waits, s)) }()
	}
}

func (r request) apply(ctx context.Context, s store.Store) (answer reply) {
	var err error
	switch r.Method {
	case set:
		err = s.Set(ctx, r.Keys[0], r.Value)
	case get:
		answer.Value, err = s.Get(ctx, r.Keys[0])
	case add:
		answer.Number, err = s.Add(ctx, r.Keys[0], r.Delta)
	case compareAndSet:
		answer.Value, err = s.CompareAndSet(ctx, r.Keys[0], r.Expected, r.Value)
	case wait:
		err = s.Wait(ctx, r.Keys...)
	case check:
		answer.Yes, err = s.Check(ctx, r.Keys...)
	case remove:
		answer.Yes, err = s.Delete(ctx, r.Keys[0])
	}
	if err != nil {
		answer.Err, answer.Limit = err.Error(), errors.Is(err, store.ErrLimit)
	}
	return answer
}

// Client returns the store that rank 0 serves.
func Client(m Messenger) store.Store { return &client{m: m} }

type client struct {
	m    Messenger
	tags atomic.Int64
}

// call leaves its exchange running if ctx ends, since cancelling a message would break the messenger.
func (c *client) call(ctx context.Context, r request) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	r.Keys, r.Value, r.Expected = slices.Clone(r.Keys), bytes.Clone(r.Value), bytes.Clone(r.Expected)
	var answer reply
	done := make(chan error, 1)
	go func() { done <- c.exchange(r, &answer) }()
	select {
	case <-ctx.Done():
		return reply{}, ctx.Err()
	case err := <-done:
		if err != nil {
			return reply{}, fmt.Errorf("%w: %s", store.ErrLost, err.Error())
		}
	}
	switch {
	case answer.Limit:
		return reply{}, fault.Newf(store.ErrLimit, "%s", answer.Err)
	case answer.Err != "":
		return reply{}, errors.New(answer.Err)
	}
	return answer, nil
}

func (c *client) exchange(r request, answer *reply) error {
	tag := int(c.tags.Add(1))
	if err := send(c.m, server, requestTag, tag, r); err != nil {
		return err
	}
	_, _, err := receive(c.m, server, tag, answer)
	return err
}

func (c *client) Set(ctx context.Context, key string, value []byte) error {
	_, err := c.call(ctx, request{Method: set, Keys: []string{key}, Value: value})
	return err
}

func (c *client) Get(ctx context.Context, key string) ([]byte, error) {
	answer, err := c.call(ctx, request{Method: get, Keys: []string{key}})
	return answer.Value, err
}

func (c *client) Add(ctx context.Context, key string, delta int64) (int64, error) {
	answer, err := c.call(ctx, request{Method: add, Keys: []string{key}, Delta: delta})
	return answer.Number, err
}

func (c *client) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	answer, err := c.call(ctx, request{Method: compareAndSet, Keys: []string{key}, Expected: expected, Value: desired})
	return answer.Value, err
}

func (c *client) Wait(ctx context.Context, keys ...string) error {
	_, err := c.call(ctx, request{Method: wait, Keys: keys})
	return err
}

func (c *client) Check(ctx context.Context, keys ...string) (bool, error) {
	answer, err := c.call(ctx, request{Method: check, Keys: keys})
	return answer.Yes, err
}

func (c *client) Delete(ctx context.Context, key string) (bool, error) {
	answer, err := c.call(ctx, request{Method: remove, Keys: []string{key}})
	return answer.Yes, err
}
