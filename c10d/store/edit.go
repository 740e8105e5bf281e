package store

import (
	"bytes"
	"fmt"
	"strconv"
)

// An edit is an atomic change to one key. It gets the value held, which it
// must not alter, and returns the value to hold and whether to store it.
type edit func(held []byte, present bool) (next []byte, write bool, err error)

func assign(value []byte) edit {
	return func([]byte, bool) ([]byte, bool, error) { return value, true, nil }
}

func swap(expected, desired []byte) edit {
	return func(held []byte, _ bool) ([]byte, bool, error) {
		if bytes.Equal(held, expected) {
			return desired, true, nil
		}
		return held, false, nil
	}
}

// increment leaves the new count in sum. Counters are decimal text, as in PyTorch.
func increment(key string, delta int64, sum *int64) edit {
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
