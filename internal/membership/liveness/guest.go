package liveness

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net"

	"github.com/goc10d/goc10d/internal/membership/keepalive"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// guestRank stands in the greeting of a process that knows the secret and is no rank.
const guestRank = math.MaxUint32

// Members returns all ranks' addresses, and the secrets that admit a guest there.
func (m *Monitor) Members() []Member { return m.members }

// Visit returns a connection whose other end goes to the member's [Config.OnGuest].
func (p Member) Visit(ctx context.Context) (net.Conn, error) {
	conn, err := keepalive.Dial(ctx, p.address(), timeouts.Host)
	if err != nil {
		return nil, err
	}
	if err := p.greet(conn, guestRank); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (p Member) greet(conn net.Conn, from uint32) error {
	_, err := conn.Write(binary.BigEndian.AppendUint32([]byte(p.Secret), from))
	return err
}
