package store

import (
	"context"

	"github.com/goc10d/goc10d/internal/membership/kv"
	"github.com/goc10d/goc10d/internal/membership/tcpstore"
)

// Prefixed returns a view of s in which key stands for prefix + "/" + key,
// as in PyTorch's PrefixStore.
func Prefixed(s Store, prefix string) Store { return prefixed{s, prefix + "/"} }

type prefixed struct {
	inner  Store
	prefix string
}

func (p prefixed) Set(ctx context.Context, key string, value []byte) error {
	return p.inner.Set(ctx, p.prefix+key, value)
}

func (p prefixed) Get(ctx context.Context, key string) ([]byte, error) {
	return p.inner.Get(ctx, p.prefix+key)
}

func (p prefixed) Add(ctx context.Context, key string, delta int64) (int64, error) {
	return p.inner.Add(ctx, p.prefix+key, delta)
}

func (p prefixed) CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error) {
	return p.inner.CompareAndSet(ctx, p.prefix+key, expected, desired)
}

func (p prefixed) Wait(ctx context.Context, keys ...string) error {
	return p.inner.Wait(ctx, kv.PrefixAll(p.prefix, keys)...)
}

func (p prefixed) Check(ctx context.Context, keys ...string) (bool, error) {
	return p.inner.Check(ctx, kv.PrefixAll(p.prefix, keys)...)
}

func (p prefixed) Delete(ctx context.Context, key string) (bool, error) {
	return p.inner.Delete(ctx, p.prefix+key)
}

// Watch implements [tcpstore.Watcher].
func (p prefixed) Watch(ctx context.Context, key string, final []byte) func() ([]byte, error) {
	return tcpstore.Watch(ctx, p.inner, p.prefix+key, final)
}
