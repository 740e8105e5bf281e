package tcpstore

import (
	"strings"

	"github.com/goc10d/goc10d/internal/kv"
)

// willPrefix marks the Set that makes a last will and the Delete that revokes it.
// To PyTorch's server they are ordinary requests, on a key that nobody reads.
const willPrefix = "goc10d/will"

// lastWill is what a server stores when a connection ends, as in MQTT.
type lastWill struct {
	key      string
	value    []byte
	reserved int64 // its share of the server's requestBytes
}

// updateLastWill reports whether r made or revoked the connection's last will, of which it has at most one.
func (c *serverConn) updateLastWill(r request) bool {
	if r.op != opSet && r.op != opDelete {
		return false
	}
	key, isWill := strings.CutPrefix(r.keys[0], willPrefix)
	if !isWill {
		return false
	}
	c.dropLastWill()
	if r.op == opSet {
		c.lastWill, c.reserved = &lastWill{key, r.values[0], c.reserved}, 0
	}
	return true
}

func (c *serverConn) dropLastWill() {
	if c.lastWill != nil {
		c.server.requestBytes.Add(-c.lastWill.reserved)
		c.lastWill = nil
	}
}

func (c *serverConn) executeLastWill() {
	// A server that is closing has ended the connection itself.
	if c.lastWill != nil && !c.server.isClosed() {
		_, _ = c.table.Apply(c.lastWill.key, kv.Swap(nil, c.lastWill.value)) // a full store has nobody to tell
	}
	c.dropLastWill()
}
