package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// A store file is a log in the format of PyTorch's FileStore. A record is a
// key and a value, each behind its 32-bit length, and the last one for a key
// counts.
const (
	// deletePrefix before a key makes a record that deletes it.
	deletePrefix = "-"
	// openKey counts the users that have the file open, closedKey those that are done.
	openKey   = "refcount/"
	closedKey = "cleanup/"
	// lockedKey, which PyTorch ignores, counts the open users that hold the lock file.
	lockedKey = "goc10d/locked/"

	lengthBytes = 4
)

var errCutOff = errors.New("the last record is cut off")

func appendRecord(log []byte, key string, value []byte) []byte {
	log = append(binary.NativeEndian.AppendUint32(log, uint32(len(key))), key...)
	return append(binary.NativeEndian.AppendUint32(log, uint32(len(value))), value...)
}

// contents is what the first size bytes of a log amount to.
type contents struct {
	values map[string][]byte
	size   int64
}

func newContents() contents { return contents{values: map[string][]byte{}} }

// replay applies the records that follow those seen so far, and keeps parts of log.
func (c *contents) replay(log []byte) error {
	for len(log) > 0 {
		key, rest, err := cutField(log, len(deletePrefix+kv.UserPrefix)+kv.MaxKeyBytes)
		if err != nil {
			return err
		}
		if len(key) == 0 {
			return errors.New("a record has no key")
		}
		value, rest, err := cutField(rest, kv.MaxStoreBytes) // PyTorch puts no limit on a value in a file
		if err != nil {
			return err
		}
		if deleted, ok := strings.CutPrefix(string(key), deletePrefix); ok {
			delete(c.values, deleted)
		} else {
			c.values[string(key)] = value
		}
		c.size += int64(len(log) - len(rest))
		log = rest
	}
	return nil
}

func cutField(log []byte, limit int) (field, rest []byte, err error) {
	if len(log) < lengthBytes {
		return nil, nil, errCutOff
	}
	length, log := binary.NativeEndian.Uint32(log), log[lengthBytes:]
	if length > uint32(limit) {
		return nil, nil, fmt.Errorf("a record has a field of %d bytes, at most %d", length, limit)
	}
	if int(length) > len(log) {
		return nil, nil, errCutOff
	}
	return log[:length], log[length:], nil
}

// counter returns 0 for a key that holds none.
func (c *contents) counter(key string) int {
	n, _ := strconv.Atoi(string(c.values[key]))
	return n
}

// appendCount appends the record that adds delta to one of the store's own counters.
func (c *contents) appendCount(log []byte, key string, delta int) []byte {
	return appendRecord(log, key, []byte(strconv.Itoa(c.counter(key)+delta)))
}

func (c *contents) hasAll(keys []string) bool {
	for _, key := range keys {
		if _, present := c.values[kv.UserPrefix+key]; !present {
			return false
		}
	}
	return true
}
