package tcpstore

import (
	"errors"
	"os"
	"strings"
	"time"

	"github.com/goc10d/goc10d/internal/membership/kv"
)

// lease is what a server keeps of one. See [leasePrefix].
type lease struct {
	key      string
	ttl      time.Duration
	final    []byte
	reserved int64 // its share of the server's requestBytes
}

var errMalformedLease = errors.New("malformed lease")

// grantLease takes the value that [takeLease] sends. A connection has one lease at a time.
func (c *serverConn) grantLease(key string, terms []byte) error {
	if len(terms) < ttlBytes || c.lease != nil {
		return errMalformedLease
	}
	l := &lease{key: key, ttl: time.Duration(byteOrder.Uint64(terms)), final: terms[ttlBytes:]}
	if l.ttl != 0 && l.ttl < minTTL {
		return errMalformedLease
	}
	if len(l.final) == 0 {
		if _, err := c.table.Apply(key, kv.Assign([]byte(Alive))); err != nil {
			return err
		}
	}
	c.lease, l.reserved, c.reserved = l, c.reserved, 0
	return nil
}

// answerLease reports whether r was about the connection's lease.
func (c *serverConn) answerLease(r request) (bool, error) {
	if r.op != opSet && r.op != opDelete {
		return false, nil
	}
	switch key, marked := strings.CutPrefix(r.keys[0], leasePrefix); {
	case !marked:
		return false, nil
	case r.op == opSet:
		return true, c.grantLease(key, r.values[0])
	}
	c.dropLease()
	return true, c.send(message{}.count(1))
}

func (c *serverConn) dropLease() {
	if c.lease != nil {
		c.server.requestBytes.Add(-c.lease.reserved)
		c.lease = nil
	}
}

// endLease follows the end of the connection.
func (c *serverConn) endLease() {
	switch l := c.lease; {
	case l == nil, c.server.isClosed(): // a server that is closing has ended the connection itself
	case len(l.final) == 0:
		c.table.Remove(l.key)
	default:
		_, _ = c.table.Apply(l.key, kv.Swap(nil, l.final)) // a full store has nobody to tell
	}
	c.dropLease()
}

// Read reads from the connection, and fails once that has been silent for the time to live of its lease.
//
// It counts reads that found nothing, and not time. So a server that is busy sees the renewals that wait
// for it before it judges, and one that was suspended gives its clients time to wake too.
func (c *serverConn) Read(b []byte) (n int, err error) {
	if c.lease == nil || c.lease.ttl == 0 {
		return c.conn.Read(b)
	}
	defer c.conn.SetReadDeadline(time.Time{}) //nolint:errcheck // the next read fails too
	for range renewals + 1 {
		if err = c.conn.SetReadDeadline(time.Now().Add(c.lease.ttl / renewals)); err == nil {
			n, err = c.conn.Read(b)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
	}
	return n, err
}
