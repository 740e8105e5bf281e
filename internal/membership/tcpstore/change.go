package tcpstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"strings"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// changePrefix marks a wait for a key to change. The digest of the old value follows, and then the key.
const changePrefix = "goc10d/change/"

// WaitChange returns the value under key once it differs from old. An absent key counts as empty.
// A value that is replaced and restored at once may go unnoticed. On PyTorch's server it waits until ctx ends.
func (c *Client) WaitChange(ctx context.Context, key string, old []byte) ([]byte, error) {
	digest := sha256.Sum256(old)
	request := changePrefix + string(digest[:]) + kv.UserPrefix + key
	for {
		if err := kv.Validate(ctx, request); err != nil {
			return nil, err
		}
		value, err := call(ctx, c.pool, nil, func(conn *clientConn) []byte {
			if !conn.wait(ctx, request) {
				return old
			}
			return conn.send(message{opGet}.key(kv.UserPrefix + key)).value()
		})
		if err != nil || !bytes.Equal(value, old) {
			return value, err
		}
	}
}

// startWaitChange reports whether r was such a wait.
func (c *serverConn) startWaitChange(r request) bool {
	if len(r.keys) != 1 {
		return false
	}
	rest, marked := strings.CutPrefix(r.keys[0], changePrefix)
	if !marked || len(rest) < sha256.Size {
		return false
	}
	old, key := [sha256.Size]byte([]byte(rest)), rest[sha256.Size:]
	c.startWait(func(ctx context.Context) error {
		// Digests are taken outside the table's lock, since a value may be large.
		for {
			held := c.table.Lookup(key)
			if sha256.Sum256(held) != old {
				return nil
			}
			if _, err := c.table.AwaitAny(ctx, key, func(value []byte) bool { return !bytes.Equal(value, held) }); err != nil {
				return err
			}
		}
	})
	return true
}
