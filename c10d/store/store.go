package store

import (
	"context"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

var (
	// ErrLimit reports a key, value, call or store that is too large. The
	// store stays usable.
	ErrLimit = kv.ErrLimit
	// ErrLost reports that a store's server cannot be reached any more.
	ErrLost = kv.ErrLost
	// ErrClosed reports a call on a store after, or during, its Close.
	ErrClosed = kv.ErrClosed
	// ErrToken reports a client and a server of which only one has a token, or whose tokens differ.
	ErrToken = kv.ErrToken
)

// Store is a key-value store that all ranks of a job can reach. Its methods
// may be called from several goroutines at once.
type Store interface {
	// Set stores value under key.
	Set(ctx context.Context, key string, value []byte) error
	// Get returns the value under key, and waits for it if it is not set yet.
	Get(ctx context.Context, key string) ([]byte, error)
	// Add adds delta to the counter under key, which starts at 0, and returns the sum.
	Add(ctx context.Context, key string, delta int64) (int64, error)
	// CompareAndSet stores desired if key holds expected, or is absent and
	// expected is empty. It returns the value that key holds afterwards.
	CompareAndSet(ctx context.Context, key string, expected, desired []byte) ([]byte, error)
	// Wait returns once all the keys are set.
	Wait(ctx context.Context, keys ...string) error
	// Check reports whether all the keys are set, without waiting.
	Check(ctx context.Context, keys ...string) (bool, error)
	// Delete removes key and reports whether it was set.
	Delete(ctx context.Context, key string) (bool, error)
}
