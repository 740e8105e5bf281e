package store

import (
	"bytes"
	"context"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// NewMemory returns an empty store for ranks that share a process.
func NewMemory() Store { return memory{kv.NewTable(kv.MaxStoreBytes)} }

type memory struct{ table *kv.Table }

func (m memory) Set(ctx context.Context, key string, value []byte) error {
	if err := kv.Validate(ctx, key, value); err != nil {
		return err
	}
	_, err := m.table.Apply(key, kv.Assign(bytes.Clone(value)))
	return err
}

func (m memory) Get(ctx context.Context, key string) ([]byte, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return nil, err
	}
	value, err := m.table.Await(ctx, key, kv.AnyValue)
	return bytes.Clone(value), err
}

func (m memory) Add(ctx context.Context, key string, delta int64) (int64, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return 0, err
	}
	var sum int64
	if _, err := m.table.Apply(key, kv.Increment(key, delta, &sum)); err != nil {
		return 0, err
	}
	return sum, nil
}

func (m memory) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	if err := kv.Validate(ctx, key, expected, desired); err != nil {
		return nil, err
	}
	value, err := m.table.Apply(key, kv.Swap(expected, bytes.Clone(desired)))
	return bytes.Clone(value), err
}

func (m memory) Wait(ctx context.Context, keys ...string) error {
	if err := kv.ValidateKeys(ctx, keys...); err != nil {
		return err
	}
	return m.table.AwaitAll(ctx, keys)
}

func (m memory) Check(ctx context.Context, keys ...string) (bool, error) {
	if err := kv.ValidateKeys(ctx, keys...); err != nil {
		return false, err
	}
	return m.table.HasAll(keys), nil
}

func (m memory) Delete(ctx context.Context, key string) (bool, error) {
	if err := kv.Validate(ctx, key); err != nil {
		return false, err
	}
	return m.table.Remove(key), nil
}
