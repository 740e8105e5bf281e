// Package storetest lets a test watch and disturb the requests to a store.
package storetest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/goc10d/goc10d/c10d/store"
)

// Spy passes each request on to another store.
type Spy struct {
	// Before, if it is set, runs ahead of each request, with its first key. Its error fails the request.
	Before   func(key string) error
	Requests atomic.Int64

	inner   store.Store
	written sync.Map // of the keys that were written and not deleted since
}

// NewSpy returns a spy on s.
func NewSpy(s store.Store) *Spy { return &Spy{inner: s} }

// Keys returns the keys that were written through the spy and are still set.
func (s *Spy) Keys() (keys []string) {
	for key := range s.written.Range {
		if present, _ := s.inner.Check(context.Background(), key.(string)); present {
			keys = append(keys, key.(string))
		}
	}
	slices.Sort(keys)
	return keys
}

func forward[T any](s *Spy, keys []string, request func() (T, error)) (zero T, _ error) {
	s.Requests.Add(1)
	if s.Before != nil && len(keys) > 0 {
		if err := s.Before(keys[0]); err != nil {
			return zero, err
		}
	}
	return request()
}

func write[T any](s *Spy, key string, request func() (T, error)) (T, error) {
	result, err := forward(s, []string{key}, request)
	if present, _ := s.inner.Check(context.Background(), key); present {
		s.written.Store(key, nil)
	}
	return result, err
}

// Set implements [store.Store].
func (s *Spy) Set(ctx context.Context, key string, value []byte) error {
	_, err := write(s, key, func() (any, error) { return nil, s.inner.Set(ctx, key, value) })
	return err
}

// Get implements [store.Store].
func (s *Spy) Get(ctx context.Context, key string) ([]byte, error) {
	return forward(s, []string{key}, func() ([]byte, error) { return s.inner.Get(ctx, key) })
}

// Add implements [store.Store].
func (s *Spy) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return write(s, key, func() (int64, error) { return s.inner.Add(ctx, key, delta) })
}

// CompareAndSet implements [store.Store].
func (s *Spy) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return write(s, key, func() ([]byte, error) { return s.inner.CompareAndSet(ctx, key, expected, desired) })
}

// Wait implements [store.Store].
func (s *Spy) Wait(ctx context.Context, keys ...string) error {
	_, err := forward(s, keys, func() (any, error) { return nil, s.inner.Wait(ctx, keys...) })
	return err
}

// Check implements [store.Store].
func (s *Spy) Check(ctx context.Context, keys ...string) (bool, error) {
	return forward(s, keys, func() (bool, error) { return s.inner.Check(ctx, keys...) })
}

// Delete implements [store.Store].
func (s *Spy) Delete(ctx context.Context, key string) (bool, error) {
	return forward(s, []string{key}, func() (bool, error) {
		s.written.Delete(key)
		return s.inner.Delete(ctx, key)
	})
}
