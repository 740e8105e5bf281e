package store

import (
	"context"
	"fmt"
)

// Limits of every store in this package. The first three are those of
// PyTorch's server, whose 8 KiB for a key include a leading slash.
const (
	maxKeyBytes    = 8<<10 - len(userPrefix)
	maxValueBytes  = 8 << 20
	maxKeysPerCall = 128 << 10
	maxStoreBytes  = 1 << 30
)

// userPrefix sets callers' keys apart from a store's own, in files and on the wire.
const userPrefix = "/"

// validate checks the arguments of a call on one key.
func validate(ctx context.Context, key string, values ...[]byte) error {
	for _, value := range values {
		if err := checkValueSize(key, len(value)); err != nil {
			return err
		}
	}
	return validateKeys(ctx, key)
}

// validateKeys checks the arguments of a call on any number of keys.
func validateKeys(ctx context.Context, keys ...string) error {
	if len(keys) > maxKeysPerCall {
		return fmt.Errorf("%w: %d keys in one call, at most %d", ErrLimit, len(keys), maxKeysPerCall)
	}
	for _, key := range keys {
		if len(key) > maxKeyBytes {
			return fmt.Errorf("%w: key %.40q... has %d bytes, at most %d", ErrLimit, key, len(key), maxKeyBytes)
		}
	}
	return ctx.Err()
}

func checkValueSize(key string, size int) error {
	if size > maxValueBytes {
		return fmt.Errorf("%w: the value of %.80q has %d bytes, at most %d", ErrLimit, key, size, maxValueBytes)
	}
	return nil
}

func errFull(capacity int) error {
	return fmt.Errorf("%w: the store is full at %d bytes", ErrLimit, capacity)
}
