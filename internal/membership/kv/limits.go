package kv

import (
	"context"
	"fmt"
)

// Limits of every store. The first three are those of
// PyTorch's server, whose 8 KiB for a key include a leading slash.
const (
	MaxKeyBytes    = 8<<10 - len(UserPrefix)
	MaxValueBytes  = 8 << 20
	MaxKeysPerCall = 128 << 10
	MaxStoreBytes  = 1 << 30
)

// UserPrefix sets callers' keys apart from a store's own, in files and on the wire.
const UserPrefix = "/"

// Validate checks the arguments of a call on one key.
func Validate(ctx context.Context, key string, values ...[]byte) error {
	for _, value := range values {
		if err := CheckValueSize(key, len(value)); err != nil {
			return err
		}
	}
	return ValidateKeys(ctx, key)
}

// ValidateKeys checks the arguments of a call on any number of keys.
func ValidateKeys(ctx context.Context, keys ...string) error {
	if len(keys) > MaxKeysPerCall {
		return fmt.Errorf("%w: %d keys in one call, at most %d", ErrLimit, len(keys), MaxKeysPerCall)
	}
	for _, key := range keys {
		if len(key) > MaxKeyBytes {
			return fmt.Errorf("%w: key %.40q... has %d bytes, at most %d", ErrLimit, key, len(key), MaxKeyBytes)
		}
	}
	return ctx.Err()
}

// CheckValueSize checks the length that the value of key would have.
func CheckValueSize(key string, size int) error {
	if size > MaxValueBytes {
		return fmt.Errorf("%w: the value of %.80q has %d bytes, at most %d", ErrLimit, key, size, MaxValueBytes)
	}
	return nil
}

// Full returns the error of a store that has no room for a write.
func Full(capacity int) error {
	return fmt.Errorf("%w: the store is full at %d bytes", ErrLimit, capacity)
}

// PrefixAll returns the keys with prefix before each.
func PrefixAll(prefix string, keys []string) []string {
	full := make([]string, len(keys))
	for i, key := range keys {
		full[i] = prefix + key
	}
	return full
}
