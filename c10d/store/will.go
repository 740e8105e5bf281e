package store

import "strings"

// willPrefix marks the Set that makes a will and the Delete that revokes it.
// To PyTorch's server they are ordinary requests, on a key that nobody reads.
const willPrefix = "goc10d/will"

// will is what a server stores when a connection ends.
type will struct {
	key      string
	value    []byte
	reserved int64 // its share of the server's requestBytes
}

// amendWill reports whether r made or revoked the connection's will, of which it has at most one.
func (c *serverConn) amendWill(r request) bool {
	if r.op != opSet && r.op != opDelete {
		return false
	}
	key, isWill := strings.CutPrefix(r.keys[0], willPrefix)
	if !isWill {
		return false
	}
	c.dropWill()
	if r.op == opSet {
		c.will, c.reserved = &will{key, r.values[0], c.reserved}, 0
	}
	return true
}

func (c *serverConn) dropWill() {
	if c.will != nil {
		c.server.requestBytes.Add(-c.will.reserved)
		c.will = nil
	}
}

func (c *serverConn) executeWill() {
	// A server that is closing has ended the connection itself.
	if c.will != nil && !c.server.isClosed() {
		_, _ = c.table.apply(c.will.key, swap(nil, c.will.value)) // a full store has nobody to tell
	}
	c.dropWill()
}
