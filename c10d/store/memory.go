package store

import (
	"bytes"
	"context"
)

// NewMemory returns an empty store for ranks that share a process.
func NewMemory() Store { return memory{newTable(maxStoreBytes)} }

type memory struct{ table *table }

func (m memory) Set(ctx context.Context, key string, value []byte) error {
	if err := validate(ctx, key, value); err != nil {
		return err
	}
	_, err := m.table.apply(key, assign(bytes.Clone(value)))
	return err
}

func (m memory) Get(ctx context.Context, key string) ([]byte, error) {
	if err := validate(ctx, key); err != nil {
		return nil, err
	}
	value, err := m.table.await(ctx, key, anyValue)
	return bytes.Clone(value), err
}

func (m memory) Add(ctx context.Context, key string, delta int64) (int64, error) {
	if err := validate(ctx, key); err != nil {
		return 0, err
	}
	var sum int64
	if _, err := m.table.apply(key, increment(key, delta, &sum)); err != nil {
		return 0, err
	}
	return sum, nil
}

func (m memory) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	if err := validate(ctx, key, expected, desired); err != nil {
		return nil, err
	}
	value, err := m.table.apply(key, swap(expected, bytes.Clone(desired)))
	return bytes.Clone(value), err
}

func (m memory) Wait(ctx context.Context, keys ...string) error {
	if err := validateKeys(ctx, keys...); err != nil {
		return err
	}
	return m.table.awaitAll(ctx, keys)
}

func (m memory) Check(ctx context.Context, keys ...string) (bool, error) {
	if err := validateKeys(ctx, keys...); err != nil {
		return false, err
	}
	return m.table.hasAll(keys), nil
}

func (m memory) Delete(ctx context.Context, key string) (bool, error) {
	if err := validate(ctx, key); err != nil {
		return false, err
	}
	return m.table.remove(key), nil
}
