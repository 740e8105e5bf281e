package liveness

import (
	"context"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/goc10d/goc10d/internal/fault"
	"github.com/goc10d/goc10d/internal/membership/keepalive"
	"github.com/goc10d/goc10d/internal/timeouts"
)

// mostStrangers bounds the descriptors that connections take before they have shown the secret.
const mostStrangers = 64

// A link is a connection that this rank makes.
type link struct {
	dialed, ended chan struct{}
	err           error // of dialing
}

// connect needs only the peer's kernel, so it also reaches a rank that is stopped.
func (m *Monitor) connect(rank int, patience time.Duration) *link {
	l := &link{dialed: make(chan struct{}), ended: make(chan struct{})}
	m.running.Go(func() {
		defer close(l.ended)
		conn, err := keepalive.Dial(m.ctx, m.members[rank].address(), patience)
		if l.err = err; errors.Is(err, syscall.ETIMEDOUT) || isRefusal(err) {
			l.err = fault.Blame(rank, fmt.Errorf("%w: rank %d cannot be reached at %s: it or its host has gone, or a firewall is in the way: %w",
				fault.ErrPeerLost, rank, m.members[rank].address(), err))
		}
		close(l.dialed)
		if err == nil {
			_ = m.members[rank].greet(conn, uint32(m.cfg.Rank)) // if this fails, so does the first read
			m.serve(conn, rank)
		}
	})
	return l
}

func (m *Monitor) refuses(rank int) bool {
	conn, err := keepalive.Dial(m.ctx, m.members[rank].address(), m.cfg.Timeout)
	if err == nil {
		_ = conn.Close() // nothing was sent
	}
	return isRefusal(err)
}

// isRefusal takes the error of a dial, which is a reset if the listener closed just after the kernel had answered.
func isRefusal(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ECONNRESET)
}

func (m *Monitor) accept() {
	for strangers := make(chan struct{}, mostStrangers); m.ctx.Err() == nil; {
		conn, err := m.listener.Accept()
		if err != nil { // such as a lack of descriptors, during which the kernel still answers
			_ = timeouts.Sleep(m.ctx, timeouts.Poll)
			continue
		}
		strangers <- struct{}{}
		m.running.Go(func() {
			rank, ok := m.identify(conn)
			<-strangers
			switch {
			case !ok:
			case rank == guestRank:
				m.cfg.OnGuest(m.ctx, conn)
				_ = conn.Close() // the guest has had its answers
			default:
				m.serve(conn, int(rank))
			}
		})
	}
}

// identify returns the rank that made the connection, or guestRank, or else closes it.
func (m *Monitor) identify(conn net.Conn) (rank uint32, ok bool) {
	ctx, cancel := context.WithTimeout(m.ctx, timeouts.Handshake)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	secret := []byte(m.members[m.cfg.Rank].Secret)
	hello := make([]byte, len(secret)+4)
	_, err := io.ReadFull(conn, hello)
	from := binary.BigEndian.Uint32(hello[len(secret):])
	expected := from < uint32(m.cfg.Size) || from == guestRank && m.cfg.OnGuest != nil
	return from, err == nil && subtle.ConstantTimeCompare(hello[:len(secret)], secret) == 1 && expected && keep()
}

// serve exchanges notices with a rank until the connection ends, and acts on how it did.
func (m *Monitor) serve(conn net.Conn, rank int) {
	var vanished atomic.Bool
	keepalive.Watch(conn, m.cfg.Timeout, func() { vanished.Store(true) })
	ctx, stop := context.WithCancel(m.ctx)
	context.AfterFunc(ctx, func() { _ = conn.SetWriteDeadline(time.Now().Add(timeouts.Poll)) })
	sent := make(chan error)
	go func() {
		err := m.send(ctx, conn)
		_ = conn.Close() // which ends the read
		sent <- err
	}()
	saidGoodbye, err := m.receive(conn, rank)
	stop()
	errs := []error{err, <-sent} // the kernel reports its error to only one of them
	switch {
	case saidGoodbye || m.ctx.Err() != nil:
	case vanished.Load() || slices.ContainsFunc(errs, timedOut):
		m.loseHostOf(rank)
	case errors.Is(errors.Join(errs...), syscall.ECONNRESET):
		m.running.Go(func() { m.checkHostOf(rank) })
	}
}

// timedOut reports whether the kernel has given a connection up, and not a deadline of ours.
func timedOut(err error) bool {
	return keepalive.IsOutage(err) && !errors.Is(err, os.ErrDeadlineExceeded)
}

func (m *Monitor) send(ctx context.Context, conn net.Conn) error {
	for sent := 0; ; {
		ending := ctx.Err() != nil // read first, so that no notice stays behind
		notices, changed := m.noticesFrom(sent)
		if sent += len(notices); len(notices) > 0 {
			if err := binary.Write(conn, binary.BigEndian, notices); err != nil {
				return err
			}
		}
		if ending {
			return binary.Write(conn, binary.BigEndian, notice{Kind: goodbye})
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (m *Monitor) receive(conn net.Conn, from int) (saidGoodbye bool, err error) {
	for {
		var n notice
		if err := binary.Read(conn, binary.BigEndian, &n); err != nil {
			return false, err
		}
		// A host that was only cut off may come back, and has then lost all the others.
		if n.Kind >= goodbye || n.Rank >= uint32(m.cfg.Size) || m.isLost(from) {
			return true, nil
		}
		m.publish(n)
	}
}
