package kv

import (
	"bytes"
	"fmt"
	"strconv"
)

// An Edit is an atomic change to one key. It gets the value held, which it
// must not alter, and returns the value to hold and whether to store it.
type Edit func(held []byte, present bool) (next []byte, write bool, err error)

// Assign stores value.
func Assign(value []byte) Edit {
	return func([]byte, bool) ([]byte, bool, error) { return value, true, nil }
}

// Swap stores desired if the key holds expected. An absent key counts as empty.
func Swap(expected, desired []byte) Edit {
	return func(held []byte, _ bool) ([]byte, bool, error) {
		if bytes.Equal(held, expected) {
			return desired, true, nil
		}
		return held, false, nil
	}
}

// Increment leaves the new count in sum. Counters are decimal text, as in PyTorch.
func Increment(key string, delta int64, sum *int64) Edit {
	return func(held []byte, present bool) ([]byte, bool, error) {
		var count int64
		if present {
			var err error
			if count, err = strconv.ParseInt(string(held), 10, 64); err != nil {
				return nil, false, fmt.Errorf("key %.80q holds %.40q, not a counter", key, held)
			}
		}
		*sum = count + delta
		return strconv.AppendInt(nil, *sum, 10), true, nil
	}
}
